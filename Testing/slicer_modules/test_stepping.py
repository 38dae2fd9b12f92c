"""Watching and steering the agent, with real clicks."""

import shutil
from functools import partial

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL


@pytest.fixture
def logic(user, module):
    user.click("Watch and step")
    return module.logic


def step_mesh():
    return slicer.mrmlScene.GetFirstNodeByName("DeepAction step mesh")


def overlay_texts(application):
    actors = application.views["3D"].renderWindow().GetRenderers().GetFirstRenderer().GetViewProps()
    texts = [actor for actor in actors if actor.IsA("vtkTextActor") and actor.GetVisibility() and actor.GetInput()]
    return {actor.GetInput(): bool(actor.GetTextProperty().GetBold()) for actor in texts}


def test_stepping_to_the_end_gives_exactly_the_one_click_result(user, logic, volume, demo, engine_result):
    while user.find("Step").isEnabled():
        assert logic.output is None
        user.click("Step")
    assert [step.action for step in logic.history.steps] == [step.action for step in engine_result.steps]
    assert np.array_equal(logic.history.steps[-1].state.points, engine_result.steps[-1].state.points)
    assert np.array_equal(scenes.voxels(logic.output, volume), scenes.on_grid(engine_result.mask, demo))
    assert {"q_min": "Q_min", "t_max": "t_max"}[engine_result.end_reason] in user.reads("Ending")

    user.click("Reset")
    assert len(logic.history) == 1
    user.click("Run to end")
    assert np.array_equal(logic.history.steps[-1].state.points, engine_result.steps[-1].state.points)


def test_a_step_shows_its_mesh_and_q_values(user, application, logic):
    empty = {view: user.look(view).copy() for view in ("3D", "Red")}
    user.click("Automatic")
    user.click("Step")
    step, model = logic.history.steps[1], step_mesh()
    assert np.array_equal(slicer.util.arrayFromModelPoints(model), step.state.points)
    assert np.array_equal(
        slicer.util.arrayFromModelPointData(model, model.GetDisplayNode().GetActiveScalarName()), step.moved_mm
    )
    assert (np.ptp(user.look("Red"), axis=2) > 60).sum() > 300 > (np.ptp(empty["Red"], axis=2) > 60).sum()

    texts, table = overlay_texts(application), user.find("Steps")
    titles = dict(zip(step.q_values, ("Translation", "Scaling", "Rotation", "Non-rigid"), strict=True))
    for column, (action, q) in enumerate(step.q_values.items(), 1):
        assert f"{q:z.2f}" in texts and table.item(1, column).text() == f"{q:z.2f}"
        assert texts[titles[action]] == (action == step.action)
    assert not user.find("Plot").pixmap().isNull()

    user.click("Watch and step")
    assert not overlay_texts(application) and step_mesh() is None


def test_the_last_steps_q_values_the_next_ones_and_the_fine_mesh_are_named(user, application, logic):
    user.click("Segment liver")
    steps = logic.history.steps
    fine = [step.state.level for step in steps].index(1)
    user.click_row("Steps", fine - 1)
    assert f"Last step ({fine - 1}): Q in mm" in overlay_texts(application) and "fine" not in user.reads("Position")
    assert user.reads("Next").startswith(f"Next step ({fine}), where the fine mesh takes over.")
    assert user.reads("Rotation").endswith(f"Q {steps[fine].q_values['rotation']:z.2f}")
    user.click("Rotation")
    assert f"Next step ({fine}): Q in mm" in overlay_texts(application)
    user.click("Step")
    assert "on the fine mesh" in user.reads("Position") and "takes over" not in user.reads("Next")
    headings = [user.find("Steps").verticalHeaderItem(row).text() for row in (fine - 1, fine)]
    assert headings == [f"{fine - 1}", f"{fine} fine"]


