"""Inputs under their own transforms, and other nodes that follow the correction."""

import numpy as np
import pytest
import slicer
import vtk
from slicer_modules import scenes
from slicer_modules.brain import brain_scenes as brain
from slicer_modules.brain.brain_scenes import gap, world

import deepaction

CORRECT = "Correct brain shift"


def test_each_input_may_lie_under_its_own_transform(user, logic, nodes, pair):
    tracker = brain.linear(0, (0, 0, 0))
    for n, node in enumerate(nodes.values(), 1):
        brain.store_under(node, brain.linear(25 * n, (30 * n, -20, 10 * n)))
        node.GetParentTransformNode().SetAndObserveTransformNodeID(tracker.GetID())
    before = brain.contents(nodes)
    user.click(CORRECT)
    found = world(logic.results.points)
    assert pair.error_mm(found) < pair.error_mm(pair.mri_points) / 2 and brain.contents(nodes) == before
    assert all(node.GetTransformNodeID() == nodes["MRI"].GetTransformNodeID() for node in logic.results.all)

    tracker.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.eye(4) + 50 * np.eye(4, k=3)))
    assert user.reads("Remark") == "" and logic.history, "all moved together"
    assert gap(world(logic.results.points), np.add(found, (50, 0, 0))) < 1e-3
    nodes["Ultrasound"].SetAndObserveTransformNodeID(None)
    assert "as they lie now" in user.reads("Remark") and not logic.history


def test_a_sweep_under_a_non_linear_transform_is_matched_where_it_is_shown(logic, nodes, pair):
    bend = scenes.bend()
    nodes["Ultrasound"].SetAndObserveTransformNodeID(bend.GetID())
    shown = brain.through(bend, pair.ultrasound_points)
    back = brain.linear(0, pair.ultrasound_points.mean(0) - shown.mean(0) + (0, 5, 0))
    bend.SetAndObserveTransformNodeID(back.GetID())
    errors = np.linalg.norm(logic.correct().points - brain.through(bend, pair.ultrasound_points), axis=1)
    assert errors.mean() < 2.5


def test_applying_keeps_a_nodes_transforms_and_can_be_undone(user, logic, nodes, pair):
    brain.store_under(nodes["MRI"], brain.linear(20, (5, 30, -8)))
    own = brain.linear(-50, (60, 0, 20))
    tumour, sibling, plain = (brain.add_model(pair.mri_points, name) for name in ("Tumour", "Sibling", "Plain"))
    for node in tumour, sibling:
        brain.store_under(node, own)
    user.click(CORRECT)
    user.click("Apply to other nodes")
    before = brain.census()
    for name in "Tumour", "Plain":
        user.choose("Node", name)
        user.click("Apply")
    logic.apply_to(tumour)  # twice is once
    logic.move_landmark(0, logic.correction.estimate.points[0] + 1)
    found = world(logic.results.points)
    assert gap(world(tumour), found) < 0.1 and gap(world(plain), found) < 0.1
    assert gap(world(sibling), pair.mri_points) < 1e-3 and own.IsTransformNodeMyChild(tumour.GetParentTransformNode())
    assert user.reads("Moved").endswith("Tumour, Plain")

    own.SetAndObserveTransformNodeID(brain.linear(0, (0, 0, 7)).GetID())
    user.settle()
    in_mri = brain.through(
        None, [logic.results.frame.GetTransformFromParent().TransformPoint(*p) for p in world(sibling)]
    )
    assert gap(world(tumour), brain.through(logic.results.transform, in_mri)) < 0.1

    user.click("Undo")
    assert plain.GetParentTransformNode() is None and tumour.GetParentTransformNode() is not own
    user.click("Undo all")
    assert tumour.GetParentTransformNode() is own and list(brain.census() - before) == ["vtkMRMLLinearTransformNode"]
    for name, reason in ("T1", "never changed"), ("Corrected landmarks", "already"):
        user.choose("Node", name)
        with user.answering("OK") as messages:
            user.click("Apply")
        assert reason in messages[0]


def test_a_second_sweep_replaces_the_correction(user, logic, nodes, pair):
    tumour = brain.add_model(pair.mri_points)
    brain.add_image(brain.shifted(pair.ultrasound, (4, -6, 2)), "Second")
    user.click(CORRECT)
    logic.apply_to(tumour)
    first = world(tumour)
    logic.move_landmark(0, first[0] + 2)
    for role in "MRI", "Landmarks":  # as a user might, in the Transforms module
        nodes[role].SetAndObserveTransformNodeID(logic.results.transform.GetID())
    user.settle()
    before = brain.census()
    user.choose("Ultrasound", "Second")
    user.click(CORRECT)
    for node in tumour, logic.results.points:
        assert gap(world(node), np.add(first, (4, -6, 2))) < 1
    assert brain.census() == before and logic.correction.moves == []

    between = brain.linear(0, (0, 0, 0))
    between.SetAndObserveTransformNodeID(logic.results.transform.GetID())
    nodes["MRI"].SetAndObserveTransformNodeID(between.GetID())
    with pytest.raises(deepaction.InputError, match="lies under the correction"):
        logic.correct()


def test_hardened_nodes_stay_and_deleting_the_correction_puts_the_others_back(user, module, logic, nodes, pair):
    own = brain.linear(40, (10, 20, 30))
    hardened, other = brain.add_model(pair.mri_points), brain.add_model(pair.mri_points)
    for node in nodes["MRI"], hardened, other:
        brain.store_under(node, own)
    user.click(CORRECT)
    found = world(logic.results.points)
    for node in hardened, other:
        logic.apply_to(node)
    user.settle()
    module.exit()
    for node in hardened, logic.results.points:
        node.HardenTransform()
    module.enter()
    user.settle()
    assert logic.correction.moves == [] and logic.moved.nodes == [other]
    slicer.mrmlScene.RemoveNode(logic.results.transform)
    user.settle()
    assert other.GetParentTransformNode() is own and gap(world(other), pair.mri_points) < 1e-3
    assert gap(world(hardened), found) < 0.1 and gap(world(logic.results.points), found) < 1e-3


def test_bad_inputs_get_a_clear_error(logic, nodes):
    vectors = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLVectorVolumeNode")
    empty = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    empty.SetAndObserveImageData(vtk.vtkImageData())
    for act, message in (
        (lambda: logic.correct(ultrasound=vectors), "grey-value volume"),
        (lambda: logic.apply_to(vectors), "no correction"),
        (lambda: logic.move_landmark(0, (0, 0, 0)), "finished correction"),
        (lambda: logic.correct(ultrasound=nodes["MRI"]), "same image"),
        (lambda: logic.correct(ultrasound=empty), "no grey-value image"),
        (lambda: logic.correct(None, nodes["Ultrasound"], brain.add_points([(9000, 0, 0)], "Far")), "unit"),
    ):
        with pytest.raises(deepaction.InputError, match=message):
            act()
        assert logic.results.all == []
