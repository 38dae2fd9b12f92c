import shutil
from collections import defaultdict

import numpy as np
import pytest

import deepaction
from deepaction.cli import main
from deepaction.segmentation.evaluate import evaluate

FOUR = ["liver", "spleen", "right_kidney", "left_kidney"]


def test_the_command_keeps_its_accuracy_on_the_test_patients(real_data, tmp_path, capsys):
    shutil.unpack_archive(real_data / "dicom/chaos_ct.zip", tmp_path / "chaos_ct")
    for scan in [tmp_path / "chaos_ct", *(real_data / "ct/test/images").iterdir()]:
        output = tmp_path / "results" / f"{scan.name.partition('.')[0]}.nii.gz"
        assert main(["segment", str(scan), "-o", str(output)]) == 0
    assert main(["evaluate", str(real_data / "ct/test"), "--results", str(tmp_path / "results")]) == 0
    mean, worst = (line.split() for line in capsys.readouterr().out.splitlines()[-2:])
    assert mean[:3] == ["mean", "of", "10"]
    assert float(mean[4]) > 96.9  # rounding differs between processors
    assert float(mean[5]) < 2.5
    assert float(worst[2]) > 95.5


def test_a_full_range_scan_that_cuts_the_liver_is_partial(real_data):
    assert "partial" in deepaction.segment(real_data / "ct/extra/lidc_chest.nii.gz").organs["liver"].flags


@pytest.mark.parametrize(
    ("folder", "model", "least"), [("ct", None, (94, 92, 92)), ("mr", None, (88, 89, 89)), ("ct", "multimodal", None)]
)
def test_the_other_organs_and_mri_keep_their_accuracy(real_data, folder, model, least):
    scores = defaultdict(list)
    rows = list(evaluate(real_data / folder / "test", FOUR if least else ["liver"], model=model))
    for row in rows:
        if row.scores:
            scores[row.organ].append(row.scores.dice)
    assert min(map(min, scores.values())) > 70
    assert all(np.mean(scores[organ]) > dice for organ, dice in zip(FOUR, (93.5, *(least or ())), strict=False))


@pytest.mark.parametrize("name", ["brain/pairs/case02/us", "brain/pairs/case02/mri_t1"])
def test_a_brain_has_no_liver(real_data, name):
    with pytest.raises(deepaction.OrganNotFound, match="does not look like a CT or MRI of the trunk"):
        deepaction.segment(real_data / f"{name}.nii.gz")