def test_the_timeline_table_and_sequence_browser_move_together(user, logic):
    user.click("Segment liver")
    history, count = logic.history, len(logic.history)
    assert history.sequence.GetNumberOfDataNodes() == count == user.find("Timeline").maximum() + 1
    assert not scenes.seen(user, logic.result)
    user.click("Back")
    assert history.browser.GetSelectedItemNumber() == count - 2
    user.click_row("Steps", 2)
    assert user.find("Timeline").value() == 2
    user.press("Right", "Timeline")
    assert np.array_equal(slicer.util.arrayFromModelPoints(step_mesh()), history.steps[3].state.points)
    history.browser.SetSelectedItemNumber(1)  # as the Sequences toolbar does
    assert user.reads("Position").startswith("Step 1 of")
    user.click("Step")
    assert (history.position, len(history)) == (2, count)
    user.click("Watch and step")
    assert scenes.seen(user, logic.result)


def test_the_sequences_toolbar_shows_the_steps_and_can_be_closed(user, application, logic):
    user.click("Step")
    assert application.sequences_toolbar.browser is logic.history.browser
    application.sequences_toolbar.show(None)
    user.click("Step")
    assert application.sequences_toolbar.browser is None


def test_only_the_results_make_way_for_the_steps(user, logic, volume):
    corner = np.zeros(slicer.util.arrayFromVolume(volume).shape, bool)
    corner[40:80, 10:40, 60:90] = True
    logic.output = scenes.add_segmentation(volume, Mine=corner)
    user.click("Segment liver")
    assert scenes.seen(user, logic.result, "Red") and not scenes.seen(user, logic.result)
    user.click("Back")
    assert not any(scenes.seen(user, logic.result, view) for view in ("Red", "Green", "3D"))
    assert user.sees(partial(logic.output.GetDisplayNode().SetSegmentVisibility, "Mine"), "3D")
    user.click("Watch and step")
    assert all(scenes.seen(user, logic.result, view) for view in ("Red", "Green", "3D"))


def test_the_table_keeps_no_values_of_an_earlier_episode(user, logic):
    for name in "Step", "Step", "Reset", "Stop here":
        user.click(name)
    assert user.reads_table("Steps") == {"Action": ["Placement"]}
    user.click("Step")
    assert [bool(text) for text in user.reads_table("Steps")["Rotation"]] == [False, True]


def test_keys_step_while_the_buttons_show(user, logic):
    for keys, position in ("Alt+Right", 0), ("Alt+Right", 1), ("Alt+Right", 2), ("Alt+Left", 1):
        user.press(keys)
        assert logic.history.position == position
    user.press("Alt+End")
    assert logic.history.end_reason
    user.press("Alt+Home")
    assert len(logic.history) == 1
    user.press("Alt+Down")
    assert user.reads("Play") == "Pause"
    user.click("Watch and step")
    count = len(logic.history)
    user.press("Alt+Right")
    assert len(logic.history) == count and user.reads("Play") == "Play"


def test_play_goes_on_until_paused_or_over(user, logic):
    logic.change_settings(t_max=4)
    user.click("Play")
    user.wait_until(lambda: len(logic.history) > 1 and user.find("Play").isEnabled())
    user.click("Play")
    assert user.reads("Play") == "Play" and not logic.history.end_reason
    user.click("Play")
    user.wait_until(lambda: user.reads("Play") == "Play")
    assert logic.history.end_reason and logic.result


def test_another_action_can_be_previewed_and_taken(user, logic):
    user.click("Segment liver")
    user.click_row("Steps", 1)
    other = "rotation" if logic.history.steps[2].action != "rotation" else "scaling"
    assert not user.find("Take this action").isEnabled()
    user.click(other.capitalize())
    preview = logic.parameters.reference("Preview")
    previewed = slicer.util.arrayFromModelPoints(preview).copy()
    assert preview.GetDisplayVisibility()
    user.click("Take this action")
    assert [step.action for step in logic.history.steps[2:]] == [other]
    assert np.array_equal(logic.history.steps[2].state.points, previewed)
    assert preview.GetScene() is None
    user.click("Run to end")
    assert logic.history.steps[2].action == other and logic.history.end_reason


