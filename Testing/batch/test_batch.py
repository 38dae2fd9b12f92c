import json
import os
import shutil
import tarfile
from itertools import islice
from pathlib import Path

import nrrd
import numpy as np
import pydicom
import pytest
from batch.generated import PATIENT, batch, small_scan, table, write_series, written
from filelock import FileLock

import deepaction
from deepaction import Volume
from deepaction.files.images import write_image
from deepaction.files.model_file import model_path, read_model

pytestmark = pytest.mark.usefixtures("in_process")
OPTIONS = ["--organ", "spleen", "liver", "--format", "dcm", "seg.nrrd", "--mesh", "stl", "--report", "--picture"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, in_process):
    """The output of a mixed folder, which lies inside that folder."""
    root, scan = tmp_path_factory.mktemp("cohort"), small_scan()
    write_image(scan.to_image(), root / "a/scan.nii.gz")
    write_image(scan.crop((0, 0, 0), (*scan.size[:2], 30)).to_image(), root / "b/scan.nii.gz")
    write_image(Volume(np.full_like(scan.array, -1000), scan.ijk_to_ras).to_image(), root / "empty.nrrd")
    write_image(Volume((scan.array > 100).astype(np.uint8), scan.ijk_to_ras).to_image(), root / "label.nii")
    (root / "cut.nii.gz").write_bytes((root / "a/scan.nii.gz").read_bytes()[:5000])
    write_series(root / "study/ct", scan, SeriesDescription=PATIENT["PatientID"])
    write_series(root / "study/mr", small_scan("MR"), Modality="MR")
    assert batch(root, root / "results", *OPTIONS) == 0
    return root / "results"


def test_every_scan_has_a_row_with_its_status_and_model(cohort):
    def named(*models):
        return " + ".join(read_model(model_path(model), "segment")[0]["card"]["name"] for model in models)

    ct = named("ct_liver", "ct_spleen_kidneys")
    assert [(row["path"], row["status"], row["model"]) for row in table(cohort)] == [
        ("a/scan.nii.gz", "done", ct),
        ("b/scan.nii.gz", "done", ct),
        ("cut.nii.gz", "failed", ""),
        ("empty.nrrd", "not found", ""),
        ("label.nii", "refused", ""),
        ("study/ct/", "done", ct),
        ("study/mr/", "done", named("multimodal")),
    ]
    assert table(cohort)[2]["message"].startswith("Cannot read cut.nii.gz: ")
    assert (cohort / "index.html").read_text().count("<img") == 4


def test_the_result_is_that_of_segment_and_carries_its_flags(cohort):
    row, alone = table(cohort)[1], deepaction.segment(cohort.parent / "b/scan.nii.gz", ["liver", "spleen"])
    labels, header = nrrd.read(str(cohort / row["segmentation"]), index_order="C")
    assert np.array_equal(labels, Volume.from_image(alone.labelmap).array)
    assert float(row["liver_ml"]) == pytest.approx(alone.organs["liver"].volume_ml, abs=0.06)
    assert "partial" in row["liver_flags"] and header["Segment0_Name"] == f"Liver ({row['liver_flags']})"
    assert "No DICOM SEG" in row["message"]


def test_a_dicom_series_gets_a_seg_and_the_files_asked_for(cohort):
    labelmap, seg = (cohort / name for name in table(cohort)[5]["segmentation"].split("; "))
    assert pydicom.dcmread(seg).pixel_array.sum() == np.count_nonzero(nrrd.read(str(labelmap))[0])
    endings = {path.name.removeprefix(seg.stem) for path in seg.parent.glob(f"{seg.stem}*")}
    assert endings == {".dcm", ".seg.nrrd", ".json", ".png", "_liver.stl", "_spleen.stl"}
    assert [*json.loads(seg.with_suffix(".json").read_text())["organs"]] == ["liver", "spleen"]


