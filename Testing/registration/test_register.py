from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import deepaction
from deepaction import InputError, NoMatch, Registration, Settings, Volume
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.registration.resampling import ResampledImage
from deepaction.training.registration.altered_sweeps import mirrored, moved


def gaps(a, b):
    return np.linalg.norm(a - b, axis=1)


def test_landmarks_end_near_their_true_places(pair, result):
    assert pair.error_mm(pair.mri_points) > 7
    assert pair.error_mm(result.points) < 1.2
    assert pair.error_mm(transform_points(result.rigid, pair.mri_points)) < 1.5
    assert (gaps(result.points, pair.ultrasound_points) < result.error_bound_mm).all()
    assert result.error_bound_mm.mean() < 5
    assert result.confidence > 1


def test_the_actor_improves_a_poor_placement_in_steps_no_longer_than_beta(pair, result, episode):
    episode.settings = Settings(beta=0.8, q_min=0.02, t_max=25)
    start = episode.place(affine(offset=(2, -2, 1)) @ result.rigid).state
    end = episode.run()
    assert episode.end_reason == "q_min"
    assert pair.error_mm(start.points[:15]) > 2.5
    assert gaps(end.points[:15], result.points).max() < 0.3
    assert {step.action for step in episode.steps[1:]} == {"non_rigid"}
    assert max(step.moved_mm[15:].max() for step in episode.steps) <= 0.801


def test_order_duplicates_and_number_of_landmarks_change_nothing(pair, result):
    chosen = [7, 2, 2, 11]
    again = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points[chosen], device="cpu")
    np.testing.assert_allclose(again.points, result.points[chosen], atol=1e-3)


def test_landmarks_on_the_ultrasound_are_carried_back(pair, result):
    back = deepaction.register(pair.mri, pair.ultrasound, result.points, points_on="ultrasound", device="cpu")
    np.testing.assert_allclose(back.points, pair.mri_points, atol=1e-2)
    np.testing.assert_allclose(back.expected_error_mm, result.expected_error_mm, atol=1e-2)


def test_storage_order_type_and_padding_do_not_matter(pair, result):
    mri = sitk.PermuteAxes(sitk.Flip(pair.mri.to_image(), [True, False, False]), [2, 0, 1])
    sweep = pair.ultrasound.array.astype(np.float32) / 255
    sweep[sweep == 0] = -1
    sweep[0, 0, 0] = np.nan
    again = deepaction.register(mri, Volume(sweep, pair.ultrasound.ijk_to_ras), device="cpu")
    assert again.points.shape == (0, 3)
    assert gaps(again.warp.to_ultrasound(pair.mri_points), result.points).max() < 0.25


def test_a_further_20_mm_and_5_degrees_are_found(pair, result):
    turn = np.radians(5)
    linear = np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])
    sweep, matrix = moved(pair.ultrasound, linear, np.array([12, -12, 10]))
    again = deepaction.register(pair.mri, sweep, pair.mri_points, device="cpu")
    assert gaps(again.points, transform_points(matrix, result.points)).mean() < 0.5


def test_a_landmark_outside_the_sweep_is_extrapolated_and_less_sure(pair, agent):
    inside = agent.match.anchors[gaps(agent.match.anchors, agent.match.anchors.mean(0)).argmin()]
    found = deepaction.register(pair.mri, pair.ultrasound, [inside, inside + np.array([0, 90, 0])], device="cpu")
    assert found.extrapolated.tolist() == [False, True]
    assert found.expected_error_mm[1] > 1.5 * found.expected_error_mm[0]


def test_itk_applies_the_transform_the_right_way_round_to_points(pair, result):
    lps = transform_points(LPS_TO_RAS, result.points)
    in_mri = transform_points(LPS_TO_RAS, [result.transform.TransformPoint(point) for point in lps.tolist()])
    assert gaps(in_mri, pair.mri_points).max() < 0.05


def test_the_warped_mri_shows_a_mark_where_its_landmark_went(pair, result):
    ras = transform_points(pair.mri.ijk_to_ras, np.indices(pair.mri.array.shape)[::-1].transpose(1, 2, 3, 0))
    mark = np.exp(-np.square(ras - pair.mri_points[0]).sum(-1) / 8).astype(np.float32)
    warped = Volume.from_image(replace(result, mri=Volume(mark, pair.mri.ijk_to_ras)).warped_mri())
    np.testing.assert_allclose(warped.ijk_to_ras, pair.mri.ijk_to_ras, atol=1e-6)
    centre = np.average(ras.reshape(-1, 3), axis=0, weights=warped.array.ravel())
    assert np.linalg.norm(centre - result.points[0]) < 0.1


def test_the_correction_does_not_fold_and_fades_into_the_rigid_fit(result):
    assert result.warp.min_jacobian() > 0.7
    far = result.warp.knots.mean(0) + 180 * np.eye(3)
    assert gaps(result.warp.to_ultrasound(far), transform_points(result.rigid, far)).max() < 0.1


