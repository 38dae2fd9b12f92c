import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.measurements import (
    Measurements,
    craniocaudal_mm,
    finite_median,
    intensity_unit,
    liver_to_spleen,
    parenchyma,
    volume_range_ml,
)


def grid(spacing=(1.0, 1.5, 2.0), degrees=(0, 0, 0), shape=(70, 90, 130)):
    """A grid centred on the origin, and the RAS position of each voxel."""
    linear = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    ijk_to_ras = affine(linear, -linear @ (np.array(shape[::-1]) - 1) / 2)
    return ijk_to_ras, transform_points(ijk_to_ras, np.moveaxis(np.indices(shape)[::-1], 0, -1))


def ellipsoid(places, radii, centre=(0, 0, 0)):
    return np.linalg.norm((places - centre) / radii, axis=-1) < 1


def mask_of(inside, ijk_to_ras):
    return Volume(inside.astype(np.uint8), ijk_to_ras).cropped_to_content()


@pytest.mark.parametrize("degrees", [(0, 0, 0), (90, 0, 0), (0, 90, 0), (20, 0, 0), (30, -40, 10), (180, 2, 0)])
def test_the_length_is_along_the_patient_however_the_grid_is_turned(degrees):
    ijk_to_ras, places = grid(degrees=degrees)
    assert craniocaudal_mm(mask_of(ellipsoid(places, (55, 20, 40)), ijk_to_ras)) == pytest.approx(80, abs=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 2, 101, 1000])
def test_the_median_is_numpys(dtype, count):
    values = np.random.default_rng(count).uniform(0 if dtype is np.uint8 else -300, 250, count).astype(dtype)
    assert finite_median(values) == pytest.approx(np.median(values))


def test_the_figures_are_of_the_finite_values_in_the_mask():
    values, inside = np.full((4, 5, 6), 1000, np.float32), np.zeros((4, 5, 6), bool)
    inside[1:3, 2, 1:3], values[1:3, 2, 1:3] = True, [[10, 20], [60, np.nan]]
    ijk_to_ras = affine(np.diag([1.0, 2, 5]))
    assert Measurements.of(mask_of(inside, ijk_to_ras), Volume(values, ijk_to_ras)) == (
        Measurements(pytest.approx(0.04), None, 30, 20, 10)
    )


def test_an_empty_mask_reports_valid_json():
    empty = Volume(np.zeros((3, 4, 5), np.uint8), np.eye(4))
    report = json.loads(json.dumps(Measurements.of(empty, empty).report(), allow_nan=False))
    assert report["volume_ml"] == report["craniocaudal_mm"] == 0 and report["median_intensity"] is None


def test_the_range_widens_with_the_expected_error_and_is_unknown_without_one():
    (low, high), (lower, higher) = volume_range_ml(1500, 97), volume_range_ml(1500, 80, ["check this"])
    assert 0 < lower < low < 1500 < high < higher
    assert volume_range_ml(1500, None) is None


def test_only_a_ct_in_hounsfield_units_has_a_unit(demo):
    ct = demo[0]
    assert intensity_unit(ct, "CT") == "HU"
    assert intensity_unit(ct, "MR") == intensity_unit(ct, None) == ""
    assert intensity_unit(Volume(ct.array + 1024, ct.ijk_to_ras), "CT") == ""
    assert intensity_unit(Volume(np.clip(ct.array, -125, 130) + 125, ct.ijk_to_ras), "CT") == ""


@pytest.mark.parametrize("vessel_hu", [200, 30])
def test_vessels_a_tumour_and_fat_at_the_edge_do_not_enter_the_liver_to_spleen_attenuation(vessel_hu):
    ijk_to_ras, places = grid()
    liver, spleen = ellipsoid(places, (40, 55, 60), (-22, 0, 0)), ellipsoid(places, (18, 30, 40), (42, 0, 0))
    values = np.full(liver.shape, -100.0)
    values[ellipsoid(places, (37, 52, 57), (-22, 0, 0))], values[spleen] = 60, 50
    vessels = liver & (np.hypot(places[..., 0] % 30 - 15, places[..., 1] % 30 - 15) < 4)
    tumour = ellipsoid(places, (25, 25, 25), (-22, 10, 20))
    values[vessels], values[tumour] = vessel_hu, 20
    scan = Volume((values + np.random.default_rng(0).normal(0, 15, values.shape)).round(), ijk_to_ras)
    masks = {"liver": mask_of(liver, ijk_to_ras), "spleen": mask_of(spleen, ijk_to_ras)}

    found = liver_to_spleen(masks, scan, "HU")
    assert abs(values[liver].mean() - 60) > 10
    assert (found.liver_hu, found.spleen_hu, found.difference_hu) == pytest.approx((60, 50, 10), abs=1)
    assert found.ratio == pytest.approx(1.2, abs=0.03)
    selected = parenchyma(masks["liver"], scan)[0]
    i, j, k = np.rint(transform_points(scan.ras_to_ijk @ selected.ijk_to_ras, np.argwhere(selected.array)[:, ::-1])).T
    assert (values[k.astype(int), j.astype(int), i.astype(int)] == 60).mean() > 0.97

    assert liver_to_spleen(masks, scan, "") is None
    assert liver_to_spleen({"liver": masks["liver"]}, scan, "HU") is None
    sliver = mask_of(spleen & (np.abs(places[..., 2]) < 4), ijk_to_ras)
    assert liver_to_spleen(masks | {"spleen": sliver}, scan, "HU") is None
