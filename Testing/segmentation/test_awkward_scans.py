"""Scans that are not what they should be are right with a notice, or refused by name."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import deepaction
from deepaction import InputError, OrganNotFound, Volume
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine


def test_a_scan_below_the_liver_has_none(demo):
    with pytest.raises(OrganNotFound, match="No liver found"):
        deepaction.segment(demo[0].crop(np.zeros(3, int), np.array([*demo[0].size[:2], 28])))


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (40, 0), (np.nan, 0), (50, 100), (500, 100)])
def test_constants_and_noise_have_no_liver(level, noise):
    values = level + noise * np.random.default_rng(0).standard_normal((50, 60, 70))
    with pytest.raises(OrganNotFound, match="No liver found"):
        deepaction.segment(Volume(values, affine(5 * np.eye(3))))


@pytest.mark.parametrize("stated", [None, "CT"])
@pytest.mark.parametrize(
    "change",
    [
        lambda ct: ct + 1024,
        lambda ct: np.where(np.arange(ct.shape[2]) < 9, -2048, ct + 1024),
        lambda ct: ct - 1024,
        lambda ct: np.interp(ct, (-125, 275), (0, 1)),
        lambda ct: np.interp(ct, (-160, 240), (0, 255)).astype(np.uint8),
        lambda ct: np.interp(ct, (-1000, 1000), (0, 255)).astype(np.uint8),
        lambda ct: np.interp(ct, (-1024, 3071), (0, 1)),
        lambda ct: (ct - ct.mean()) / ct.std(),
    ],
    ids=[
        "offset by 1024",
        "and padded",
        "offset by -1024",
        "window to 0-1",
        "window to 0-255",
        "all to 0-255",
        "all to 0-1",
        "z-scores",
    ],
)
def test_a_ct_in_other_units_is_refused_or_right_with_a_notice(demo, change, stated):
    try:
        result = deepaction.segment(replace(demo[0], array=change(demo[0].array), modality=stated))
        said = " ".join(result.notices)
        assert dice(result.organs["liver"].mask, demo[1]) > 93
    except InputError as refusal:
        said = str(refusal)
    assert "not in Hounsfield units" in said


@pytest.mark.parametrize(
    ("signs", "sides"), [((-1, 1, 1), "left and right"), ((1, -1, 1), "front and back"), ((1, 1, -1), "head and feet")]
)
def test_a_header_that_swaps_two_sides_is_refused(demo, signs, sides):
    with pytest.raises(InputError, match=sides):
        deepaction.segment(Volume(demo[0].array, affine(np.diag(signs)) @ demo[0].ijk_to_ras))


def test_lost_spacing_is_refused_and_true_millimetre_voxels_are_not(demo):
    matrix = demo[0].ijk_to_ras @ affine(np.diag(1 / demo[0].spacing))
    with pytest.raises(InputError, match="spacing seems to be lost"):
        deepaction.segment(Volume(demo[0].array, matrix))
    finer = Volume(ndimage.zoom(demo[0].array, demo[0].spacing[::-1], order=0), matrix)
    true_ml = demo[1].array.sum() * demo[1].voxel_ml
    assert deepaction.segment(finer).organs["liver"].volume_ml == pytest.approx(true_ml, rel=0.05)


def test_a_label_volume_is_refused(demo):
    with pytest.raises(InputError, match="label volume"):
        deepaction.segment(demo[1])


@pytest.mark.parametrize(("code", "name"), [("PT", "PET"), ("NM", "SPECT"), ("US", "ultrasound")])
def test_other_modalities_are_refused_by_their_header(demo, code, name):
    with pytest.raises(InputError, match=f"The scan is {name}"):
        deepaction.segment(replace(demo[0], modality=code))


def test_an_emission_image_without_a_header_is_refused(demo):
    uptake = ((demo[0].array > -500) + 3 * demo[1].array)[::2, ::3, ::3]
    pet = ndimage.gaussian_filter(np.random.default_rng(0).poisson(4 * uptake).astype(float), 1)
    with pytest.raises(OrganNotFound, match="PET, SPECT and ultrasound"):
        deepaction.segment(Volume(pet, demo[0].ijk_to_ras @ affine(np.diag([3, 3, 2]))))


def test_the_same_scan_gives_the_same_result(demo):
    one, other = (deepaction.segment(demo[0]).organs["liver"] for _ in range(2))
    assert np.array_equal(one.mesh.vertices, other.mesh.vertices)


@pytest.mark.parametrize("padding", [-3024, np.nan])
@pytest.mark.parametrize("shape", ["round", "slices"])
def test_a_liver_that_padding_cuts_is_partial(demo, shape, padding):
    k, j, i = np.ogrid[tuple(map(slice, demo[0].array.shape))]
    blank = np.hypot(i - 140, j - 108) > 80 if shape == "round" else k > 88
    scan = replace(demo[0], array=np.where(blank, padding, demo[0].array))
    liver = deepaction.segment(scan).organs["liver"]
    assert "partial" in liver.flags
    assert dice(liver.mask, replace(demo[1], array=demo[1].array * ~blank)) > 92


def test_blank_lungs_and_fat_are_no_padding(demo):
    assert deepaction.segment(replace(demo[0], array=demo[0].array.clip(-45, 160))).organs["liver"].flags == ()
