import numpy as np
import pytest
import SimpleITK as sitk
from registration.distances import gaps

import deepaction
from deepaction import InputError, Volume
from deepaction.geometry.transform import transform_points
from deepaction.training.registration.altered_sweeps import moved


def test_landmarks_end_near_their_true_places(pair, registration):
    assert pair.error_mm(pair.mri_points) > 7
    assert pair.error_mm(registration.points) < 1.2
    assert pair.error_mm(transform_points(registration.rigid, pair.mri_points)) < 1.5
    assert (gaps(registration.points, pair.ultrasound_points) < registration.error_bound_mm).all()
    assert registration.error_bound_mm.mean() < 5
    assert registration.confidence > 1


@pytest.mark.usefixtures("reused_match")
def test_order_duplicates_and_number_of_landmarks_change_nothing(pair, registration):
    chosen = [7, 2, 2, 11]
    again = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points[chosen], device="cpu")
    np.testing.assert_allclose(again.points, registration.points[chosen], atol=1e-3)


@pytest.mark.usefixtures("reused_match")
def test_landmarks_on_the_ultrasound_are_carried_back(pair, registration):
    back = deepaction.register(pair.mri, pair.ultrasound, registration.points, points_on="ultrasound", device="cpu")
    np.testing.assert_allclose(back.points, pair.mri_points, atol=1e-2)
    np.testing.assert_allclose(back.expected_error_mm, registration.expected_error_mm, atol=1e-2)


def test_storage_order_type_and_padding_do_not_matter(pair, registration):
    mri = sitk.PermuteAxes(sitk.Flip(pair.mri.to_image(), [True, False, False]), [2, 0, 1])
    sweep = pair.ultrasound.array.astype(np.float32) / 255
    sweep[sweep == 0] = -1
    sweep[0, 0, 0] = np.nan
    again = deepaction.register(mri, Volume(sweep, pair.ultrasound.ijk_to_ras), device="cpu")
    assert again.points.shape == (0, 3)
    assert gaps(again.warp.to_ultrasound(pair.mri_points), registration.points).max() < 0.25


def test_a_further_20_mm_and_5_degrees_are_found(pair, registration):
    turn = np.radians(5)
    linear = np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])
    sweep, matrix = moved(pair.ultrasound, linear, np.array([12, -12, 10]))
    again = deepaction.register(pair.mri, sweep, pair.mri_points, device="cpu")
    assert gaps(again.points, transform_points(matrix, registration.points)).mean() < 0.5


@pytest.mark.usefixtures("reused_match")
def test_a_landmark_outside_the_sweep_is_extrapolated_and_less_sure(pair, pair_agent):
    inside = pair_agent.match.anchors[gaps(pair_agent.match.anchors, pair_agent.match.anchors.mean(0)).argmin()]
    found = deepaction.register(pair.mri, pair.ultrasound, [inside, inside + np.array([0, 90, 0])], device="cpu")
    assert found.extrapolated.tolist() == [False, True]
    assert found.expected_error_mm[1] > 1.5 * found.expected_error_mm[0]


@pytest.mark.parametrize("points", [[1, 2, 3], [[1, 2]], [[0, np.nan, 0]], "points.fcsv", [[0, 0, 5000]]])
@pytest.mark.usefixtures("reused_match")
def test_bad_landmarks_are_named(pair, points):
    with pytest.raises(InputError, match=r"(?i)landmark"):
        deepaction.register(pair.mri, pair.ultrasound, points)


def test_one_image_given_twice_is_refused(pair):
    with pytest.raises(InputError, match="same image"):
        deepaction.register(pair.ultrasound, pair.ultrasound)


def test_a_landmark_where_the_mri_has_no_data_is_extrapolated(pair, registration):
    inside = pair.mri_points[~registration.extrapolated]
    ijk = transform_points(pair.mri.ras_to_ijk, inside).round().astype(int)
    last, first = ijk[:, 0].argmax(), ijk[:, 0].argmin()
    array = pair.mri.array[:, :, : ijk[last, 0] - 1].copy()
    array[tuple(slice(n - 2, n + 3) for n in ijk[first, ::-1])] = 0
    found = deepaction.register(Volume(array, pair.mri.ijk_to_ras), pair.ultrasound, inside, device="cpu")
    assert found.extrapolated[[first, last]].all() and not found.extrapolated.all()


@pytest.mark.usefixtures("reused_match")
def test_settings_may_be_a_dict_of_some_of_them(pair):
    assert len(deepaction.register(pair.mri, pair.ultrasound, settings={"t_max": 1}, device="cpu").steps) == 2
    for settings, complaint in ({"beta": -1}, "beta must be above 0"), ({"steps": 3}, "unknown entry 'steps'"):
        with pytest.raises(InputError, match=complaint):
            deepaction.register(pair.mri, pair.ultrasound, settings=settings, device="cpu")


def test_an_unknown_sequence_of_the_sample_is_named():
    with pytest.raises(InputError, match="'T1': choose from t1, t1_contrast, flair, t2"):
        deepaction.sample_pair(sequence="T1")
