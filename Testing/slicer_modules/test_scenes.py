"""Saving, reopening, closing and deleting in the middle of things."""

import gc
import re
import weakref
import zipfile
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.geometry.transform import transform_points

SAVED_WHILE_STEPPING = Path(__file__).with_name("format_1_stepping.mrb")


def begin_everything(user):
    """An episode with a preview, handles and a legend."""
    for name in "Watch and step", "Step", "Step", "Handles", "Scaling":
        user.click(name)


def test_settings_history_and_corrections_survive_an_mrb(user, module, volume, engine_result, tmp_path):
    logic, point = module.logic, scenes.beside_the_surface(engine_result.mesh)
    logic.change_settings(beta=6.5)
    user.click("Segment liver")
    uncorrected = scenes.voxels(logic.output, volume)
    logic.correct(point)
    user.click("Watch and step")
    user.click_row("Steps", 2)
    user.click("Rotation")
    steps, headline, ending = logic.history.steps, scenes.rows(user), user.reads("Ending")

    scenes.save_and_reopen(tmp_path)
    assert (scenes.rows(user), user.reads("Ending")) == (headline, ending)
    assert (
        logic.settings.current.beta == 6.5
        and logic.history.position == 2
        and logic.parameters.get("FormatVersion") == 2
    )
    assert not slicer.mrmlScene.GetFirstNodeByName("DeepAction preview")
    for old, new in zip(steps, logic.history.steps, strict=True):
        assert old is not new and (old.action, old.q_values, old.state.pins) == (
            new.action,
            new.q_values,
            new.state.pins,
        )
        assert np.array_equal(old.state.points, new.state.points) and np.array_equal(old.state.faces, new.state.faces)
        assert np.array_equal(old.moved_mm, new.moved_mm)

    user.click("Watch and step")
    assert scenes.seen(user, logic.result)
    user.click("Correct")
    user.click("Undo")
    assert np.array_equal(scenes.voxels(logic.output, logic.volume), uncorrected)


def shown_in(scene):
    """The liver in 3D and in the slices, and then any model."""
    node = scene.GetFirstNodeByClass("vtkMRMLSegmentationNode")
    display, liver = node.GetDisplayNode(), scenes.segment_id(node, "Liver")
    in_slices = display.GetSegmentVisibility2DFill(liver) and display.GetSegmentVisibility2DOutline(liver)
    models = [each for each in scene.GetNodes() if each.IsA("vtkMRMLModelNode")]
    return display.GetSegmentVisibility3D(liver), in_slices, any(model.GetDisplayVisibility() for model in models)


@pytest.mark.parametrize("clicks", [["Watch and step", "Back"], ["Show uncertainty"]])
def test_a_scene_saved_while_the_result_is_covered_shows_it_without_the_extension(user, module, tmp_path, clicks):
    for name in "Segment liver", *clicks:
        user.click(name)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert shown_in(scenes.open_without_the_extension(tmp_path / "scene.mrb")) == (True, True, False)
    assert not scenes.seen(user, module.logic.result)


def test_a_scene_of_format_1_shows_what_it_had_saved_hidden(application):
    assert shown_in(scenes.open_without_the_extension(SAVED_WHILE_STEPPING)) == (False, False, True)
    assert slicer.mrmlScene.ReadFromMRB(str(SAVED_WHILE_STEPPING))
    assert shown_in(slicer.mrmlScene) == (True, True, False)


def test_a_segment_that_the_user_has_hidden_in_3d_stays_hidden(user, module):
    user.click("Segment liver")
    display, liver = module.logic.output.GetDisplayNode(), module.logic.result.segment_id
    display.SetSegmentVisibility3D(liver, False)
    for _ in range(2):
        user.click("Watch and step")
    assert not display.GetSegmentVisibility3D(liver)


def test_opening_the_module_leaves_the_views_and_an_open_list_alone(application, logic, volume):
    from host.user import User

    logic.volume = volume
    slicer.util.setSliceViewerLayers(background=None)
    user, module = User(application), application.open_module("DeepActionSeg")
    try:
        box = user.open_list("Volume")
        logic.getParameterNode().Modified()
        user.settle()
        still_open = box.view().isVisible()
        box.hidePopup()
        assert still_open and box.currentText() == "CT"
        assert not any(
            each.GetBackgroundVolumeID() for each in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
        )
    finally:
        application.close_module(module)


