"""The section that warps a phantom."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import slicer
from phantom.generated import AORTA, NAMES, patient, phantom
from phantom.scene import COLOURS, add_phantom
from slicer_modules import scenes
from slicer_modules.brain import brain_scenes as brain

import deepaction
from deepaction.files.segments import terminology
from deepaction.organs import ORGANS

WARP = "Warp phantom"
IN_THE_ORGANS = np.array([(49, 19, 44), (-98, -48, 42), (68, -46, -62), (0, 0, 0)], float)


def looks(node):
    segmentation = node.GetSegmentation()
    segments = {each: segmentation.GetSegment(each) for each in segmentation.GetSegmentIDs()}
    return {each: (one.GetName(), np.round(one.GetColor(), 2).tolist()) for each, one in segments.items()}


def choose(user, demo):
    source, scan = add_phantom(), scenes.add_volume(demo)
    user.click("Warp a phantom")
    assert not user.find(WARP).isEnabled()
    user.choose("Phantom", "Phantom")
    user.choose("Patient", "CT")
    return source, scan


def test_one_click_gives_a_transform_and_the_named_segments_and_both_survive_an_mrb(user, logic, demo, tmp_path):
    source, scan = choose(user, demo)
    boxes = [f"Phantom {organ}" for organ in ("liver", "spleen", "right kidney", "left kidney")]
    assert [user.find(box).currentText() for box in boxes] == ["Liver", "spleen", "kidney_right", "None"]
    user.choose(boxes[3], "Niere links")
    user.click(WARP)
    text, before = user.reads("Phantom result"), looks(source)
    assert text.startswith("Phantom on CT\nliver: agreement") and "left_kidney" in text and "No folds" in text
    assert before["ID Aorta"] == ("Aorta", list(COLOURS[AORTA])) and source.GetParentTransformNode() is None
    liver = scenes.voxels(logic.phantom.warped, scan)

    scenes.save_and_reopen(tmp_path)
    warped, scan, source = logic.phantom.warped, logic.phantom.scan, logic.phantom.phantom
    assert user.reads("Phantom result") == text and user.find(boxes[3]).currentText() == "Niere links"
    assert source.GetDisplayVisibility() and seen(user, source)
    assert looks(warped) == before and np.array_equal(scenes.voxels(warped, scan), liver)
    for value in 1, 4, AORTA:
        assert scenes.dice(scenes.voxels(warped, scan, NAMES[value]), patient().array == value) > 0.7
    # The transform takes the phantom's own voxels into the warped segment.
    inside = (
        np.argwhere(phantom().array == 4)[::20, ::-1] @ phantom().ijk_to_ras[:3, :3].T + phantom().ijk_to_ras[:3, 3]
    )
    indices = np.rint(
        brain.through(logic.phantom.transform, inside) @ demo.ras_to_ijk[:3, :3].T + demo.ras_to_ijk[:3, 3]
    )
    assert scenes.voxels(warped, scan, NAMES[4])[tuple(indices.astype(int).T[::-1])].mean() > 0.95


def seen(user, node):
    """Whether the red slice, through the liver, draws it."""
    user.application.views["Red"]._node.JumpSliceByCentering(*node.GetSegmentCenterRAS("ID Liver"))
    return user.sees(partial(node.GetDisplayNode().SetSegmentVisibility, "ID Liver"), "Red")


def test_the_phantom_shows_again_outside_the_module(user, module, demo):
    source, _ = choose(user, demo)
    user.click(WARP)
    assert not seen(user, source)
    module.exit()
    assert seen(user, source)


def test_the_phantom_and_earlier_results_make_way_in_the_views_alone(user, logic, demo):
    source, _ = choose(user, demo)
    assert seen(user, source)
    user.click(WARP)
    earlier = logic.phantom.warped
    user.click(WARP)
    assert source.GetDisplayVisibility() and earlier.GetDisplayVisibility()
    assert [seen(user, node) for node in (source, earlier, logic.phantom.warped)] == [False, False, True]

    for visible in False, True:  # its eye in the Data module
        source.SetDisplayVisibility(visible)
    assert [seen(user, node) for node in (source, earlier)] == [True, False]

    slicer.mrmlScene.Clear()
    for _ in range(3):  # they take the IDs of the hidden ones
        node = add_phantom()
        assert seen(user, node)
        node.SetDisplayVisibility(False)


def test_the_organs_flags_go_into_the_names_and_a_results_tags_do_not(logic, demo, monkeypatch):
    def flagged(*arguments, **options):
        result = warp(*arguments, **options)
        liver = replace(result.organs["liver"], flags=("partial", "partial in the phantom", "poor fit"))
        return replace(result, organs={"liver": liver}, not_found=("spleen",))

    warp, source = deepaction.warp, add_phantom()
    monkeypatch.setattr(deepaction, "warp", flagged)
    liver = source.GetSegmentation().GetSegment("ID Liver")
    liver.SetName("Liver (partial)")
    liver.SetTag("DeepAction", "{}")  # as DeepActionSeg leaves it, to write the segment again
    liver.SetTerminology(terminology(ORGANS["liver"]))
    logic.phantom.choose_phantom(source)
    logic.phantom.choose_segment("right_kidney", None)
    logic.phantom.warp(scan=scenes.add_volume(demo))

    names = [name for name, _ in looks(logic.phantom.warped).values()]
    assert names[:3] == ["Liver (partial) (partial in the phantom, poor fit)", "spleen (not found)", "kidney_right"]
    warped = logic.phantom.warped.GetSegmentation().GetSegment("ID Liver")
    assert warped.GetTerminology() == liver.GetTerminology() and not warped.HasTag("DeepAction")


def test_a_refusal_names_the_segment_and_adds_nothing(user, demo):
    source, _ = choose(user, demo)
    source.GetSegmentation().GetSegment("ID Stomach").SetName("Magen")
    user.choose("Phantom liver", "Magen")
    before = scenes.census()
    with user.answering("OK") as messages:
        user.click(WARP)
    assert messages[0].startswith('The segment "Magen" cannot be the liver') and scenes.census() == before


def test_overlapping_segments_and_parent_transforms_are_kept(logic, demo):
    source, scan = add_phantom(Viscera=phantom().array > 0), scenes.add_volume(demo)
    own, table = brain.linear(100, (10, 20, 30)), brain.linear(20, (50, 0, 0))
    brain.store_under(source, own)
    scan.SetAndObserveTransformNodeID(table.GetID())
    result = logic.phantom.warp(source, scan, {"liver": "Liver", "left_kidney": "Niere links"})
    warped, transform = logic.phantom.warped, logic.phantom.transform
    assert [*result.organs] == ["liver", "left_kidney"]
    assert warped.GetParentTransformNode() is table and transform.GetParentTransformNode() is table
    liver, viscera = scenes.voxels(warped, scan), scenes.voxels(warped, scan, "Viscera")
    assert scenes.dice(liver, patient().array == 1) > 0.9 and viscera[liver].all()
    assert brain.gap(brain.through(transform, result.spline(IN_THE_ORGANS)), brain.through(table, IN_THE_ORGANS)) < 0.1

    source.SetAndObserveTransformNodeID(scenes.bend().GetID())
    with pytest.raises(deepaction.InputError, match="Harden"):
        logic.phantom.warp()
    with pytest.raises(deepaction.InputError, match="no segment 'Leber'"):
        logic.phantom.warp(segments={"liver": "Leber"})
    with pytest.raises(deepaction.InputError, match="not a segmentation"):
        logic.phantom.warp(scan)
