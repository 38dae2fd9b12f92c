"""The shared history and stepping controls with an agent that has no faces and no Q-values."""

from dataclasses import replace

import numpy as np
from slicer_modules import scenes

from deepaction.agent.episode import Episode, Proposal, Settings, State


class HalvingAgent:
    """Moves three points half-way to the origin."""

    settings, handovers = Settings(beta=100, q_min=3, t_max=20), ()

    def start(self, _placement):
        return State(np.diag([32, 32, 32]).astype(np.float32))

    def propose(self, state, _beta):
        return Proposal(state, {"non_rigid": -state.points / 2}, {}, np.ones(3))

    def move(self, state, displacement):
        return replace(state, points=state.points + displacement)


def test_a_point_cloud_is_stepped_shown_and_saved(application, volume, tmp_path):
    from host.pythonqt import native
    from host.user import User

    from deepaction.slicer_support.panel.activity import Activity
    from deepaction.slicer_support.panel.stepping_controls import SteppingControls
    from deepaction.slicer_support.runner import Case
    from deepaction.slicer_support.stepping_logic import SteppingLogic

    class CloudLogic(SteppingLogic):
        def case(self):
            return Case("cloud", lambda _device: Episode(HalvingAgent()), "cpu", {})

        def model_settings(self):
            return HalvingAgent.settings

        def place(self):
            self.history.create("Cloud", volume)
            self.record([self.compute(self.case(), [], lambda episode, _: episode.place())], None)

        def deliver(self):
            self.delivered = self.history.steps[-1].state

    logic, user = CloudLogic(), User(application)
    controls = SteppingControls(logic, Activity())
    application.panel.setWidget(native(controls.widget))
    user.click("Run to end")
    assert np.array_equal(logic.delivered.points, np.diag([4, 4, 4]))

    scenes.save_and_reopen(tmp_path)
    logic.back()
    controls.look_ahead()
    controls.show()
    assert user.reads("Position") == "Step 2 of 3: non-rigid, moved up to 8.0 mm"
    assert logic.history.steps[-1].state.faces is None and logic.history.model.GetPolyData().GetNumberOfVerts() == 3
    controls.hide()