def test_only_a_dicom_seg_names_the_patient(cohort):
    marks = [b"774411", b"ller^Zo"]
    named = [path for path in cohort.rglob("*.*") if any(mark in path.read_bytes() + bytes(path) for mark in marks)]
    assert {path.suffix for path in named} == {".dcm"}


def test_a_second_run_redoes_nothing_and_takes_no_result_for_a_scan(cohort):
    before, rows = written(cohort), table(cohort)
    assert batch(cohort.parent, cohort, *OPTIONS, "--organ", "liver", "--device", "cpu") == 0
    assert (written(cohort), table(cohort)) == (before, rows)


@pytest.mark.parametrize("change", ["--organ left_kidney", "--beta 8", "--format nii", "--modality CT", "--mesh ply"])
def test_changed_settings_are_refused_by_name(cohort, change, capsys):
    before = (cohort / "volumes.csv").stat().st_mtime_ns
    assert batch(cohort.parent, cohort, *OPTIONS, *change.split()) == 2
    assert f"other settings: {change.split()[0]}" in capsys.readouterr().err
    assert (cohort / "volumes.csv").stat().st_mtime_ns == before


def test_other_scans_and_a_second_batch_at_once_are_refused(cohort, scans, capsys):
    assert batch(scans(1), cohort, *OPTIONS) == 2
    assert "holds the results of" in capsys.readouterr().err
    with FileLock(cohort / ".lock"):
        assert batch(cohort.parent, cohort, *OPTIONS) == 2
    assert "Another batch" in capsys.readouterr().err


def test_a_folder_of_an_earlier_version_keeps_its_results_and_says_who_made_them(scans, tmp_path, capsys):
    folder, output = scans(2), tmp_path / "out"
    batch(folder, output)
    kept, lost = (output / row["segmentation"] for row in table(output))
    lost.unlink()
    before, settings = written(output)[kept], output / "deepaction-batch.json"

    def begun_by(version):
        begun = json.loads(settings.read_text())
        begun["settings"] |= {"version": version, "model ct_liver": "another"}
        settings.write_text(json.dumps(begun))

    begun_by("0.1.0")
    assert batch(folder, output, "--beta", "8") == 2
    assert batch(folder, output) == 0
    assert [row["message"] for row in table(output)] == ["Made by DeepAction 0.1.0.", ""]
    assert written(output)[kept] == before and lost.exists()
    begun_by("99.0")
    assert batch(folder, output) == 2
    assert "version" in capsys.readouterr().err


def test_a_changed_model_is_refused(scans, tmp_path, capsys):
    folder, model = scans(1), shutil.copy(model_path("ct_liver"), tmp_path / "own.npz")
    assert batch(folder, tmp_path / "out", "--model", model) == 0
    shutil.copy(model_path("multimodal"), model)
    assert batch(folder, tmp_path / "out", "--model", model, "--organ", "liver") == 2
    assert "other settings: --model" in capsys.readouterr().err


def test_changed_inputs_and_lost_outputs_are_done_again_and_edits_are_kept(scans, tmp_path):
    folder, output = scans(4), tmp_path / "out"
    batch(folder, output)
    kept, lost, changed, gone = (output / row["segmentation"] for row in table(output))
    before = written(output)
    changed.write_text("edited by hand")
    lost.unlink()
    write_image(small_scan().to_image() * 0, folder / "ct2.nii")
    os.rename(folder / "ct3.nii", folder / "ct4.nii")

    batch(folder, output)
    rows = {row["path"]: row["status"] == "done" for row in table(output)}
    assert rows == {"ct0.nii": True, "ct1.nii": True, "ct2.nii": False, "ct4.nii": True}
    assert written(output)[kept] == before[kept] and lost.exists() and gone.exists() and not changed.exists()
    assert [path.read_text() for path in output.glob("superseded/*/*")] == ["edited by hand"]


