"""Padding, however deep, changes nothing in whether a CT counts as in Hounsfield units."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import deepaction
from deepaction import InputError
from deepaction.segmentation.input_checks import require_hounsfield_units

PADDINGS = [-2000, -3024, -8192, -32768]


def padded(scan, padding, air=0, change=lambda hu: hu):
    """With `air` more voxels around the patient, and padding outside the round field of view."""
    array = change(np.pad(scan.array[::3].clip(-1024), ((0, 0), (air, air), (air, air)), constant_values=-1000))
    j, i = np.ogrid[: array.shape[1], : array.shape[2]]
    array = np.where(np.hypot(j - j.mean(), i - i.mean()) > i.mean(), padding, array).astype(np.int16)
    return replace(scan, array=array, ijk_to_ras=scan.ijk_to_ras @ np.diag([1, 1, 3, 1]))


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("air", [0, 40, 100])
@pytest.mark.parametrize("blurred", [False, True], ids=["sharp", "resampled"])
def test_a_padded_ct_is_accepted_and_an_offset_one_is_not(demo, padding, air, blurred):
    right, offset = (padded(demo[0], padding, air, lambda hu: hu + by) for by in (0, 1024))  # noqa: B023
    if blurred:
        right, offset = (replace(one, array=ndimage.uniform_filter(one.array, (1, 2, 2))) for one in (right, offset))
    require_hounsfield_units(right, is_ct=True)
    with pytest.raises(InputError, match="offset by 1024"):
        require_hounsfield_units(offset, is_ct=True)


@pytest.mark.parametrize("change", [lambda hu: hu - 1024, lambda hu: hu * 10], ids=["lowered", "scaled"])
def test_air_that_is_too_low_is_not_taken_for_padding(demo, change):
    with pytest.raises(InputError, match="not in Hounsfield units"):
        require_hounsfield_units(replace(demo[0], array=change(demo[0].array.astype(np.int32))), is_ct=True)


def test_a_scaled_ct_of_a_fat_patient_is_not_taken_for_a_padded_one(demo):
    fat = (demo[0].array.astype(np.int32) - 100).clip(-1000)
    with pytest.raises(InputError, match="not in Hounsfield units"):
        require_hounsfield_units(replace(demo[0], array=fat * 10), is_ct=True)


def test_deep_padding_gives_the_same_liver_as_air(demo):
    with_air, *others = (deepaction.segment(padded(demo[0], padding, 40)) for padding in (-1000, -8192, -32768))
    assert [one.organs["liver"].volume_ml for one in others] == [with_air.organs["liver"].volume_ml] * 2
