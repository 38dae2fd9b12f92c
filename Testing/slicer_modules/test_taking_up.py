"""Segments from elsewhere are corrected in place."""

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.geometry.transform import affine, transform_points


@pytest.fixture(scope="module")
def liver(demo, engine_result):
    return scenes.on_grid(engine_result.mask, demo)


def own_voxels(node, segment_id):
    """The RAS centres of a segment's voxels on its own grid, as a set."""
    image = slicer.vtkOrientedImageData()
    node.GetBinaryLabelmapRepresentation(segment_id, image)
    matrix = slicer.util.vtkMatrixFromArray(np.eye(4))
    image.GetImageToWorldMatrix(matrix)
    array = np.asarray(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    indices = np.argwhere(array)[:, ::-1] + image.GetExtent()[::2]
    return set(map(tuple, transform_points(slicer.util.arrayFromVTKMatrix(matrix), indices).round(2).tolist()))


def test_a_painted_or_an_empty_segment_is_chosen_and_corrected(user, module, volume, demo, liver, engine_result):
    centre, logic = engine_result.mesh.centroid, module.logic
    node = scenes.add_segmentation(volume, Liver=liver)
    node.GetSegmentation().AddEmptySegment("Tumour", "Tumour")
    user.choose("Output", "Mine")
    user.choose("Organ", "Tumour")
    for name in "Correct", "Include":
        user.click(name)
    user.click_at(centre)
    tumour = scenes.voxels(node, volume, "Tumour")
    assert scenes.at(tumour, demo, logic.corrections[0].points).all() and list(scenes.rows(user)) == ["Liver", "Tumour"]
    assert np.array_equal(scenes.voxels(node, volume), liver), "only organs take voxels from each other"

    user.click_row("Organs", 0)
    user.click("Exclude")
    user.click_at(edge := scenes.beside_the_surface(engine_result.mesh, mm=-4))
    assert scenes.names(node) == ["Liver", "Tumour"] and not scenes.at(scenes.voxels(node, volume), demo, edge)
    assert np.array_equal(scenes.voxels(node, volume, "Tumour"), tumour)
    user.click("Undo")
    assert np.array_equal(scenes.voxels(node, volume), liver)
    with user.answering("Keep both") as asked:
        user.click("Segment liver")
    assert asked == ["“Liver” already holds the liver."]
    assert scenes.names(node) == ["Liver", "Tumour", "Liver 2"], "a corrected segment is still the user's"
    assert np.array_equal(scenes.voxels(node, volume), liver)


def test_a_new_result_leaves_out_the_voxels_of_an_organ_from_elsewhere(logic, volume, liver):
    spleen = liver & (np.arange(len(liver)) >= np.argwhere(liver)[:, 0].max() - 5)[:, None, None]
    node = logic.segment(volume, scenes.add_segmentation(volume, Spleen=spleen))
    assert np.array_equal(scenes.voxels(node, volume, "Spleen"), spleen)
    assert np.array_equal(scenes.voxels(node, volume), liver & ~spleen)


def test_undo_restores_an_overlap_that_was_there_before(logic, volume, demo, liver, engine_result):
    node = scenes.add_segmentation(volume, Liver=liver)
    spleen = slicer.vtkSegment()
    spleen.DeepCopy(node.GetSegmentation().GetSegment("Liver"))
    spleen.SetName("Spleen")
    node.GetSegmentation().AddSegment(spleen, "Spleen")
    logic.take_up(volume, node)
    logic.exclude([point := scenes.beside_the_surface(engine_result.mesh, mm=-4)], "liver")
    assert [scenes.at(scenes.voxels(node, volume, name), demo, point) for name in ("Liver", "Spleen")] == [False, True]
    logic.undo()
    assert np.array_equal(scenes.voxels(node, volume), liver)


@pytest.mark.parametrize(
    ("voxel_mm", "make_transform"), [(1.1, None), (4.5, None), (2.4, scenes.turn_and_stretch), (2.4, scenes.bend)]
)
def test_on_another_grid_only_the_surroundings_change(
    logic, volume, demo, engine_result, tmp_path, voxel_mm, make_transform
):
    parent = make_transform and make_transform()
    from_scan = parent.GetTransformFromParent().TransformPoint if parent else np.array
    tip = scenes.beside_the_surface(engine_result.mesh, mm=0)
    size = np.ceil(np.array((100, 84, 76)) / voxel_mm).astype(int)
    grid = deepaction.Volume(
        np.zeros(size[::-1], np.uint8), affine(voxel_mm * np.eye(3), from_scan(tip) - size * voxel_mm / 2)
    )
    centres = transform_points(grid.ijk_to_ras, np.moveaxis(np.indices(size[::-1])[::-1], 0, -1))
    ball = np.linalg.norm(centres - from_scan(tip - (18, 0, 0)), axis=-1) < 16
    ball[0, 0, 0] = ball[-1, -1, -1] = True  # lone voxels, which resampling there and back would lose or enlarge
    node = scenes.add_segmentation(scenes.add_volume(grid, "Other"), Ball=ball)
    node.SetAndObserveTransformNodeID(parent and parent.GetID())
    before = own_voxels(node, "Ball")

    logic.take_up(volume, node)
    outside, inside = np.add(tip, (3, 0, 0)), tip - (18, 0, 12)
    logic.include([outside])
    logic.exclude([inside])
    scenes.save_and_reopen(tmp_path)
    after = own_voxels(logic.output, "Ball")
    nearest = [
        tuple(centres[tuple(np.rint(transform_points(grid.ras_to_ijk, from_scan(point))).astype(int)[::-1])].round(2))
        for point in (outside, inside)
    ]
    assert [centre in after for centre in nearest] == [True, False] != [centre in before for centre in nearest]
    assert {tuple(centres[0, 0, 0].round(2)), tuple(centres[-1, -1, -1].round(2))} <= after
    logic.undo_all()
    assert own_voxels(logic.output, "Ball") == before


@pytest.mark.parametrize(
    ("name", "organ"),
    [("kidney_right", "right_kidney"), ("LIVER (check this)", "liver"), ("Liver tumour", None), ("Kidney", None)],
)
def test_an_organ_is_known_by_its_name(application, name, organ):
    from DeepActionSegLib.organ_segment import OrganSegment

    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    assert OrganSegment(node, node.GetSegmentation().AddEmptySegment("", name)).organ == organ


def test_a_correction_is_not_undone_in_the_wrong_place(logic, volume, liver, engine_result):
    node = scenes.add_segmentation(volume, Liver=liver)
    logic.take_up(volume, node)
    logic.include([scenes.beside_the_surface(engine_result.mesh)], "liver")
    node.SetAndObserveTransformNodeID(scenes.turn_and_stretch().GetID())
    node.HardenTransform()
    with pytest.raises(deepaction.InputError, match="moved or resampled since"):
        logic.undo()
