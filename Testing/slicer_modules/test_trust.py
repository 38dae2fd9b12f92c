"""How far a result can be trusted: its uncertainty, flags and notices, and the inputs that are refused."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.organ_result import OrganResult


def colours():
    return slicer.mrmlScene.GetFirstNodeByName("DeepAction uncertainty")


def slice_centre(user, view):
    return slicer.util.arrayFromVTKMatrix(user.application.views[view]._node.GetSliceToRAS())[:3, 3]


def test_the_uncertainty_colours_the_result_while_it_is_the_agents(user, module, engine_result, tmp_path):
    logic = module.logic
    user.click("Segment liver")
    before, plain = scenes.census(), user.look("3D").copy()
    user.click("Show uncertainty")
    assert (np.abs(user.look("3D").astype(int) - plain).max(axis=2) > 40).mean() > 0.1
    logic.discard_episode()
    scenes.save_and_reopen(tmp_path)
    user.settle()
    legend = slicer.modules.colors.logic().GetColorLegendDisplayNode(colours())
    errors = slicer.util.arrayFromModelPointData(colours(), legend.GetTitleText())
    assert legend.GetTitleText().endswith("(mm)") and np.array_equal(errors, engine_result.expected_error_mm)
    assert not scenes.seen(user, logic.result)

    point = scenes.beside_the_surface(engine_result.mesh)
    logic.correct(point)
    user.settle()
    assert np.linalg.norm(slicer.util.arrayFromModelPoints(colours()) - point, axis=1).min() < 3, "within a voxel"
    module.exit()
    assert colours() is None and scenes.census()["vtkMRMLColorTableNode"] == before["vtkMRMLColorTableNode"]
    module.enter()
    scenes.paint(logic.output, "Liver", logic.volume)
    assert user.reads("Result") == "" and colours() is None
    assert scenes.seen(user, logic.result)


def test_the_least_certain_spot_is_one_click_from_being_corrected(user, module, volume, engine_result):
    volume.SetAndObserveTransformNodeID(scenes.turn_and_stretch().GetID())
    logic, to_world = module.logic, volume.GetParentTransformNode().GetTransformToParent().TransformPoint
    for name in "Segment liver", "Watch and step", "Least certain spot":
        user.click(name)
    first = slice_centre(user, "Red")
    for view in "Red", "Green", "Yellow":
        assert np.allclose(slice_centre(user, view), to_world(engine_result.least_certain), atol=0.01)
    assert slicer.mrmlScene.GetFirstNodeByName("DeepAction spot")
    user.click("Least certain spot")
    assert np.linalg.norm(slice_centre(user, "Red") - first) > 25

    user.click_at(first + 2)
    assert user.reads("Count") == "1 correction" and not slicer.mrmlScene.GetFirstNodeByName("DeepAction spot")
    user.click("Least certain spot")
    assert np.linalg.norm(slice_centre(user, "Red") - to_world(logic.corrections[0].points[0])) > 15


def test_flags_come_and_go_in_a_name_that_the_user_has_changed(user, module, monkeypatch):
    flags, of = ["partial", "check this"], OrganResult.of
    monkeypatch.setattr(OrganResult, "of", lambda *arguments: replace(of(*arguments), flags=tuple(flags)))
    user.click("Segment liver")
    segment = module.logic.result.segment
    assert segment.GetName() == "Liver (partial, check this)" and "Check this: " in user.reads("Details")
    assert scenes.rows(user)["Liver"]["Flags"] == "partial, check this"
    segment.SetName("Graft (left) (partial, check this) day 7")
    for name in "Graft (left) day 7 (partial)", "Graft (left) day 7":
        flags.pop()
        user.click("Segment liver")
        assert segment.GetName() == name
    assert scenes.rows(user)["Graft (left) day 7"]["Flags"] == ""


def test_the_engines_notices_are_shown_and_saved(user, module, monkeypatch, tmp_path):
    monkeypatch.setattr(DetectedScan, "notices", ("One thing | was assumed; take care.",))
    user.click("Segment liver")
    scenes.save_and_reopen(tmp_path)
    assert user.reads("Details").endswith("One thing | was assumed; take care.")


@pytest.mark.parametrize(("kind", "name"), [("LabelMap", "a label volume"), ("Vector", "a colour or vector volume")])
def test_choosing_a_label_or_colour_volume_says_why_it_will_not_do(user, module, volume, kind, name):
    slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}VolumeNode", "Other")
    with user.answering("OK") as messages:
        user.choose("Volume", "Other")
    assert len(messages) == 1 and messages[0].startswith(f"Other is {name}.")
    assert user.find("Volume").currentNode() is volume


def test_a_lost_spacing_is_refused_also_by_steps_unless_the_user_places_the_template(
    logic, volume, engine_result, monkeypatch
):
    monkeypatch.setattr(DetectedScan, "_has_lost_spacing", True)
    logic.volume = volume
    for act in logic.segment, logic.run_to_end, logic.step:
        with pytest.raises(deepaction.InputError, match="spacing seems to be lost"):
            act()
    assert logic.output is None and not logic.history

    logic.place(engine_result.mesh.centroid)
    logic.run_to_end()
    assert "1 x 1 x 1 mm" in logic.result.record["notices"][0]


def test_a_2d_image_and_labels_loaded_as_a_scan_are_refused(logic, demo, engine_result):
    labels = scenes.on_grid(engine_result.mask, demo).astype(np.uint8)
    for array, cause in (demo.array[60:61], "2D image"), (labels, "label volume"):
        with pytest.raises(deepaction.InputError, match=cause):
            logic.segment(slicer.util.addVolumeFromArray(array, demo.ijk_to_ras))
    assert "vtkMRMLSegmentationNode" not in scenes.census()