def test_an_earlier_step_can_be_made_the_result(user, logic):
    user.click("Segment liver")
    user.click_row("Steps", 1)
    user.click("Stop here")
    assert len(logic.history) == 2 and "you stopped" in user.reads("Ending")
    assert scenes.statistics_ml(logic.output) == pytest.approx(logic.history.steps[1].mesh.volume_ml, rel=0.03)


def test_the_template_goes_to_a_click_and_follows_the_handles(user, application, logic, volume):
    shift = np.eye(4)
    shift[:3, 3] = 12, -8, 20
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(transform, shift)
    volume.SetAndObserveTransformNodeID(transform.GetID())
    user.click("At a click")
    user.click_at((50, 10, 40))
    assert np.allclose(logic.placement()[:3, 3] + shift[:3, 3], (50, 10, 40), atol=1.5)
    assert "vtkMRMLMarkupsFiducialNode" not in scenes.census() and not user.find("At a click").isChecked()

    user.click("Handles")
    centre = logic.placement()[:3, 3] + shift[:3, 3]
    user.drag(centre, centre + np.array([20, -15, 0]))
    assert np.allclose(logic.placement()[:3, 3] + shift[:3, 3] - centre, (20, -15, 0), atol=2)

    def handle(colour):
        """The world position of the leftmost handle of this colour, level with the centre."""
        centre = logic.placement()[:3, 3] + shift[:3, 3]
        _, y = user.pixel_of(centre)
        columns = np.flatnonzero(np.abs(user.look("Red")[y].astype(int) - colour).max(axis=1) < 35)
        return centre, user.position_of((columns[0] + 3, y))

    centre, ring = handle((90, 200, 200))
    user.drag(ring, centre + np.array([(ring - centre)[0], 40, 0]))
    turned = logic.placement()[:3, :3]
    assert abs(turned[0, 1]) > 0.2 and np.allclose(turned @ turned.T, np.eye(3), atol=1e-3)
    user.click("Automatic")
    user.click("Handles")
    centre, knob = handle((205, 90, 90))
    user.drag(knob, centre + 1.2 * (knob - centre))
    assert np.linalg.det(logic.placement()) == pytest.approx(1.2, abs=0.05)

    handles = logic.parameters.reference("PlacementHandles")
    user.click("Step")
    assert len(logic.history) == 2 and handles.GetScene() is None


def test_advanced_settings_steer_the_episode(user, logic):
    defaults = logic.settings.current
    user.click("Advanced")
    for name, text in ("beta", "2"), ("q_min", "-50"), ("t_max", "3"):
        user.type(name, text)
    user.choose("Device choice", "CPU")
    user.click("Segment liver")
    assert len(logic.history) == 4 and "t_max" in user.reads("Ending")
    assert all(step.moved_mm.max() < 2.5 for step in logic.history.steps if step.action == "non_rigid")
    assert not user.find("Step").isEnabled()
    user.click("Restore defaults")
    assert user.find("beta").value() == defaults.beta
    user.click("Step")
    assert len(logic.history) == 5


def test_a_model_of_the_users_own_is_checked_and_used(user, logic, tmp_path):
    own, broken = tmp_path / "my; own.npz", tmp_path / "broken.npz"
    shutil.copy(DEFAULT_SEGMENTATION_MODEL, own)
    broken.write_text("not a model")
    user.click("Advanced")
    with user.answering("OK") as messages:
        user.type("Model", str(broken))
    assert "damaged" in messages[0] and user.reads("Model") == ""
    user.type("Model", str(own))
    user.click("Step")
    scenes.save_and_reopen(tmp_path)
    assert user.reads("Model") == str(own)
    own.unlink()
    user.click_row("Steps", 0)
    with user.answering("OK") as messages:
        user.click("Segment liver")
    assert "no such file" in messages[0]
