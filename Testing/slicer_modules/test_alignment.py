"""Transforms that come, go or are hardened after segmenting."""

import numpy as np
from slicer_modules import scenes


def test_the_segmentation_follows_its_volume_also_from_another_module(user, module, volume, tmp_path):
    logic = module.logic
    user.click("Segment liver")
    before, details = scenes.voxels(logic.output, volume), user.reads("Details")
    logic.discard_episode()
    scenes.save_and_reopen(tmp_path)
    module.exit()
    user.settle()
    for transform in scenes.bend(), None, scenes.turn_and_stretch():
        logic.volume.SetAndObserveTransformNodeID(transform and transform.GetID())
        user.settle()
        assert logic.output.GetParentTransformNode() is transform
    module.enter()
    assert (user.reads("Details"), user.reads("Remark")) == (details, "")
    assert np.array_equal(scenes.voxels(logic.output, logic.volume), before)


def test_what_the_user_made_or_moved_stays_and_the_panel_says_so(user, module, volume):
    logic, transform = module.logic, scenes.turn_and_stretch()
    own = logic.segment()
    own.SetAndObserveTransformNodeID(transform.GetID())
    assert "without the other" in user.reads("Remark") and own.GetParentTransformNode() is transform

    mine = logic.segment(volume, scenes.add_segmentation(volume))
    assert user.reads("Remark") == ""
    volume.SetAndObserveTransformNodeID(scenes.bend().GetID())
    assert "without the other" in user.reads("Remark")
    assert mine.GetParentTransformNode() is None and own.GetParentTransformNode() is transform
    mine.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    assert user.reads("Remark") == ""


def test_hardening_the_volume_leaves_the_segment_on_it_and_is_explained(user, module, volume):
    user.click("Segment liver")
    node = module.logic.output
    before = scenes.voxels(node, volume)
    volume.SetAndObserveTransformNodeID(scenes.turn_and_stretch().GetID())
    user.settle()
    volume.HardenTransform()
    assert "hardened" in user.reads("Remark") and not module.logic.results
    assert scenes.dice(scenes.voxels(node, volume), before) > 0.999


def test_the_panel_catches_up_as_soon_as_a_scripts_work_is_over(user, module):
    from deepaction.slicer_support.background import Progress, background

    own = module.logic.segment()
    own.SetAndObserveTransformNodeID(scenes.turn_and_stretch().GetID())
    background.process_events(Progress("Slow work handles events, and the panel must then keep still"))
    assert user.find("Remark").text() == ""
    assert "without the other" in user.reads("Remark")
