import shutil

import pytest

import deepaction
from deepaction.cli import main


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
    "name", ["mr/test/images/chaos_13_t1in", "mr/test/images/chaos_08_t2spir", "brain/pairs/case02/us"]
)
def test_other_modalities_are_refused(real_data, name):
    with pytest.raises(deepaction.InputError, match="does not look like a CT"):
        deepaction.segment(real_data / f"{name}.nii.gz")
