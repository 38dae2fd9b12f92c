import numpy as np
import pytest

from deepaction import Volume
from deepaction.files.images import read_volume
from deepaction.geometry.metrics import score


def box(k_stop):
    array = np.zeros((20, 12, 14), np.uint8)
    array[2:k_stop, 2:10, 2:12] = 1
    return Volume(array, np.diag([1, 1, 3, 1]))


def test_scores_of_a_box_that_is_two_slices_too_long():
    scores = score(box(14), box(12))
    assert scores.dice == pytest.approx(200 * 10 / 22)
    assert scores.volume_difference == pytest.approx(20)
    assert scores.largest_distance_mm == pytest.approx(6)


def test_an_empty_result_scores_nothing():
    assert score(box(0), box(12)) == (0, -100, np.inf, np.inf)


def test_scores_agree_with_the_chaos_organisers_example(real_data):
    result = read_volume(real_data / "ct/extra/chaos_ct_sample_result.nii.gz")
    scores = score(result, read_volume(real_data / "ct/test/labels/chaos_ct.nii.gz"))
    assert scores.dice == pytest.approx(97.8, abs=0.1)
    assert abs(scores.volume_difference) == pytest.approx(0.665, abs=0.001)
    assert scores.mean_distance_mm == pytest.approx(0.734, abs=0.025)  # their figure is 3 % above what these files give
    assert scores.largest_distance_mm == pytest.approx(14, abs=0.01)
