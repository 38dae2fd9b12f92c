from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import deepaction
from deepaction import InputError, NoMatch, Volume
from deepaction.files.resect import find_pairs
from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.grids import block_offsets
from deepaction.registration.resampling import ResampledImage
from deepaction.training.registration.altered_sweeps import mirrored, moved


def test_a_swapped_real_pair_is_named_as_such(real_data):
    files = find_pairs(real_data / "brain" / "pairs")[-1]
    with pytest.raises(deepaction.NoMatch, match="are swapped"):
        deepaction.register(mri=files.ultrasound, ultrasound=files.mri, device="cpu")


def test_two_mris_are_both_used_in_either_order(pair, registration, flair, two_mri_registration):
    both = two_mri_registration
    turned = deepaction.register((flair, pair.mri), pair.ultrasound, pair.mri_points, device="cpu")
    np.testing.assert_allclose(both.points, turned.points, atol=0.01)
    assert np.abs(both.points - registration.points).max() > 0.02 and pair.error_mm(both.points) < 1.2
    second, first = (Volume.from_image(image).array.astype(int) for image in (both.warped_mri(1), turned.warped_mri()))
    assert np.abs(second - first).max() <= 1
    with pytest.raises(InputError, match="no MRI of index 2"):
        both.warped_mri(2)


def test_an_mri_that_does_not_belong_with_the_others_is_refused(pair, flair):
    def shifted(mm):
        return Volume(flair.array, affine(offset=(0, mm, 0)) @ flair.ijk_to_ras)

    for second, cause in [
        (shifted(10), "disagree"),
        (mirrored(flair, 2), "disagree"),
        (shifted(400), "MRI 2: .*overlap"),
    ]:
        with pytest.raises(NoMatch, match=cause):
            deepaction.register([pair.mri, second], pair.ultrasound, device="cpu")
    with pytest.raises(InputError, match="at least one"):
        deepaction.register([], pair.ultrasound)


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


def test_two_images_of_one_kind_are_refused(pair):
    sweep = pair.ultrasound
    smoothed = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(sweep.to_image(), 0.4)) * (sweep.array > 0)
    middle = transform_points(pair.mri.ras_to_ijk, pair.mri_points).mean(0).astype(int)
    part = pair.mri.crop(np.maximum(middle - 25, 0), middle + 25)
    for images in (sweep, Volume(smoothed, sweep.ijk_to_ras)), (pair.mri, part):
        with pytest.raises(NoMatch, match="same kind"):
            deepaction.register(*images, device="cpu")


@pytest.mark.parametrize(("background", "stray"), [(10, np.nan), (10, -np.inf), (10, 0), (255, 0)])
def test_a_constant_background_is_no_data_despite_a_stray_voxel(background, stray):
    array = np.full((20, 20, 20), background, np.float32)
    array[5:15, 5:15, 5:15] = np.random.default_rng(0).uniform(20, 200, (10, 10, 10))
    array[0, 0, 0] = stray
    resampled = ResampledImage.of(Volume(array, np.eye(4)))
    assert resampled.holds(np.array([[2.0, 2, 2], [10, 10, 10]])).tolist() == [False, True]


def test_the_observation_is_the_block_of_scores_around_each_point(pair_agent):
    def scores(mm):  # a cubic interpolates a quadratic exactly
        return mm @ [1.0, -2, 4] + 0.1 * mm[..., 0] * mm[..., 0]

    tables = scores(2 * block_offsets(5)).reshape(1, 11, 11, 11).repeat(2, 0)
    offsets = np.array([[0.0, 0, 0], [0.7, -1.5, 1.1]])
    observed = replace(pair_agent.match, tables=tables).observe(offsets)
    np.testing.assert_allclose(observed, scores(offsets[:, None] + 2 * block_offsets(3)), atol=1e-3)


def test_both_kinds_of_score_are_highest_where_the_points_belong(pair, pair_agent):
    match = pair_agent.match
    truth = pair.shift.to_ultrasound(match.anchors) - match.placed
    for tables in match.sources:
        at_truth, at_opposite = (replace(match, tables=tables).observe(one).mean(0) for one in (truth, -truth))
        centre = len(at_truth) // 2
        assert at_truth.argmax() == centre and at_truth[centre] > at_opposite[centre]
