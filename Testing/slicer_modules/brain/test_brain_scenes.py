"""Saving, reopening, closing and deleting in the middle of things."""

import json
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_modules import scenes
from slicer_modules.brain import brain_scenes as brain
from slicer_modules.brain.brain_scenes import gap, world

import deepaction

CORRECT = "Correct brain shift"


def test_a_correction_its_moves_and_its_steps_survive_an_mrb(user, module, logic, nodes, pair, tmp_path):
    tumour, own = brain.add_model(pair.mri_points), brain.linear(30, (10, 0, 0))
    own.SetName("Own")
    brain.store_under(tumour, own)
    for name in CORRECT, "Shifts and errors", "Watch and step":
        user.click(name)
    unmoved = world(logic.results.points)
    logic.apply_to(tumour)
    logic.move_landmark(2, unmoved[2] + 1)
    moved, tables = world(logic.results.points), [user.reads_table(name) for name in ("Shifts", "Steps")]

    scenes.save_and_reopen(tmp_path)
    assert [user.reads_table(name) for name in ("Shifts", "Steps")] == tables and user.reads("Remark") == ""
    assert logic.parameters.get("FormatVersion") == 1
    tumour = brain.named("Tumour")
    assert gap(world(tumour), moved) < 0.1
    user.click("Undo move")
    assert gap(world(logic.results.points), unmoved) < 0.01 and gap(world(tumour), unmoved) < 0.1
    for name in "Advanced", "Remove correction":
        user.click(name)
    assert tumour.GetParentTransformNode() is brain.named("Own") and brain.seen(user, brain.named("Marks"))

    slicer.mrmlScene.Clear()
    mine = [brain.add_model([(0, 0, 0)]) for _ in range(8)]  # they take the IDs of what was drawn but not saved
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    assert user.reads_table("Shifts") == tables[0]
    module.exit()
    assert all(node.GetScene() and node.GetPolyData().GetNumberOfPoints() == 1 for node in mine)


@pytest.mark.parametrize(
    ("clicks", "drawn"),
    [([], [False, True]), (["Before"], [True, False]), (["Watch and step", "Back"], [False, False])],
)
def test_point_lists_that_the_module_hides_are_saved_visible(user, logic, nodes, tmp_path, clicks, drawn):
    for name in CORRECT, *clicks:
        user.click(name)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene = scenes.open_without_the_extension(tmp_path / "scene.mrb")
    shown = [node.GetName() for node in scene.GetNodes() if node.IsA("vtkMRMLDisplayableNode")]
    shown = {name for name in shown if scene.GetFirstNodeByName(name).GetDisplayVisibility() == 1}
    assert shown >= {"Marks", "Corrected landmarks"} and "Support points step" not in shown
    assert [brain.seen(user, node) for node in (nodes["Landmarks"], logic.results.points)] == drawn


def test_a_hidden_landmark_cannot_be_dragged(user, nodes):
    user.click(CORRECT)
    before = world(nodes["Landmarks"])
    user.drag(before[0], before[0] + (4, 4, 0))
    assert np.array_equal(world(nodes["Landmarks"]), before)


def test_a_list_that_the_user_has_hidden_stays_hidden(user, module, nodes):
    user.click(CORRECT)
    nodes["Landmarks"].SetDisplayVisibility(False)
    user.click("Before")
    module.exit()
    assert not nodes["Landmarks"].GetDisplayVisibility()


def test_reopening_a_scene_keeps_the_corrected_mri_in_the_views(user, logic, nodes, tmp_path):
    user.click(CORRECT)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    user.settle()
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    user.settle()
    assert brain.layers() == (logic.results.volume, logic.inputs["Ultrasound"])


def test_opening_the_module_keeps_the_corrected_mri_in_the_views(application, logic, nodes):
    from host.user import User

    logic.correct()
    slicer.util.setSliceViewerLayers(background=logic.results.volume, foreground=None)
    module = application.open_module("DeepActionReg")
    User(application).settle()
    application.close_module(module)
    assert brain.layers() == (logic.results.volume, None)


@pytest.mark.parametrize("name", ["MRI", "Side", "Patient", "Node"])
def test_an_update_leaves_a_list_open(user, logic, nodes, name):
    for section in "Warp a phantom", "Apply to other nodes":
        user.click(section)
    box = user.open_list(name)
    logic.getParameterNode().Modified()
    user.settle()
    still_open = box.view().isVisible()
    box.hidePopup()
    assert still_open


@pytest.mark.parametrize("entered", [True, False])
def test_volumes_loaded_after_clearing_the_scene_are_taken_up(user, module, logic, pair, entered):
    for _ in range(2):  # the second pair gets the IDs of the first
        if not entered:
            module.exit()
        slicer.mrmlScene.Clear()
        mri, sweep = brain.add_image(pair.mri, "T1"), brain.add_image(pair.ultrasound, "Sweep")
        module.enter()
        user.settle()
        assert (logic.inputs["MRI"], logic.inputs["Ultrasound"]) == (mri, sweep)


def test_the_panel_works_at_once_after_reload(user, application, module, logic, nodes):
    reloaded = application.reload_module(module)
    try:
        user.click(CORRECT)
        assert user.reads("Result").startswith("Error bound")
    finally:
        reloaded.cleanup()


