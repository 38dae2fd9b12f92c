import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from files.test_dicom import change, write_series
from PIL import Image

import deepaction
from deepaction import Volume
from deepaction.cli import main
from deepaction.files.images import read_volume, write_image
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import LPS_TO_RAS


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def data(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_image(demo[0].to_image(), folder / "images" / "Jane Doe.nii")
    write_image(demo[1].to_image(), folder / "labels" / "Jane Doe.nii.gz")
    return folder


@pytest.fixture
def scan(data):
    return data / "images" / "Jane Doe.nii"


def test_segment_writes_all_that_is_asked_for(demo, scan, tmp_path, capsys):
    extras = ("--mesh", tmp_path / "a.ply", "--report", tmp_path / "a.json", "--picture", tmp_path / "a.png")
    assert run("segment", scan, "-o", tmp_path / "a.nrrd", "--organ", "liver", "--t-max", 12, *extras) == 0
    assert dice(read_volume(tmp_path / "a.nrrd"), demo[1]) > 96
    assert b"SPACE=LPS" in (tmp_path / "a.ply").read_bytes()
    assert (221, 130, 101) in {colour for _, colour in Image.open(tmp_path / "a.png").getcolors(2**24)}
    text = (tmp_path / "a.json").read_text()
    liver = json.loads(text)["organs"]["liver"]
    assert "Doe" not in text
    assert 2 < len(liver["steps"]) <= 13
    printed = re.match(r"liver: (\d+) ml", capsys.readouterr().out)
    assert abs(int(printed[1]) - liver["volume_ml"]) <= 0.5


def test_a_tilted_series_with_a_missing_slice_gives_a_right_nifti_and_no_output_names_the_patient(
    demo, tmp_path, capsys
):
    scan, liver = demo
    to_lps, slices = LPS_TO_RAS @ scan.ijk_to_ras, np.arange(len(scan.array))
    shifts = slices - len(slices) // 2
    sheared = [np.roll(pixels, -shift, axis=0) for pixels, shift in zip(scan.array, shifts, strict=True)]
    for path, k in zip(write_series(tmp_path / "Doe", np.maximum(sheared, -1024)), slices, strict=True):
        change(
            path,
            ImagePositionPatient=(to_lps @ (0, shifts[k], k, 1))[:3].round(4).tolist(),
            ImageOrientationPatient=(to_lps[:3, :2] / scan.spacing[:2]).T.ravel().tolist(),
            PixelSpacing=scan.spacing[1::-1].round(6).tolist(),
            PatientName="Doe^Jane",
            PatientID="Doe-0815",
            SeriesDescription="Doe",
        )
        if k == len(slices) // 2:
            path.rename(tmp_path / "Doe" / "Doe.dcm").write_bytes(b"")
    out = tmp_path / "out"
    extras = ("--mesh", out / "a.vtp", "--report", out / "a.json", "--picture", out / "a.png")
    assert run("segment", tmp_path / "Doe", "-o", out / "a.nii", *extras) == 0
    shown = sitk.Resample(sitk.ReadImage(out / "a.nii"), liver.to_image(), interpolator=sitk.sitkNearestNeighbor)
    assert dice(Volume.from_image(shown), liver) > 94
    said, report = capsys.readouterr().out, (out / "a.json").read_text()
    assert all(words in said and words in report for words in ("Damaged", "resampled", "upright grid"))
    assert "Doe" not in report + str(Image.open(out / "a.png").info)
    assert b"Doe" not in (out / "a.nii").read_bytes() + (out / "a.vtp").read_bytes().split(b"<AppendedData")[0]


def test_without_settings_each_model_keeps_its_own(demo, scan, tmp_path):
    organs = ["liver", "spleen"]
    assert run("segment", scan, "-o", tmp_path / "a.seg.nrrd", "--mesh", tmp_path / "a.stl", "--organ", *organs) == 0
    expected = deepaction.segment(demo[0], organs, device="numpy")
    assert np.array_equal(read_volume(tmp_path / "a.seg.nrrd").array, sitk.GetArrayViewFromImage(expected.labelmap))
    assert {path.name for path in tmp_path.iterdir()} == {"a.seg.nrrd", *(f"a_{name}.stl" for name in expected.organs)}


def test_an_output_that_cannot_be_written_takes_the_others_with_it(scan, tmp_path, capsys):
    (tmp_path / "a.nii").write_text("old")
    assert run("segment", scan, "-o", tmp_path / "a.nii", "--picture", tmp_path / "a.nii" / "a.png") == 2
    assert "Cannot write" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.nii", "old")]


def test_an_organs_mesh_and_a_dicom_slice_are_guarded_too(scan, tmp_path, capsys):
    (tmp_path / "a_spleen.stl").symlink_to(scan)
    assert (
        run("segment", scan, "-o", tmp_path / "a.nii", "--mesh", tmp_path / "a.stl", "--organ", "liver", "spleen") == 2
    )
    assert "a_spleen.stl is also an input" in capsys.readouterr().err
    first, second, *_ = write_series(tmp_path / "series")
    second = second.rename(second.with_suffix(".dcm"))
    for given in (first, first.parent):
        assert run("segment", given, "-o", second) == 2
        assert "also an input" in capsys.readouterr().err


def test_help_loads_no_heavy_library():
    script = "import sys, deepaction.cli; print(*{'numpy', 'SimpleITK', 'torch', 'PIL'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_the_demo_segments_the_scan_it_writes(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("demo") == 0
    assert dice(read_volume("deepaction-demo/demo_liver.nii.gz"), demo[1]) > 96
    assert (read_volume("deepaction-demo/demo_scan.nii.gz").array == demo[0].array).all()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.jpg", "missing.nii", "."])
def test_an_unreadable_scan_gets_one_line_and_status_2(tmp_path, capfd, name):
    if name.startswith("a."):
        (tmp_path / name).write_bytes(b"this is no image\n" * 40)
    assert run("segment", tmp_path / name, "-o", tmp_path / "out.nii") == 2
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("deepaction: Cannot read")
    assert not (tmp_path / "out.nii").exists()


def test_no_liver_gets_status_3_and_no_file(demo, tmp_path, capsys):
    write_image(demo[0].to_image()[:, :, :28], tmp_path / "pelvis.nii")
    assert run("segment", tmp_path / "pelvis.nii", "-o", tmp_path / "out.nii") == 3
    assert "No liver found" in capsys.readouterr().err
    assert not (tmp_path / "out.nii").exists()


def test_bad_outputs_are_refused_before_anything_is_written(scan, tmp_path, capsys):
    before, good = scan.read_bytes(), tmp_path / "out.nii"
    for outputs, complaint in (
        (["-o", scan], "also an input"),
        (["-o", tmp_path / "out.txt"], "must end in"),
        (["-o", good, "--mesh", tmp_path / "out.obj"], "must end in"),
        (["-o", good, "--report", good], "both named"),
    ):
        assert run("segment", scan, *outputs) == 2
        assert complaint in capsys.readouterr().err
    assert scan.read_bytes() == before
    assert not list(tmp_path.iterdir())


def test_the_data_file_of_a_detached_header_is_an_input_too(demo, tmp_path, capsys):
    sitk.WriteImage(demo[1].to_image(), tmp_path / "voxels.mhd")
    (tmp_path / "voxels.mhd").rename(tmp_path / "scan.mhd")
    assert run("segment", tmp_path / "scan.mhd", "-o", tmp_path / "a.nii", "--report", tmp_path / "voxels.raw") == 2
    assert "also an input" in capsys.readouterr().err


def test_evaluate_scores_the_model_or_given_results(data, tmp_path, capsys):
    assert run("evaluate", data) == 0
    assert float(capsys.readouterr().out.splitlines()[-1].split()[2]) > 96
    shutil.copytree(data / "labels", tmp_path / "results")
    assert run("evaluate", data, "--results", tmp_path / "results") == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["worst", "liver", "100.00", "0.00", "0.00", "0.00"]


def test_results_must_name_their_label_values_where_the_data_set_has_others(data, tmp_path, capsys):
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "liver": 1, "tumor": 2}}')
    assert run("evaluate", tmp_path, "--results", tmp_path / "labels") == 2
    assert "liver 1+2, and ours are liver 1" in capsys.readouterr().err
    shutil.copy(tmp_path / "dataset.json", tmp_path / "labels")
    assert run("evaluate", tmp_path, "--results", tmp_path / "labels") == 0
