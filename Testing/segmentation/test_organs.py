"""Four organs, in CT and MRI."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import deepaction
from deepaction import OrganNotFound, Volume
from deepaction.backend.roi import Roi
from deepaction.files.dataset import organ_mask
from deepaction.geometry.metrics import dice
from deepaction.organs import ORGANS
from deepaction.segmentation.demo_scan import demo_labels, demo_scan
from deepaction.segmentation.preprocessing import IntensityNormaliser, filtered

FOUR = ["liver", "spleen", "right_kidney", "left_kidney"]
WINDOW = (-125.0, 275.0)


@pytest.fixture(scope="module")
def labels():
    return demo_labels()


@pytest.fixture(scope="module")
def mri():
    return demo_scan(modality="MR")[0]


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_the_scan_chooses_the_model_and_all_four_organs_are_found(demo, mri, labels, modality):
    result = deepaction.segment(demo[0] if modality == "CT" else mri, FOUR)
    assert result.modality == modality
    assert result.model_name == ("CT liver + CT spleen and kidneys" if modality == "CT" else "Multi-modal")
    labelmap = Volume.from_image(result.labelmap)
    for name, organ in [*ORGANS.items()][:4]:
        assert dice(organ_mask(labelmap, (organ.label,)), organ_mask(labels, (organ.label,))) > 80
        assert result.organs[name].volume_ml == pytest.approx((labelmap.array == organ.label).sum() * labels.voxel_ml)


def test_the_header_chooses_before_the_detector_and_the_user_before_both(demo):
    called_mri = replace(demo[0], modality="MR")
    assert deepaction.segmentation_episode(called_mri).agent.model.card["name"] == "Multi-modal"
    assert deepaction.segmentation_episode(called_mri, modality="ct").agent.model.card["name"] == "CT liver"


def test_the_liver_is_the_same_alone_and_in_any_company(demo):
    alone, last = (deepaction.segment(demo[0], organs) for organs in (None, ["right_kidney", "liver"]))
    assert [*alone.organs] == ["liver"]
    assert np.array_equal(alone.organs["liver"].mask.array, last.organs["liver"].mask.array)


def test_organs_whose_meshes_overlap_share_no_voxel(demo):
    liver, spleen = (deepaction.segmentation_episode(demo[0], organ) for organ in ("liver", "spleen"))
    liver.place((40, 0, 30))
    spleen.place((-30, 0, 30))
    result = deepaction.Segmentation.from_episodes([spleen, liver])
    assert Volume.from_image(result.labelmap).array.max() == 2
    assert 0 < result.organs["spleen"].volume_ml < 0.9 * result.organs["spleen"].mesh.volume_ml


@pytest.mark.parametrize("gone", ["right_kidney", "left_kidney"])
def test_a_removed_kidney_is_not_found_and_the_others_are(demo, labels, gone):
    place = ndimage.maximum_filter(labels.array == ORGANS[gone].label, 3) & (labels.array != 1)
    scan = replace(demo[0], array=np.where(place, -100, demo[0].array))
    result = deepaction.segment(scan, FOUR)
    assert result.not_found == (gone,)
    assert set(np.unique(Volume.from_image(result.labelmap).array)) == {0, 1, 2, 3, 4} - {ORGANS[gone].label}
    with pytest.raises(OrganNotFound, match=f"No {gone.replace('_', ' ')} found"):
        deepaction.segment(scan, [gone])


def test_kidneys_below_the_scan_are_not_found(demo):
    result = deepaction.segment(demo[0].crop(np.array([0, 0, 76]), demo[0].size), FOUR)
    assert result.not_found == ("right_kidney", "left_kidney")


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 37.0,
        lambda x: x / 4000,
        lambda x: x - 32768.0,
        lambda x: np.where(np.random.default_rng(0).random(x.shape) < 2e-4, np.inf, x),
        lambda x: np.where(x < 30, np.nan, x),
    ],
)
def test_an_mris_units_do_not_matter(mri, change):
    one, other = (deepaction.segment(scan).organs["liver"] for scan in (mri, replace(mri, array=change(mri.array))))
    assert dice(one.mask, other.mask) > 98.5


def test_normalisation_ignores_how_much_background_there_is(mri):
    wide = replace(mri, array=np.pad(mri.array, ((0, 0), (120, 120), (120, 120))))
    assert IntensityNormaliser.of(wide, WINDOW, "normalised").tissue == pytest.approx(
        IntensityNormaliser.of(mri, WINDOW, "normalised").tissue, 0.04
    )


def test_the_laplacian_of_gaussian_keeps_edges_and_nothing_else():
    step = np.zeros((9, 11, 30), np.float32)
    step[..., 15:] = 100
    scan = Volume(step, np.diag([-1, -1, 1, 1]))
    profile = filtered(Roi.extract(scan, 1, WINDOW), WINDOW, "laplacian").values[4, 5] - 75
    assert profile[[2, 27]] == pytest.approx(0, abs=0.01)
    assert profile[12] == pytest.approx(-profile[17]) and profile[12] > 30
