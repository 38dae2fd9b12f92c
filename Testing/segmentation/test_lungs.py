import numpy as np
import pytest
from datasets.lung_labels import lung_labels

import deepaction
from deepaction import OrganNotFound, Volume
from deepaction.files.dataset import organ_mask
from deepaction.files.images import read_volume
from deepaction.geometry.metrics import dice
from deepaction.segmentation.demo_scan import demo_scan

LUNGS = ["right_lung", "left_lung"]


def test_the_lungs_bases_get_labels_5_and_6_on_their_own_sides(demo):
    scan, result = demo[0], deepaction.segment(demo[0], ["liver", *LUNGS])
    labels = Volume.from_image(result.labelmap).array
    assert set(np.unique(labels)) == {0, 1, 5, 6}
    for name, label, side in ("right_lung", 5, 1), ("left_lung", 6, -1):
        assert "partial" in result.organs[name].flags
        assert side * result.organs[name].mesh.centroid[0] > 30
        assert (np.abs(scan.array[labels == label] + 820) < 100).mean() > 0.8


def test_an_mri_gives_its_other_organs_and_says_why_it_has_no_lungs():
    mri = demo_scan(modality="MR")[0]
    result = deepaction.segment(mri, ["liver", *LUNGS])
    assert ([*result.organs], result.not_found) == (["liver"], (*LUNGS,))
    assert "only in a CT" in " ".join(result.notices)
    with pytest.raises(OrganNotFound, match="only in a CT"):
        deepaction.segmentation_episode(mri, "left_lung").place((-70, 0, 130))


def test_a_scan_that_ends_below_the_lungs_has_none(demo):
    with pytest.raises(OrganNotFound, match="No right lung or left lung found"):
        deepaction.segment(demo[0].crop(np.zeros(3, int), np.array([256, 216, 60])), LUNGS)


def test_real_lungs_agree_with_their_threshold_labels(real_data):
    scan = read_volume(real_data / "clinic/test/images/lidc0295.nii.gz")
    result, labels = deepaction.segment(scan, LUNGS), Volume(lung_labels(scan), scan.ijk_to_ras)
    assert all(dice(organ.mask, organ_mask(labels, (organ.label,))) > 95 for organ in result.organs.values())
    assert [*result.organs] == LUNGS