def test_the_panel_works_at_once_after_reload(user, application, module):
    reloaded = application.reload_module(module)
    try:
        user.click("Segment liver")
        assert "Liver" in scenes.rows(user)
    finally:
        reloaded.cleanup()


def test_steps_and_corrections_go_on_after_reopening_a_left_handed_volume(logic, demo, tmp_path):
    flip = np.diag([1.0, 1, -1, 1])
    flip[2, 3] = len(demo.array) - 1
    logic.volume = scenes.add_volume(deepaction.Volume(demo.array[::-1], demo.ijk_to_ras @ flip))
    logic.place()
    logic.step()
    logic.stop_here()
    before = scenes.voxels(logic.output, logic.volume)[::-1]  # Slicer turns the slices around as it reads them
    voxels = np.argwhere(before)
    logic.exclude([transform_points(demo.ijk_to_ras, voxels[len(voxels) // 2, ::-1])])
    assert scenes.voxels(logic.output, logic.volume).sum() < before.sum()
    scenes.save_and_reopen(tmp_path)
    logic.undo()
    assert np.array_equal(scenes.voxels(logic.output, logic.volume), before)
    logic.step()
    assert len(logic.history) == 3


def test_importing_a_scene_touches_none_of_the_users_nodes(user, module, tmp_path):
    begin_everything(user)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    # These take the IDs that the preview and the handles had, which were not saved.
    kinds = ["vtkMRMLModelNode", "vtkMRMLLinearTransformNode"] * 8
    mine = [slicer.mrmlScene.AddNewNodeByClass(kind) for kind in kinds]
    for _ in range(2):
        assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
        user.click("Rotation")
    user.click("Run to end")
    assert module.logic.result and all(node.GetScene() for node in mine)
    assert not slicer.mrmlScene.GetFirstNodeByName("DeepAction preview")


def test_a_scene_of_format_1_still_opens(user, module):
    """The file holds a coarse copy of the generated scan. Never write it anew: it stands for users' scenes."""
    slicer.mrmlScene.Clear()
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name("format_1.mrb")))
    user.click("Watch and step")
    logic = module.logic
    assert [step.action == "correction" for step in logic.history.steps] == [False, False, False, True]
    assert "edited" not in scenes.rows(user)["Liver"]["Flags"]
    assert (logic.settings.current.t_max, logic.history.end_reason, user.reads("Count")) == (2, "t_max", "1 correction")
    user.click("Segment liver")
    assert scenes.names(logic.output) == ["Liver"] and len(logic.corrections) == 1


def test_a_scene_of_format_1_keeps_every_organs_steps_and_points(logic, tmp_path):
    """Version 0.1.0 saved it while working on the liver, with a corrected spleen and a left kidney that was reset."""
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name("format_1_organs.mrb")))
    for _ in range(2):
        found = {}
        for organ, result in logic.results.items():
            logic.organ, history = organ, logic.episodes[organ]
            found[organ] = len(history), history.position, history.end_reason, len(result.corrections)
            assert not result.measure(logic.scan).edited
        assert found == {"liver": (3, 2, "t_max", 0), "spleen": (4, 1, "t_max", 1), "left_kidney": (1, 0, None, 0)}
        assert "Shelf" not in logic.getParameterNode().GetParameterNamesAsCommaSeparatedList()
        scenes.save_and_reopen(tmp_path)
    logic.organ = "spleen"
    logic.undo_all()
    assert len(logic.result.corrections) == 0 and "vtkMRMLMarkupsFiducialNode" not in scenes.census()


