import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

import deepaction
from deepaction import InputError, OrganNotFound, Volume
from deepaction.geometry.folds import crossing_faces, folded_faces
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine


@pytest.fixture(scope="module")
def result(demo):
    return deepaction.segment(demo[0], organs=["liver"])


def slices(volume, start, stop):
    return volume.crop(np.array([0, 0, start]), np.array([*volume.size[:2], stop]))


def test_the_generated_liver_is_found_on_the_scans_own_grid(demo, result):
    labels, liver = Volume.from_image(result.labelmap), result.organs["liver"]
    assert labels.ijk_to_ras == pytest.approx(demo[0].ijk_to_ras)
    assert labels.array.shape == demo[0].array.shape
    assert dice(labels, demo[1]) > 96
    assert liver.volume_ml == pytest.approx((labels.array == 1).sum() * 1.5 * 1.5 * 2.5 / 1000)
    assert liver.mesh.volume_ml == pytest.approx(liver.volume_ml, rel=0.005)
    assert liver.mean_intensity == pytest.approx(demo[0].array[labels.array == 1].mean())
    assert liver.flags == ()


def test_the_surface_has_no_folds_or_crossings(result):
    vertices = result.organs["liver"].mesh.vertices
    assert not len(folded_faces(vertices, icosphere(4)))
    assert not len(crossing_faces(vertices, icosphere(4)))


@pytest.mark.parametrize("orientation", ["RAS", "PIR", "ILA"])
def test_the_order_and_direction_of_axes_do_not_matter(demo, result, orientation):
    other = deepaction.segment(sitk.DICOMOrient(demo[0].to_image(), orientation))
    restored = Volume.from_image(sitk.DICOMOrient(other.labelmap, "LPS"))
    assert dice(restored, result.organs["liver"].mask) > 99


@pytest.mark.parametrize("stored", [">i2", "f8", "i8"])
def test_the_voxel_type_and_padding_do_not_matter(demo, result, stored):
    array = np.where(demo[0].array < -900, -3024, demo[0].array).astype(stored)
    array.flags.writeable = False
    other = deepaction.segment(Volume(array, demo[0].ijk_to_ras))
    assert np.array_equal(other.organs["liver"].mesh.vertices, result.organs["liver"].mesh.vertices)


def test_a_liver_that_the_scan_cuts_is_partial(demo):
    liver = deepaction.segment(slices(demo[0], 78, 132)).organs["liver"]
    assert "partial" in liver.flags
    assert dice(liver.mask, slices(demo[1], 78, 132)) > 94


def test_a_scan_below_the_liver_has_none(demo):
    with pytest.raises(OrganNotFound, match="No liver found"):
        deepaction.segment(slices(demo[0], 0, 28))


@pytest.mark.parametrize(
    "change",
    [
        lambda ct: np.zeros_like(ct),
        lambda ct: np.random.default_rng(0).normal(50, 100, ct.shape),
        lambda ct: ct + 1024,
        lambda ct: np.interp(ct, (-125, 275), (0, 1)),
        lambda ct: np.interp(ct, (-1000, 1000), (0, 255)),
    ],
    ids=["constant", "noise", "offset by 1024", "0 to 1", "0 to 255"],
)
def test_what_is_not_a_ct_in_hounsfield_units_is_refused(demo, change):
    with pytest.raises(InputError, match="Hounsfield"):
        deepaction.segment(Volume(change(demo[0].array), demo[0].ijk_to_ras))


@pytest.mark.parametrize(
    ("signs", "sides"), [((-1, 1, 1), "left and right"), ((1, -1, 1), "front and back"), ((1, 1, -1), "head and feet")]
)
def test_a_header_that_swaps_two_sides_is_refused(demo, signs, sides):
    with pytest.raises(InputError, match=sides):
        deepaction.segment(Volume(demo[0].array, affine(np.diag(signs)) @ demo[0].ijk_to_ras))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"organs": ["spleen"]}, "cannot segment 'spleen': it knows liver"),
        ({"organs": []}, "No organ"),
        ({"modality": "mr"}, "CT only"),
        ({"series": 2}, "not a DICOM folder"),
    ],
)
def test_options_that_cannot_be_met_are_refused(demo, options, complaint):
    with pytest.raises(InputError, match=complaint):
        deepaction.segment(demo[0], **options)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import deepaction.cli, deepaction.tasks.demo_scan", ("torch",)),
        ("from deepaction import segment", ("deepaction.training", "matplotlib", "slicer", "qt")),
    ],
)
def test_imports_stay_light(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(unwanted) & set(loaded.split())