def test_watching_shows_the_steps_in_the_sequences_toolbar(user, application, logic, nodes):
    for name in "Watch and step", "Step":
        user.click(name)
    assert application.sequences_toolbar.browser is logic.history.browser


def test_a_scene_of_format_1_shows_what_it_had_saved_hidden(application, logic):
    path = Path(__file__).with_name("format_1_stepping.mrb")
    as_saved = scenes.open_without_the_extension(path)
    assert not as_saved.GetFirstNodeByName("Corrected landmarks").GetDisplayVisibility()
    assert slicer.mrmlScene.ReadFromMRB(str(path))
    assert brain.named("Marks").GetDisplayVisibility() and logic.results.points.GetDisplayVisibility()
    assert len(logic.history) > 1 and not logic.history.model.GetDisplayVisibility()


def test_a_scene_of_format_1_still_opens(user, logic):
    """The file holds a coarse copy of the generated pair. Never write it anew: it stands for users' scenes."""
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name("format_1.mrb")))
    for name in "Shifts and errors", "Watch and step", "Apply to other nodes":
        user.click(name)
    table = user.reads_table("Shifts")
    assert table["Landmark"] == brain.LABELS[:3] and "by hand" in table["Note"][1] and user.reads("Remark") == ""
    assert len(user.reads_table("Steps")["Expected error"]) == 3
    assert gap(world(brain.named("Tumour")), world(logic.results.points)) < 1
    user.click("Back")  # its steps are not today's model's, and can be looked through all the same
    user.click("Undo all")
    assert gap(world(brain.named("Tumour")), world(logic.inputs["Landmarks"])) < 1e-3
    with pytest.raises(deepaction.NoMatch, match="not to be trusted"):  # the images are too coarse for today's model
        logic.undo_moves()


def test_a_scene_of_format_1_gets_the_errors_of_real_patients(user, logic, tmp_path):
    path = Path(__file__).with_name("format_1.mrb")
    old_scene = scenes.open_without_the_extension(path)
    saved = json.loads(
        old_scene.GetSingletonNode("DeepActionReg", "vtkMRMLScriptedModuleNode").GetParameter("Correction")
    )
    errors = 3.3 * np.array(saved["estimate"]["expected_error_mm"])
    assert slicer.mrmlScene.ReadFromMRB(str(path))
    for name in "Shifts and errors", "Watch and step":
        user.click(name)
    for _ in range(2):  # saving it again must not raise them again
        table = user.reads_table("Shifts")
        assert np.array(table["Expected error (mm)"], float) == pytest.approx(errors, abs=0.051)
        assert float(table["Error bound (mm)"][0]) > 3
        assert logic.results.points.GetNthControlPointDescription(0).startswith(
            f"error bound {table['Error bound (mm)'][0]}"
        )
        assert min(map(float, user.reads_table("Steps")["Expected error"])) > 1.5
        scenes.save_and_reopen(tmp_path)


def test_a_scene_of_a_newer_format_is_left_as_it_is(user, logic, nodes):
    before = brain.census()
    logic.getParameterNode().SetParameter("FormatVersion", "2")
    assert "newer DeepAction" in user.reads("Remark") and not user.find(CORRECT).isEnabled()
    with pytest.raises(deepaction.InputError, match="newer"):
        logic.correct()
    assert brain.census() == before


@pytest.mark.parametrize(("role", "entered"), [("MRI", True), ("Ultrasound", False), ("StepModel", True)])
def test_deleting_a_node_mid_episode_removes_the_rest(user, module, logic, nodes, role, entered):
    before = brain.census()
    for name in "Watch and step", "Step":
        user.click(name)
    assert not brain.seen(user, nodes["Landmarks"])
    if not entered:
        module.exit()
    slicer.mrmlScene.RemoveNode(logic.parameters.reference(role))
    user.settle()
    assert not brain.census() - before and brain.seen(user, nodes["Landmarks"])


def test_deleting_landmarks_or_results_is_taken_calmly(user, logic, nodes):
    user.click(CORRECT)
    found = world(logic.results.points)
    for node in nodes["Landmarks"], logic.results.volume, logic.results.rigid:
        slicer.mrmlScene.RemoveNode(node)
    user.settle()
    assert np.array_equal(world(logic.results.points), found) and not user.find("After").isEnabled()
    slicer.mrmlScene.RemoveNode(logic.results.points)
    user.click(CORRECT)
    assert len(logic.results.all) == 3 and brain.layers()[0] is logic.results.volume


def test_closing_the_scene_or_the_module_leaves_nothing(application, logic, nodes):
    from host.user import User

    user, module = User(application), application.open_module("DeepActionReg")
    try:
        for name in "Watch and step", "Play":
            user.click(name)
        slicer.mrmlScene.Clear()
        assert user.reads("Play") == "Play" and not user.find(CORRECT).isEnabled()
        assert not [kind for kind in scenes.census() if "Sequence" in kind or "Markups" in kind or "Table" in kind]
    finally:
        application.close_module(module)
    user.settle()
    assert not scenes.observers_left()