def test_a_dragged_landmark_stays_and_the_others_follow(episode):
    before = episode.run().points
    drag = np.array([3.0, 0, -2])
    after = episode.pin(before[4] + drag, 4).state.points
    assert ((after - before)[:15] @ drag / (drag @ drag) > 0.5).all()
    episode.step("non_rigid")
    np.testing.assert_allclose(Registration.from_episode(episode).points[4], before[4] + drag, atol=0.01)
    episode.unpin(0)
    assert gaps(episode.state.points, before).max() < 0.3


def test_a_drag_that_would_fold_the_brain_is_refused(pair, episode):
    points = episode.run().points
    near = gaps(pair.mri_points, pair.mri_points[0]).argsort()[1]
    episode.pin(points[near], 0)
    with pytest.raises(InputError, match="fold"):
        episode.pin(points[0], int(near))
    assert len(episode.state.pins) == 1


def test_images_that_do_not_belong_together_are_refused_by_cause(pair):
    far = moved(pair.ultrasound, np.eye(3), np.array([400, 0, 0]))[0]
    empty = Volume(np.zeros((30, 40, 50), np.uint8), pair.ultrasound.ijk_to_ras)
    noise = np.random.default_rng(0).integers(1, 255, pair.ultrasound.array.shape) * (pair.ultrasound.array > 0)
    for mri, sweep, cause in [
        (pair.mri, far, "do not overlap"),
        (pair.ultrasound, pair.mri, "swapped"),
        (pair.mri, empty, "0 ml of data"),
        (pair.mri, mirrored(pair.ultrasound, 1), "not to be trusted"),
        (pair.mri, Volume(noise, pair.ultrasound.ijk_to_ras), "not to be trusted"),
    ]:
        with pytest.raises(NoMatch, match=cause):
            deepaction.register(mri, sweep, pair.mri_points, device="cpu")


@pytest.mark.parametrize("points", [[1, 2, 3], [[1, 2]], [[0, np.nan, 0]], "points.fcsv", [[0, 0, 5000]]])
def test_bad_landmarks_are_named(pair, points):
    with pytest.raises(InputError, match=r"(?i)landmark"):
        deepaction.register(pair.mri, pair.ultrasound, points)


def test_one_image_given_twice_is_refused(pair):
    with pytest.raises(InputError, match="same image"):
        deepaction.register(pair.ultrasound, pair.ultrasound)


def test_two_images_of_one_kind_are_refused(pair):
    sweep = pair.ultrasound
    smoothed = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(sweep.to_image(), 0.4)) * (sweep.array > 0)
    middle = transform_points(pair.mri.ras_to_ijk, pair.mri_points).mean(0).astype(int)
    part = pair.mri.crop(np.maximum(middle - 25, 0), middle + 25)
    for images in (sweep, Volume(smoothed, sweep.ijk_to_ras)), (pair.mri, part):
        with pytest.raises(NoMatch, match="same kind"):
            deepaction.register(*images, device="cpu")


def test_a_landmark_where_the_mri_has_no_data_is_extrapolated(pair, result):
    inside = pair.mri_points[~result.extrapolated]
    ijk = transform_points(pair.mri.ras_to_ijk, inside).round().astype(int)
    last, first = ijk[:, 0].argmax(), ijk[:, 0].argmin()
    array = pair.mri.array[:, :, : ijk[last, 0] - 1].copy()
    array[tuple(slice(n - 2, n + 3) for n in ijk[first, ::-1])] = 0
    found = deepaction.register(Volume(array, pair.mri.ijk_to_ras), pair.ultrasound, inside, device="cpu")
    assert found.extrapolated[[first, last]].all() and not found.extrapolated.all()


@pytest.mark.parametrize(("background", "stray"), [(10, np.nan), (10, -np.inf), (10, 0), (255, 0)])
def test_a_constant_background_is_no_data_despite_a_stray_voxel(background, stray):
    array = np.full((20, 20, 20), background, np.float32)
    array[5:15, 5:15, 5:15] = np.random.default_rng(0).uniform(20, 200, (10, 10, 10))
    array[0, 0, 0] = stray
    resampled = ResampledImage.of(Volume(array, np.eye(4)), torch.device("cpu"))
    assert resampled.holds(np.array([[2.0, 2, 2], [10, 10, 10]])).tolist() == [False, True]


def test_the_transform_covers_a_whole_head_and_far_landmarks(result):
    middle = result.warp.knots.mean(0)
    far = middle + np.array([[0, 0, 245.0]])
    transform = replace(result, given=far, points=far).transform
    points = np.concatenate([middle + 215 * np.eye(3), middle - 215 * np.eye(3), far])
    moved_lps = [transform.TransformPoint(point) for point in transform_points(LPS_TO_RAS, points).tolist()]
    assert gaps(transform_points(LPS_TO_RAS, moved_lps), result.warp.to_mri(points)).max() < 0.05


def test_a_float16_mri_is_warped(pair, result):
    half = Volume(pair.mri.array.astype(np.float16), pair.mri.ijk_to_ras)
    assert replace(result, mri=half).warped_mri().GetPixelID() == sitk.sitkFloat32