def test_a_scan_that_failed_is_tried_again(scans, tmp_path, monkeypatch):
    def no_memory(*arguments):
        raise MemoryError

    folder = scans(1)
    with monkeypatch.context() as patch:
        patch.setattr("deepaction.batch.result_files.write_segmentation", no_memory)
        assert batch(folder, tmp_path / "out") == 2
    assert "MemoryError" in table(tmp_path / "out")[0]["message"]
    assert batch(folder, tmp_path / "out") == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [("--organ lung", "'lung'"), ("--jobs 0", "--jobs"), ("--beta -1", "beta must"), ("--device tpu", "'tpu'")],
)
def test_a_bad_option_ends_the_batch_and_binds_no_later_one(scans, tmp_path, options, message, capsys):
    folder = scans(1)
    assert batch(folder, tmp_path / "out", *options.split()) == 2
    assert message in capsys.readouterr().err
    (folder / "ct0.nii").write_text("cut")
    batch(folder, tmp_path / "out")
    assert table(tmp_path / "out")[0]["status"] == "failed"


def test_no_file_of_the_users_is_replaced(scans, tmp_path, capsys):
    folder = scans(1)
    (tmp_path / "volumes.csv").write_text("mine")
    assert batch(folder, tmp_path) == batch(folder, folder) == 2
    errors = capsys.readouterr().err
    assert "already holds volumes.csv" in errors and "among the scans" in errors
    assert (tmp_path / "volumes.csv").read_text() == "mine" and os.listdir(folder) == ["ct0.nii"]


def test_headers_that_allow_no_seg_cost_the_row_nothing_else(tmp_path):
    write_series(tmp_path / "scans", small_scan(), SOPClassUID="1.2.3.4.5.6")
    assert batch(tmp_path / "scans", tmp_path / "out", "--format", "dcm") == 0
    (row,) = table(tmp_path / "out")
    assert row["status"] == "done" and float(row["liver_ml"]) > 1000 and "No DICOM SEG" in row["message"]
    assert nrrd.read(str(tmp_path / "out" / row["segmentation"]))[0].any()


@pytest.mark.parametrize(
    "writer",
    [
        "result_files.write_segmentation",
        "result_files.write_mesh",
        "result_files.write_picture",
        "one_scan.OutputFolder.save",
    ],
)
def test_a_failed_export_keeps_the_rows_figures_and_is_tried_again(scans, tmp_path, monkeypatch, writer):
    def full_disk(*arguments):
        raise deepaction.InputError("No space left on device.")

    folder, output = scans(1), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(f"deepaction.batch.{writer}", full_disk)
        batch(folder, output, "--mesh", "stl")
    (failed,), page = table(output), (output / "index.html").read_text()
    assert (failed["status"], failed["message"]) == ("failed", "No space left on device.")
    assert batch(folder, output, "--mesh", "stl") == 0
    (done,) = table(output)
    assert failed["liver_ml"] == done["liver_ml"] and f"liver: {float(done['liver_ml']):.0f} ml" in page
    assert failed["segmentation"] == ("" if "segmentation" in writer else done["segmentation"])


def test_a_folder_that_version_0_1_wrote_resumes(tmp_path):
    """The archive's scans were blanked after its run, so a scan that is done again is not found."""
    with tarfile.open(Path(__file__).with_name("version_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    scans, output = tmp_path / "scans", tmp_path / "results"
    old, results = table(output), {path: path.read_bytes() for path in output.glob("segmentations/*")}
    write_image(small_scan().to_image(), scans / "the_new_one.nii")

    assert batch(scans, output) == 0
    *kept, new = table(output)
    released = [dict(islice(row.items(), len(old[0]))) for row in kept]
    assert released == [row | {"message": "Made by DeepAction 0.1.0."} for row in old] and len(kept) == 2
    assert new["status"] == "done" and (output / "index.html").read_text().count("<img") == 3
    assert all(path.read_bytes() == content for path, content in results.items())
