"""The mesh agent on a user's scan, where the locator must first find the organ."""

import numpy as np

from deepaction.agent.episode import State
from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.model import Model
from deepaction.agent.preprocessing import ScanBlocks
from deepaction.agent.survey import Survey
from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine
from deepaction.organs import not_found

# Chances that the organ is there; set on the training scans, cropped and with organs painted out.
_ABSENT_BELOW, _POSSIBLE, _PRESENT_ABOVE, _AT_EDGE = 0.005, 0.2, 0.9, 0.35
_TRIAL_STEPS, _MOSTLY_IN_VIEW = 5, 0.75


class ScanAgent(MeshAgent):
    def __init__(self, model: Model, organ: str, survey: Survey) -> None:
        """The survey may be another model's, if that reads the scan in the same way and locates the organ."""
        self.survey, self.scan = survey, survey.scan
        self._blocks = ScanBlocks(self.scan, survey.greys, model.spec.preprocessing, model.templates.device)
        super().__init__(model, organ, self._blocks)

    def locate(self) -> np.ndarray:
        """The 4 x 4 placement of the template on the organ. Raises if the scan is not one to segment."""
        self.survey.require_suitable([self.organ])
        centre, chance = self.survey.sighting(self.organ)
        if _ABSENT_BELOW < chance < _PRESENT_ABOVE:
            trial = self._trial(centre)
            again = self.survey.chance_at(self.organ, trial.centre)
            # At the scan's edge the agent makes an organ of whatever is there, so its view cannot help.
            is_whole = np.mean(self.scan.mm_outside(trial.vertices) < 0) > _MOSTLY_IN_VIEW
            centre, chance = trial.centre, again if is_whole else min(chance, again) - _AT_EDGE
        if chance < _POSSIBLE:
            raise not_found([self.organ])
        return affine(offset=centre)

    def _trial(self, centre: np.ndarray) -> Mesh:
        """The locator may be some way off. A few steps bring the template onto the organ, if there is one."""
        state = super().start(affine(offset=centre))
        for _ in range(_TRIAL_STEPS):
            state = self.move(state, self.propose(state, self.settings.beta).moves["non_rigid"])
        self._blocks.forget()
        return state.mesh

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def start(self, placement: np.ndarray | None) -> State:
        self._blocks.forget()
        if placement is not None:
            self.survey.require_usable_values()
        return super().start(self.locate() if placement is None else placement)