@pytest.mark.parametrize(("file", "organ"), [("format_1_organs.mrb", "spleen"), ("format_1_points.mrb", "liver")])
def test_redo_gives_back_the_voxels_that_format_1_saved(logic, file, organ):
    """Version 0.1.0 saved the second file, after adding another boundary point to format_1.mrb."""

    def voxels():
        return np.array([scenes.on_volume(each, logic.volume) for each in logic.results.values()])

    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name(file)))
    logic.organ = organ
    saved, count = voxels(), len(logic.corrections)
    assert count == {"spleen": 1, "liver": 2}[organ]
    logic.exclude([scenes.beside_the_surface(logic.result.start.mesh, (0, 0, 1), -6)])
    excluded = voxels()
    assert excluded.sum() < saved.sum()
    logic.undo()
    for times in 1, count:
        for _ in range(times):
            logic.undo()
        assert not np.array_equal(voxels(), saved) and voxels().sum(axis=0).max() == 1
        for _ in range(times):
            logic.redo()
        assert np.array_equal(voxels(), saved) and not logic.result.is_edited
    logic.redo()
    assert np.array_equal(voxels(), excluded)


def test_points_of_format_1_that_no_segment_records_stay_as_a_point_list(logic, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format_1.mrb")) as bundle:
        bundle.extractall(tmp_path)
    (scene_file,) = tmp_path.rglob("*.mrml")
    scene_file.write_text(re.sub(r"Output:\w+;", "", scene_file.read_text()))  # as after choosing "A new one"
    slicer.mrmlScene.SetURL(str(scene_file))
    assert slicer.mrmlScene.Connect()
    (points,) = slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
    assert logic.output is None and points.GetNumberOfControlPoints() == 1 and points.GetDisplayVisibility()


def test_a_scene_of_a_newer_format_is_left_as_it_is(user, module):
    user.click("Segment liver")
    before, parameters = scenes.census(), module.logic.getParameterNode()
    parameters.SetParameter("FormatVersion", "3")
    assert "newer DeepAction" in user.reads("Remark") and not user.find("Segment liver").isEnabled()
    with pytest.raises(deepaction.InputError, match="newer"):
        module.logic.segment()
    assert scenes.census() == before


@pytest.mark.parametrize("role", ["Volume", "StepModel_liver", "StepSequence_liver", "StepBrowser_liver"])
@pytest.mark.parametrize("entered", [True, False])
def test_deleting_a_node_mid_episode_removes_the_rest(user, module, role, entered):
    before = scenes.census()
    begin_everything(user)
    if not entered:
        module.exit()
    slicer.mrmlScene.RemoveNode(module.logic.parameters.reference(role))
    user.settle()
    assert not scenes.census() - before


def test_deleting_the_result_while_correcting_is_taken_calmly(user, module, engine_result):
    logic = module.logic
    for name in "Segment liver", "Correct", "Include":
        user.click(name)
    user.click_at(scenes.beside_the_surface(engine_result.mesh))
    mine = scenes.add_segmentation(logic.volume)
    slicer.mrmlScene.RemoveNode(logic.output)
    assert not scenes.rows(user)
    user.click("Segment liver")
    assert logic.output not in (None, mine)


def test_switching_volume_mid_episode_leaves_no_node(user, module, demo):
    scenes.add_volume(demo, "Second")
    before = scenes.census()
    begin_everything(user)
    user.click("Play")
    user.choose("Volume", "CT")
    assert scenes.census() == before and user.reads("Play") == "Play"


def test_closing_the_scene_mid_episode_leaves_no_node_and_frees_the_scan(user, application, module, demo):
    props = application.views["3D"].renderWindow().GetRenderers().GetFirstRenderer().GetViewProps()
    prop_count = props.GetNumberOfItems()
    begin_everything(user)
    scan = weakref.ref(module.logic.compute([], lambda episode: episode.agent.scan))
    user.click("Play")
    slicer.mrmlScene.Clear()
    user.settle()
    gc.collect()
    assert not {kind for kind in scenes.census() if "Sequence" in kind or "ColorTable" in kind or "Markups" in kind}
    assert props.GetNumberOfItems() <= prop_count and scan() is None

    scenes.add_volume(demo)
    user.click("Segment liver")
    assert "Liver" in scenes.rows(user)


def test_a_closed_module_observes_nothing(application, volume):
    from host.user import User

    user, module = User(application), application.open_module("DeepActionSeg")
    try:
        for name in "Watch and step", "Handles", "Correct", "Boundary":
            user.click(name)
    finally:
        application.close_module(module)
    slicer.mrmlScene.RemoveNode(volume)
    user.settle()
    assert not scenes.observers_left()
