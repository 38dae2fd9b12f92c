"""The detector: where it starts each organ, patients who are not adults lying flat, and its second opinion."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from geometry.shapes import bean, ellipsoid
from scipy import ndimage
from scipy.spatial.transform import Rotation

import deepaction
from deepaction import InputError, OrganNotFound, Volume
from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.files.dataset import organ_mask
from deepaction.files.model_file import read_model
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine, transform_points
from deepaction.organs import ORGANS
from deepaction.segmentation.demo_scan import demo_labels, demo_scan
from deepaction.segmentation.detector import Detector, DetectorSpec
from deepaction.segmentation.model import load_model
from deepaction.segmentation.pose import Pose
from deepaction.segmentation.uncertainty import disagreement

FOUR = ["liver", "spleen", "right_kidney", "left_kidney"]
FORMAT_1 = Path(__file__).parents[1] / "format_1_bean.npz"  # trained by version 0.1.0 on `bean(0)` to `bean(2)`


@pytest.fixture(scope="module")
def labels():
    return demo_labels()


def roll(degrees):
    return Rotation.from_euler("z", degrees, degrees=True).as_matrix()


def mask_of(labels, organ, matrix=None):
    mask = organ_mask(labels, (ORGANS[organ].label,))
    return mask if matrix is None else mask.transformed(matrix)


def slices(volume, start, stop):
    return volume.crop(np.array([0, 0, start]), np.array([*volume.size[:2], stop]))


@pytest.mark.parametrize("organ", FOUR)
def test_the_template_starts_at_the_organs_place_and_size(demo, labels, organ):
    start, truth = deepaction.segmentation_episode(demo[0], organ).place().mesh, mask_of(labels, organ)
    centre = transform_points(truth.ijk_to_ras, ndimage.center_of_mass(truth.array)[::-1])
    assert np.linalg.norm(start.centroid - centre) < 12
    assert start.volume_ml == pytest.approx(truth.array.sum() * truth.voxel_ml, rel=0.35)


@pytest.mark.parametrize(("degrees", "scale"), [(45, 1), (-90, 1), (0, 0.55), (80, 0.6)])
def test_a_child_or_a_patient_on_their_side_is_segmented_like_an_adult_lying_flat(demo, labels, degrees, scale):
    matrix = affine(scale * roll(degrees))
    result = deepaction.segment(demo[0].transformed(matrix), FOUR)
    for organ in FOUR:
        assert dice(result.organs[organ].mask, mask_of(labels, organ, matrix)) > (95 if organ == "liver" else 80)
    assert result.organs["liver"].flags == () and result.notices == ()


def test_an_mri_of_coarse_voxels_is_not_taken_for_pet(demo):
    mri = demo_scan(modality="MR")[0]
    coarse = Volume(mri.array[:, ::2, ::2].repeat(2, 0)[::3], mri.ijk_to_ras @ affine(np.diag([2, 2, 1.5])))
    true_ml = demo[1].array.sum() * demo[1].voxel_ml
    assert deepaction.segment(coarse).organs["liver"].volume_ml == pytest.approx(true_ml, rel=0.06)


def test_a_slab_has_cut_organs_and_a_whole_scan_has_none(demo, labels):
    whole, slab = (deepaction.segmentation_episode(x).agent.detected for x in (demo[0], slices(demo[0], 76, 92)))
    assert max(whole.detection_of(organ).cut for organ in FOUR) < 0.5 < slab.detection_of("liver").cut
    assert whole.detection_of("right_lung").cut > 0.5  # the scan holds only its base
    result = deepaction.segment(slab.scan, ["liver", "spleen"])
    for organ in "liver", "spleen":
        assert dice(result.organs[organ].mask, slices(mask_of(labels, organ), 76, 92)) > 80
        assert "partial" in result.organs[organ].flags


def test_too_few_slices_are_named_as_the_cause(demo):
    with pytest.raises(OrganNotFound, match=r"No liver found.*too few slices: 3, which span only 8 mm"):
        deepaction.segment(slices(demo[0], 84, 87))


def test_a_head_of_true_millimetre_voxels_has_no_liver():
    z, y, x = np.ogrid[-110:110, -120:120, -100:100]
    radius = np.sqrt((x / 75) ** 2 + (y / 95) ** 2 + (z / 90) ** 2)
    head = np.interp(radius, (0, 0.2, 0.25, 0.85, 0.88, 0.95, 0.97, 1, 1.02), (5, 5, 30, 38, 900, 900, 30, -60, -1000))
    head = (head + np.random.default_rng(0).normal(0, 6, head.shape)).astype(np.int16)
    with pytest.raises(OrganNotFound, match="No liver found"):
        deepaction.segment(Volume(head, np.eye(4)))


@pytest.mark.parametrize(
    ("signs", "sides", "kidney_below_the_liver"),
    [
        ((-1, -1, 1), "left and right, and front and back", "right_kidney"),
        ((-1, 1, 1), "left and right", "left_kidney"),
        ((1, 1, -1), "head and feet", "left_kidney"),
    ],
)
def test_a_turned_or_mirrored_scan_is_segmented_as_it_lies_if_the_user_insists(
    demo, labels, signs, sides, kidney_below_the_liver
):
    matrix = affine(np.diag(signs))
    scan = replace(demo[0].transformed(matrix), modality="CT")
    with pytest.raises(InputError, match=f"swap {sides}:"):
        deepaction.segment(scan)
    result = deepaction.segment(scan, FOUR, modality="CT")
    assert f"swap {sides}. The anatomy was segmented as it lies" in result.notices[0]
    for ours, usual in ("liver", "liver"), ("spleen", "spleen"), (kidney_below_the_liver, "right_kidney"):
        assert dice(result.organs[ours].mask, mask_of(labels, usual, matrix)) > 80
        assert result.organs[ours].mesh.volume_ml > 0 and "check this" in result.organs[ours].flags


def test_a_template_placed_by_hand_on_a_mirrored_scan_is_mirrored_too_and_takes_corrections(demo):
    mirror = affine(np.diag([-1, 1, 1]))
    episode = deepaction.segmentation_episode(demo[0].transformed(mirror))
    episode.place((-49, 19, 44))
    episode.run()
    point = episode.state.points[7] + 3
    episode.pin(point)
    result = deepaction.Segmentation.from_episodes([episode])
    assert dice(result.organs["liver"].mask, demo[1].transformed(mirror)) > 95
    assert np.linalg.norm(result.organs["liver"].mesh.vertices - point, axis=1).min() < 1e-3
    assert "as it lies" in result.notices[0]


def test_a_ct_stated_to_be_an_mri_gets_a_notice(demo):
    assert "looks like a CT" in deepaction.segment(demo[0], modality="MR").notices[0]


@pytest.mark.parametrize(("organ", "place"), [("spleen", (49, 19, 44)), ("right_kidney", (-68, -46, -44))])
def test_a_template_placed_on_another_organ_is_flagged(demo, organ, place):
    episode = deepaction.segmentation_episode(demo[0], organ)
    episode.place(place)
    episode.run()
    assert "check this" in deepaction.Segmentation.from_episodes([episode]).organs[organ].flags


def test_where_the_detector_sees_more_organ_the_result_is_flagged_and_least_certain(demo):
    episode = deepaction.segmentation_episode(demo[0])
    episode.run()
    assert deepaction.Segmentation.from_episodes([episode]).organs["liver"].flags == ()

    mask, lowest = episode.agent.detected.detection_of("liver").mask, episode.state.points[:, 2].argmin()
    spot = episode.state.points[lowest]
    places = transform_points(mask.ijk_to_ras, np.indices(mask.array.shape)[::-1].transpose(1, 2, 3, 0))
    mask.array[np.linalg.norm(places - spot, axis=-1) < 42] = 1
    liver = deepaction.Segmentation.from_episodes([episode]).organs["liver"]
    assert liver.flags == ("check this",)
    assert np.linalg.norm(liver.least_certain - spot) < 42


def test_disagreement_is_the_thickness_of_the_layer_in_dispute():
    grid = Volume(np.zeros((30, 34, 38), np.float32), affine(4 * np.eye(3), (-74, -66, -58)))
    places = transform_points(grid.ijk_to_ras, np.indices(grid.array.shape)[::-1].transpose(1, 2, 3, 0))
    ball = replace(grid, array=np.clip((50 - np.linalg.norm(places, axis=-1)) / 4 + 0.5, 0, 1))
    same, smaller = (disagreement(ellipsoid((radius,) * 3, (0, 0, 0)), ball) for radius in (50, 38))
    assert same.dice_loss < 0.5 and same.at_vertices_mm.max() < 0.5 and not same.is_serious
    assert smaller.dice_loss == pytest.approx(100 * (50**3 - 38**3) / (50**3 + 38**3), rel=0.15)
    assert np.median(smaller.at_vertices_mm) == pytest.approx(14, abs=3) and smaller.is_serious


def test_a_usual_pose_is_left_alone_and_an_unusual_one_is_kept():
    assert Pose(roll(8), 1.1).rounded().is_identity
    assert Pose(roll(45), 0.55).rounded().linear == pytest.approx(0.55 * roll(45))
    assert Pose(roll(175)).rounded().swapped_axes == ["left and right", "front and back"]
    assert Pose(roll(100)).swapped_axes == []


def test_a_pose_of_either_handedness_reverses_the_least_certain_axis():
    assert Pose.nearest(np.diag([0.9, 0.9, -0.1]), 1).is_identity
    assert Pose.nearest(np.diag([0.9, 0.2, 0.8]), 1, mirrored=True).swapped_axes == ["front and back"]


def test_renumbering_by_mirror_images_turns_a_mirrored_mesh_outside_out():
    sphere = icosphere(3)
    mirrored = sphere.vertices * (-30, 20, 10)
    assert Mesh(mirrored[sphere.mirror_images], sphere.faces).volume_ml == pytest.approx(
        -Mesh(mirrored, sphere.faces).volume_ml
    )
    assert np.array_equal(sphere.mirror_images[:162], icosphere(2).mirror_images)


@pytest.mark.parametrize("degrees", [0, 30])
def test_a_block_is_resampled_as_it_is_sampled(degrees):
    roi = Roi(torch.randn(5, 7, 9), affine(np.diag([-3, -2, 5]), (10, 5, -8)))
    grid, size = affine(4 * roll(degrees), (-19.3, -11.1, -13.2)), np.array([10, 6, 8])
    expected = roi.sample(Roi(torch.empty(*size[::-1]), grid).positions())
    assert 0.2 < expected.isnan().float().mean() < 0.9
    assert roi.resampled(grid, size).numpy() == pytest.approx(expected.numpy(), abs=1e-4, nan_ok=True)


def test_the_maps_fit_an_input_of_any_multiple_of_four():
    output = Detector(DetectorSpec(width=8), 3).initialise()(torch.randn(2, 12, 20, 36, 2))
    assert output.organs.shape == (2, 6, 10, 18, 3)
    assert output.to_centre.shape == (2, 3, 5, 9, 3) and output.axes.shape == (2, 2, 3, 5, 3, 3)


def test_a_model_of_format_1_finds_its_own_organ_and_keeps_its_label_value():
    assert read_model(FORMAT_1, "segment")[0]["format_version"] == 1
    scan, mask = bean(99)
    result = deepaction.segment(scan, model=FORMAT_1)
    assert dice(result.organs["bean"].mask, mask) > 97
    assert np.unique(Volume.from_image(result.labelmap).array).tolist() == [0, 5]
    assert dice(rasterise(result.organs["bean"].steps[0].mesh, scan), mask) < 95


def test_a_model_of_format_1_has_the_shipped_detector_find_the_organs_that_it_knows(demo, tmp_path):
    old, shipped = load_model(FORMAT_1, CPU), load_model("ct_liver", CPU)
    model = type(old)(replace(shipped.spec, located=("liver",), detector=None, locator=old.spec.locator))
    weights = {name: x for name, x in shipped.arrays().items() if not name.startswith("detector.")}
    model.load(weights | {name: x for name, x in old.arrays().items() if name.startswith("locator.")}, CPU)
    model.save(tmp_path / "liver.npz")
    ours, usual = (deepaction.segment(demo[0], model=name).organs["liver"] for name in (tmp_path / "liver.npz", None))
    assert np.array_equal(ours.mesh.vertices, usual.mesh.vertices)
