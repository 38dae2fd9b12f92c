"""Volume node in, segmentation node out."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from scipy.spatial.transform import Rotation
from slicer_modules import scenes

import deepaction
from deepaction.geometry.transform import affine


def test_the_segment_is_the_engines_mask_named_coloured_and_coded(logic, volume, demo, engine_result):
    node = logic.segment(volume)
    segment = node.GetSegmentation().GetNthSegment(0)
    assert np.array_equal(scenes.voxels(node, volume), scenes.on_grid(engine_result.mask, demo))
    assert np.array_equal(slicer.util.arrayFromVolume(volume), demo.array)
    assert scenes.names(node) == ["Liver"]
    assert np.allclose(np.multiply(segment.GetColor(), 255), (221, 130, 101))
    assert segment.GetTerminology().split("~")[1:4] == [
        "SCT^123037004^Anatomical Structure",
        "SCT^10200004^Liver",
        "^^",
    ]
    assert node.GetSegmentation().GetSourceRepresentationName() == "Binary labelmap"

    measured = logic.result.measure(logic.scan)
    assert measured.volume_ml == pytest.approx(scenes.statistics_ml(node)) == engine_result.volume_ml
    assert measured.mean_intensity == pytest.approx(engine_result.mean_intensity)
    assert not measured.edited


def test_the_result_is_filed_under_the_scans_study(logic, volume):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient"), "Study")
    hierarchy.CreateItem(study, volume)
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(logic.segment(volume))) == study


def test_a_cut_liver_says_partial_in_its_name_once(logic, demo, engine_result):
    middle = int(np.mean(np.nonzero(scenes.on_grid(engine_result.mask, demo))[0]))
    volume = scenes.add_volume(demo.crop(np.zeros(3, int), [*demo.size[:2], middle + 6]))
    logic.segment(volume)
    logic.result.segment.SetName(logic.result.segment.GetName().replace("Liver", "Donor"))
    logic.segment()
    name = logic.result.segment.GetName()
    assert name.startswith("Donor (partial") and name.count("partial") == 1


@pytest.mark.parametrize("make_transform", [scenes.turn_and_stretch, scenes.bend])
def test_a_transformed_volume_gets_its_segment_in_the_right_place(logic, volume, demo, engine_result, make_transform):
    volume.SetAndObserveTransformNodeID(make_transform().GetID())
    truth = scenes.on_grid(engine_result.mask, demo)
    own = logic.segment(volume)
    assert own.GetParentTransformNode() is volume.GetParentTransformNode()
    assert np.array_equal(scenes.voxels(own, volume), truth)
    in_the_world = logic.result.measure(logic.scan)

    # A segmentation that is not under the transform, on a coarser grid that is too small for the liver.
    other = scenes.add_volume(deepaction.Volume(np.ones((9, 8, 7), np.uint8), np.diag([3.0, 3, 3, 1])), "Other")
    foreign = scenes.add_segmentation(other, Mine=np.ones((9, 8, 7)))
    logic.segment(volume, foreign)
    mask, measured = logic.result.mask, logic.result.measure(logic.scan)
    centre = mask.ijk_to_ras @ [*np.argwhere(mask.array).mean(axis=0)[::-1], 1]
    sample = np.argwhere(truth)[::97, ::-1] @ demo.ijk_to_ras[:3, :3].T + demo.ijk_to_ras[:3, 3]
    to_world = volume.GetParentTransformNode().GetTransformToParent()
    here, *beside = (np.array([*map(to_world.TransformPoint, sample + step)]) for step in (0, *np.eye(3)))
    stretch = np.linalg.det(np.stack(beside, axis=1) - here[:, None])
    assert np.linalg.norm(centre[:3] - np.average(here, axis=0, weights=stretch)) < 2
    assert in_the_world.volume_ml == pytest.approx(scenes.statistics_ml(foreign), rel=0.01)
    assert measured.mean_intensity == pytest.approx(in_the_world.mean_intensity, abs=3)


def test_the_users_other_segments_keep_every_voxel(logic, volume, demo, engine_result):
    liver = scenes.on_grid(engine_result.mask, demo)
    tumour, far = np.zeros((2, *liver.shape), bool)
    tumour[tuple(slice(at - 3, at + 3) for at in np.argwhere(liver).mean(axis=0).astype(int))] = far[:3, :4, :5] = True
    node = scenes.add_segmentation(volume, Tumour=tumour, Far=far)
    for _ in range(2):
        assert logic.segment(volume, node) is node
        assert scenes.names(node) == ["Tumour", "Far", "Liver"]
        for name, mask in {"Tumour": tumour, "Far": far, "Liver": liver}.items():
            assert np.array_equal(scenes.voxels(node, volume, name), mask)
            assert node.GetClosedSurfaceInternalRepresentation(scenes.segment_id(node, name)).GetNumberOfPoints()
        node.GetSegmentation().CollapseBinaryLabelmaps(False)  # as saving does


def test_a_correction_leaves_a_segment_that_shares_the_livers_layer(logic, volume, demo, engine_result):
    far = np.zeros(demo.array.shape, bool)
    far[:3, :4, :5] = True
    node = logic.segment(volume, scenes.add_segmentation(volume, Far=far))
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    assert node.GetSegmentation().GetNumberOfLayers() == 1
    logic.correct(scenes.beside_the_surface(engine_result.mesh))
    assert scenes.names(node) == ["Far", "Liver"]
    assert np.array_equal(scenes.voxels(node, volume, "Far"), far)
    assert scenes.statistics_ml(node, "Far") == pytest.approx(far.sum() * demo.voxel_ml)


def test_without_a_panel_to_ask_painted_edits_are_kept(logic, volume):
    node = logic.segment(volume)
    scenes.paint(node, "Liver", volume)
    painted = scenes.voxels(node, volume)
    logic.segment()
    assert scenes.names(node) == ["Liver", "Liver 2"]
    assert np.array_equal(scenes.voxels(node, volume), painted)


def test_a_segmentation_of_surfaces_is_refused_and_left_alone(logic, volume, engine_result):
    node = scenes.add_segmentation(volume)
    node.SetSourceRepresentationToClosedSurface()
    node.AddSegmentFromClosedSurfaceRepresentation(engine_result.mesh.to_polydata(), "Implant")
    with pytest.raises(deepaction.InputError, match="closed surface"):
        logic.segment(volume, node)
    assert scenes.names(node) == ["Implant"]


def test_a_segmentation_of_tiny_voxels_is_refused(logic, volume):
    fine = scenes.add_volume(deepaction.Volume(np.ones((4, 5, 6), np.uint8), np.diag([0.02, 0.02, 0.02, 1])), "Micro")
    node = scenes.add_segmentation(fine)
    with pytest.raises(deepaction.InputError, match="too small"):
        logic.segment(volume, node)
    assert scenes.names(node) == []


def test_an_oblique_scan_with_odd_spacing_gets_the_engines_voxels(logic, demo):
    tilt = affine(Rotation.from_rotvec((0.07, -0.03, 0.11)).as_matrix() * 0.98765432, (-171.234567, 3.3, -1234.56789))
    scan = deepaction.Volume(demo.array, tilt @ demo.ijk_to_ras)
    volume = scenes.add_volume(scan)
    expected = deepaction.segment(scan, ["liver"]).organs["liver"]
    assert scenes.dice(scenes.voxels(logic.segment(volume), volume), scenes.on_grid(expected.mask, scan)) > 0.9995
    assert logic.result.measure(logic.scan).mean_intensity == pytest.approx(expected.mean_intensity, abs=0.1)


def test_a_scan_without_a_liver_adds_no_node(logic, demo):
    volume = scenes.add_volume(deepaction.Volume(np.full((40, 50, 60), -1000, np.int16), demo.ijk_to_ras))
    before = scenes.census()
    with pytest.raises(deepaction.OrganNotFound, match="does not look like a CT or MRI"):
        logic.segment(volume)
    assert scenes.census() == before


@pytest.mark.parametrize(
    ("kind", "message"),
    [(None, "Choose a volume"), ("vtkMRMLLabelMapVolumeNode", "grey-value"), ("vtkMRMLScalarVolumeNode", "no grey")],
)
def test_what_is_not_a_scan_is_refused_by_name(logic, kind, message):
    with pytest.raises(deepaction.InputError, match=message):
        logic.segment(kind and slicer.mrmlScene.AddNewNodeByClass(kind))


@pytest.mark.parametrize(("modality", "name"), [("PT", "PET"), ("NM", "SPECT"), ("US", "ultrasound")])
def test_a_dicom_series_of_another_modality_is_refused(logic, volume, modality, name):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    hierarchy.SetItemAttribute(hierarchy.CreateItem(hierarchy.GetSceneItemID(), volume), "DICOM.Modality", modality)
    with pytest.raises(deepaction.InputError, match=name):
        logic.segment(volume)


def test_a_correction_is_met_and_removing_it_undoes_it(logic, volume, engine_result):
    node = logic.segment(volume)
    before = scenes.voxels(node, volume)
    right, top = (scenes.beside_the_surface(engine_result.mesh, way) for way in ((1, 0, 0), (0, 0, 1)))
    for point in right, top:
        logic.correct(point)
    assert max(scenes.gap_mm(logic, right), scenes.gap_mm(logic, top)) < 1
    assert scenes.voxels(node, volume).sum() > before.sum()

    logic.move_clicks({0: None})
    assert scenes.gap_mm(logic, top) < 1 < scenes.gap_mm(logic, right)
    logic.undo_all()
    assert np.array_equal(scenes.voxels(node, volume), before)


def test_corrections_outlast_a_second_run_and_a_visit_to_another_volume(logic, volume, demo, engine_result):
    node, point = logic.segment(volume), scenes.beside_the_surface(engine_result.mesh)
    logic.correct(point)
    corrected = scenes.voxels(node, volume)
    logic.volume = scenes.add_volume(demo, "Another")
    assert logic.output is None and not logic.corrections
    assert logic.segment(volume) is node
    assert scenes.gap_mm(logic, point) < 1
    assert scenes.dice(scenes.voxels(node, volume), corrected) > 0.9999


@pytest.mark.parametrize(
    ("points", "message"), [([(5000, 0, 0)], "outside the scan"), ([(0, np.nan, 0)], "finite"), ([1, 2], "three")]
)
def test_unusable_points_are_refused_before_anything_changes(logic, volume, points, message):
    logic.volume = volume
    for prompt in logic.include, logic.exclude, lambda points: logic.correct(points[0]):
        with pytest.raises(deepaction.InputError, match=message):
            prompt(points)
    assert logic.output is None


def test_an_episode_ends_when_its_volume_changes(logic, volume):
    logic.volume = volume
    logic.place()
    volume.SetOrigin(0, 0, 0)
    with pytest.raises(deepaction.InputError, match="has changed"):
        logic.step()
    assert not logic.history


def test_steps_of_a_model_with_another_mesh_are_refused(logic, volume):
    logic.volume = volume
    logic.place()
    step = logic.history.steps[0]
    logic.history.write([replace(step, state=replace(step.state, level=7))])
    logic.runner.release()
    with pytest.raises(deepaction.InputError, match="another model"):
        logic.step()


def test_settings_out_of_range_are_refused(logic):
    with pytest.raises(deepaction.InputError, match="beta"):
        logic.change_settings(beta=0)
    assert logic.settings.changed == {}


def test_the_self_test_passes(application):
    application.modules["DeepActionSeg"].DeepActionSegTest().runTest()
    assert slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
