import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

import deepaction
from deepaction import InputError, Volume
from deepaction.geometry.folds import crossing_faces, folded_faces
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.metrics import dice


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


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"organs": ["lung"]}, "cannot segment 'lung': it knows liver, spleen"),
        ({"organs": ["spleen"], "model": "ct_liver"}, "cannot segment 'spleen': it knows liver"),
        ({"modality": "PET"}, "choose CT or MR"),
        ({"settings": {"gamma": 1}}, "unknown entry 'gamma'"),
        ({"organs": []}, "No organ"),
        ({"modality": "mr", "model": "ct_liver"}, "CT only"),
        ({"series": 2}, "only one volume"),
    ],
)
def test_options_that_cannot_be_met_are_refused(demo, options, complaint):
    with pytest.raises(InputError, match=complaint):
        deepaction.segment(demo[0], **options)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import deepaction.cli, deepaction.segmentation.demo_scan", ("torch",)),
        ("from deepaction import segment", ("deepaction.training", "matplotlib", "slicer", "qt")),
    ],
)
def test_imports_stay_light(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(unwanted) & set(loaded.split())
