"""DeepAction as a Segment Editor effect, on the editor's real logic and undo stack."""

import numpy as np
import pytest
from slicer_modules import scenes


@pytest.fixture
def open_effect(application):
    from host.user import User

    def open_on(node, volume):
        editor = scenes.segment_editor(node, volume)
        return editor, application.open_effect("DeepAction", editor), User(application)

    return open_on


def test_the_effect_adds_the_liver_and_undo_takes_it_back(open_effect, volume, demo, engine_result):
    liver = scenes.on_grid(engine_result.mask, demo)
    tumour = liver & (np.arange(liver.shape[2]) % 40 < 4)
    node = scenes.add_segmentation(volume, Tumour=tumour)
    editor, effect, user = open_effect(node, volume)
    assert not effect.icon().isNull() and "Research use only" in effect.helpText()
    before = scenes.census()
    user.click("Segment liver")
    assert scenes.census() == before
    assert editor.GetCurrentSegmentID() == scenes.segment_id(node, "Liver")
    assert scenes.rows(user)["Liver"]["Volume ml"] == f"{engine_result.volume_ml:.0f}"
    assert np.array_equal(scenes.voxels(node, volume), liver)
    assert np.array_equal(scenes.voxels(node, volume, "Tumour"), tumour)

    editor.Undo()
    assert scenes.names(node) == ["Tumour"] and not scenes.rows(user)
    editor.Redo()
    assert np.array_equal(scenes.voxels(node, volume), liver)


def test_the_effect_fills_a_blank_new_segment_and_undo_brings_edits_back(open_effect, volume):
    node = scenes.add_segmentation(volume)
    editor, _, user = open_effect(node, volume)
    editor.SetCurrentSegmentID(node.GetSegmentation().AddEmptySegment())
    user.click("Segment liver")
    assert scenes.names(node) == ["Liver"]

    scenes.paint(node, "Liver", volume)
    painted = scenes.voxels(node, volume)
    with user.answering("Replace"):
        user.click("Segment liver")
    assert scenes.voxels(node, volume).sum() < painted.sum()
    editor.Undo()
    assert np.array_equal(scenes.voxels(node, volume), painted)
