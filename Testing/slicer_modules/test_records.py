"""A segment's tags are short. What DeepAction knows of it is kept in the segmentation node."""

import base64
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

RELEASED = [Path(__file__).with_name(name) for name in ("format_1.mrb", "format_1_stepping.mrb")]


def assert_short_tags(segment):
    (text,) = scenes.tags(segment).values()
    assert len(text) <= 20 and text.isdigit(), "letters would match a filter such as T1"


def floats(text, columns):
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, columns)


def assert_holds(result, tags):
    """All that these tags of format 1 held."""
    assert json.loads(tags["DeepAction"]).items() <= result.record.items()
    assert result.record["mesh"] == tags["DeepActionMesh"] and len(result.corrections) == 1
    assert (result.surface is not None) == ("DeepActionSurface" in tags)
    if result.surface:
        mesh, errors = result.surface
        assert np.array_equal(np.column_stack([mesh.vertices, errors]), floats(tags["DeepActionSurface"], 4))


def released_tags(path):
    node = scenes.open_without_the_extension(path).GetFirstNodeByClass("vtkMRMLSegmentationNode")
    return scenes.tags(node.GetSegmentation().GetNthSegment(0))


def test_the_saved_segmentation_has_short_tags_only(logic, volume, engine_result, tmp_path):
    node = logic.segment(volume)
    logic.correct(scenes.beside_the_surface(engine_result.mesh))
    assert_short_tags(logic.result.segment)
    storage = slicer.vtkMRMLSegmentationStorageNode()
    storage.SetFileName(str(tmp_path / "liver.seg.nrrd"))
    assert storage.WriteData(node)
    (line,) = (each for each in (tmp_path / "liver.seg.nrrd").read_bytes().splitlines() if b"_Tags:=" in each)
    assert len(line) < 400


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_scene_of_format_1_gets_short_tags_and_keeps_its_result(logic, path, tmp_path):
    tags = released_tags(path)
    assert slicer.mrmlScene.ReadFromMRB(str(path))
    assert_short_tags(logic.result.segment)
    steps, voxels = len(logic.history), scenes.voxels(logic.output, logic.volume)
    scenes.save_and_reopen(tmp_path)
    assert_holds(logic.result, tags)
    assert len(logic.history) == steps > 1 and np.array_equal(scenes.voxels(logic.output, logic.volume), voxels)
    assert not logic.result.measure(logic.scan).edited

    logic.discard_episode()
    logic.undo()
    assert not logic.corrections and not np.array_equal(scenes.voxels(logic.output, logic.volume), voxels)
    assert np.array_equal(logic.result.start.points, floats(tags["DeepActionMesh"], 3))
    logic.redo()
    assert len(logic.corrections) == 1 and np.array_equal(scenes.voxels(logic.output, logic.volume), voxels)


def test_a_segmentation_file_of_format_1_is_taken_up_too(logic, tmp_path):
    tags = released_tags(RELEASED[1])
    with zipfile.ZipFile(RELEASED[1]) as bundle:
        bundle.extractall(tmp_path)
    (scan,), (labels,) = tmp_path.rglob("CT.nrrd"), tmp_path.rglob("*.seg.nrrd")
    logic.volume = slicer.modules.volumes.logic().AddArchetypeVolume(str(scan), "CT")
    logic.output = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(labels))
    logic.sync_with_scene()
    assert_short_tags(logic.result.segment)
    assert_holds(logic.result, tags)


def test_undo_in_the_segment_editor_brings_back_the_mesh_with_the_voxels(logic, volume, engine_result, tmp_path):
    editor = scenes.segment_editor(logic.segment(volume), volume)
    editor.SaveStateForUndo()
    logic.correct(scenes.beside_the_surface(engine_result.mesh))
    editor.Undo()
    scenes.save_and_reopen(tmp_path)
    assert len(logic.result.corrections) == 0 and not logic.result.measure(logic.scan).edited
    assert np.array_equal(logic.result.surface[0].vertices, engine_result.mesh.vertices)


def test_a_segment_that_is_moved_to_another_segmentation_keeps_its_corrections(logic, volume, engine_result):
    first, second = logic.segment(volume), scenes.add_segmentation(volume)
    logic.correct(scenes.beside_the_surface(engine_result.mesh))
    second.GetSegmentation().CopySegmentFromSegmentation(first.GetSegmentation(), logic.result.segment_id, True)
    logic.output = second
    logic.sync_with_scene()
    slicer.mrmlScene.RemoveNode(first)
    assert len(logic.result.corrections) == 1


def test_a_segment_whose_record_is_missing_is_the_users(logic, volume):
    """As when a segmentation file is loaded without its scene."""
    node = logic.segment(volume)
    for name in node.GetAttributeNames():
        node.RemoveAttribute(name)
    logic.segment()
    assert scenes.names(node) == ["Liver", "Liver 2"]


def test_replaced_records_do_not_pile_up(logic, volume):
    node, counts = logic.segment(volume), []
    for number in range(30):
        logic.result.update_record(flags=[str(number)])
        counts.append(len(node.GetAttributeNames()))
    assert counts[-1] == counts[15] and logic.result.flags == ("29",)
