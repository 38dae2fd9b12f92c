import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import nrrd
import numpy as np
import pydicom
import pytest
from batch.generated import batch, small_scan, table, write_series
from vtkmodules.vtkFiltersCore import vtkMassProperties
from vtkmodules.vtkIOGeometry import vtkSTLReader

import deepaction
from deepaction import InputError, Volume
from deepaction.batch import overview
from deepaction.batch.review import Cohort
from deepaction.files.batch_folder import ScansNotFound
from deepaction.files.dataset import find_cases, label_values
from deepaction.files.images import read_volume, write_image
from deepaction.geometry.masks import uncropped
from deepaction.schema import build
from deepaction.segmentation.evaluate import evaluate
from deepaction.segmentation.model import load_model
from deepaction.training.reading import read_patients
from deepaction.training.recipe import load_recipe
from deepaction.training.segment_recipe import SegmentRecipe

pytestmark = pytest.mark.usefixtures("in_process")
OPTIONS = ["--organ", "liver", "spleen", "--format", "dcm", "nii.gz", "--mesh", "stl", "--report", "--picture"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, in_process):
    root, scan = tmp_path_factory.mktemp("finished"), small_scan()
    write_image(scan.to_image(), root / "scans/a.nii")
    write_image(Volume(np.full_like(scan.array, -1000), scan.ijk_to_ras).to_image(), root / "scans/empty.nrrd")
    (root / "scans/cut.nii").write_text("cut")
    write_series(root / "scans/study", scan.crop((0, 0, 0), (*scan.size[:2], 30)))
    assert batch(root / "scans", root / "results", *OPTIONS) == 0
    return root


@pytest.fixture
def results(finished, tmp_path):
    """A copy that has moved along with its scans. The original is hidden from it."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    settings = tmp_path / "results/deepaction-batch.json"
    settings.write_text(settings.read_text().replace(str(finished), str(tmp_path / "gone")))
    return tmp_path / "results"


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("version_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def opened(cohort, path):
    return cohort.open(next(row for row in cohort.queue() if row.result.path == path))


def without_top(masks, organ="liver"):
    voxels = masks[organ].array.copy()
    voxels[-4:] = 0
    return masks | {organ: Volume(voxels, masks[organ].ijk_to_ras)}


def review(folder, path, verdict="accepted", change=without_top):
    cohort = Cohort(folder)
    scan = opened(cohort, path)
    saved = cohort.save(scan, change(scan.masks), verdict)
    cohort.write_overviews()
    return saved


def line(folder, path):
    return next(row for row in table(folder) if row["path"] == path)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ml(mask):
    return mask.array.sum() * mask.voxel_ml


def test_the_table_has_the_figures_of_the_result(finished):
    result, row = deepaction.segment(finished / "scans/a.nii", ["liver", "spleen"]), line(finished / "results", "a.nii")
    report = result.report()
    liver, both = report["organs"]["liver"], report["liver_to_spleen"]
    assert [float(row["liver_low_ml"]), float(row["liver_high_ml"])] == liver["volume_range_ml"]
    for figure in "mean_intensity", "median_intensity", "craniocaudal_mm":
        assert float(row[f"liver_{figure}"]) == liver[figure]
    assert float(row["liver_to_spleen_ratio"]) == both["ratio"]
    assert float(row["liver_minus_spleen_hu"]) == both["difference_hu"]
    assert row["intensity_unit"] == report["intensity_unit"] == "HU"

    scan = opened(Cohort(finished / "results"), "a.nii")
    worst = max(result.organs, key=lambda name: result.organs[name].expected_surface_error_mm)
    assert scan.doubtful_organ == worst
    assert scan.doubtful_spot == pytest.approx(result.organs[worst].least_certain, abs=0.1)


def test_the_queue_has_the_least_certain_first_and_a_verdict_keeps_its_order(results):
    def doubt(row):
        flags = row["liver_flags"] + row["spleen_flags"]
        return "check this" in flags, max(float(row[f"{x}_expected_error_mm"] or 0) for x in ("liver", "spleen"))

    expected = [row["path"] for row in sorted(table(results), key=doubt, reverse=True) if row["status"] != "failed"]
    assert [row.result.path for row in Cohort(results).queue()] == expected and expected[-1] == "empty.nrrd"
    review(results, expected[0])
    assert [row.result.path for row in Cohort(results).queue()] == expected


def test_a_correction_goes_into_every_file_and_the_automatic_result_stays(results):
    automatic, before = contents(results / "segmentations"), table(results)
    saved = review(results, "study/")
    row, liver, old = line(results, "study/"), saved.masks["liver"], before[-1]
    assert table(results)[:-1] == before[:-1] and contents(results / "segmentations") == automatic
    assert (row["verdict"], row["corrected"], row["liver_low_ml"]) == ("accepted", "liver", "")
    assert float(row["liver_ml"]) == pytest.approx(ml(liver), abs=0.06) and ml(liver) < float(old["liver_ml"]) - 50
    assert float(row["liver_craniocaudal_mm"]) < float(old["liver_craniocaudal_mm"])
    assert (row["liver_automatic_ml"], row["automatic_segmentation"]) == (old["liver_ml"], old["segmentation"])
    assert [row[x] for x in ("spleen_ml", "spleen_low_ml")] == [old[x] for x in ("spleen_ml", "spleen_low_ml")]
    assert f"<b>{ml(liver):.0f} ml</b>" in (results / "index.html").read_text()

    nifti, seg, seg_nrrd = (results / name for name in row["segmentation"].split("; "))
    for path in nifti, seg_nrrd:
        assert np.array_equal(read_volume(path).array == 1, uncropped(liver, saved.scan).array)
    dataset = pydicom.dcmread(seg)
    assert dataset.pixel_array.sum() == sum(mask.array.sum() for mask in saved.masks.values())
    assert [one.SegmentAlgorithmType for one in dataset.SegmentSequence] == ["SEMIAUTOMATIC", "AUTOMATIC"]
    report = json.loads(seg.with_suffix(".json").read_text())
    assert report["organs"]["liver"]["volume_ml"] == float(row["liver_ml"]) and report["verdict"] == "accepted"
    assert report["organs"]["liver"]["expected_dice"] is None and report["organs"]["spleen"]["steps"]
    reader, mass = vtkSTLReader(), vtkMassProperties()
    reader.SetFileName(str(seg.with_name(f"{seg.stem}_liver.stl")))
    mass.SetInputConnection(reader.GetOutputPort())
    assert mass.GetVolume() / 1000 == pytest.approx(ml(liver), rel=0.03)
    assert seg.with_name(spleen := f"{seg.stem}_spleen.stl").read_bytes() == automatic[Path(spleen)]
    assert seg.with_suffix(".png").read_bytes() != automatic[Path(f"{seg.stem}.png")]

    again = opened(Cohort(results), "study/")
    assert not again.differs_from(saved.masks) and again.differs_from(without_top(saved.masks, "spleen"))
    assert [*again.automatic_masks] == ["spleen"]


def test_a_second_verdict_replaces_the_first_and_keeps_its_files(results):
    first = review(results, "a.nii")
    files = contents(results / "accepted")
    second = review(results, "a.nii", "rejected", lambda masks: masks)
    assert line(results, "a.nii")["verdict"] == "rejected" and not contents(results / "accepted")
    assert contents(next(results.glob("superseded/*"))) == files
    assert not second.differs_from(first.masks) and second.row.corrected == ["liver"]


def test_a_grown_organ_takes_voxels_from_its_neighbour_and_a_new_one_does_not(results):
    masks = opened(Cohort(results), "a.nii").masks
    piece = Volume(masks["liver"].array - without_top(masks)["liver"].array, masks["liver"].ijk_to_ras)
    saved = review(results, "a.nii", change=lambda masks: {"left_kidney": piece, **masks})
    assert saved.row.corrected == []
    saved = review(results, "a.nii", change=lambda masks: masks | {"spleen": piece})
    assert ml(saved.masks["spleen"]) == pytest.approx(ml(piece))
    assert ml(saved.masks["liver"]) == pytest.approx(ml(masks["liver"]) - ml(piece))


def test_an_organ_can_be_added_or_removed(results):
    masks = review(results, "a.nii", change=lambda masks: masks).masks
    review(results, "a.nii", change=lambda masks: {"liver": masks["liver"], "left_kidney": masks["spleen"]})
    row = line(results, "a.nii")
    assert (row["spleen_flags"], row["corrected"]) == ("not found", "left_kidney, spleen")
    assert row["left_kidney_ml"] == row["spleen_automatic_ml"]
    assert np.unique(read_volume(results / row["segmentation"].split("; ")[0]).array).tolist() == [0, 1, 4]

    review(results, "empty.nrrd", change=lambda nothing: {"spleen": masks["spleen"]})
    assert [line(results, "empty.nrrd")[x] for x in ("status", "spleen_ml")] == ["done", row["spleen_automatic_ml"]]
    review(results, "empty.nrrd", change=lambda masks: {})
    assert [line(results, "empty.nrrd")[x] for x in ("status", "verdict")] == ["not found", "accepted"]


def test_a_batch_that_redoes_a_reviewed_scan_leaves_the_review_alone(results, tmp_path):
    review(results, "a.nii")
    files, row = contents(results / "accepted"), line(results, "a.nii")
    os.utime(tmp_path / "scans/a.nii", (1, 1))
    assert batch(tmp_path / "scans", results, *OPTIONS) == 0
    assert any(results.glob("superseded/*/*.stl"))
    assert contents(results / "accepted") == files and line(results, "a.nii") == row

    write_image(Volume(small_scan().array + 5, small_scan().ijk_to_ras).to_image(), tmp_path / "scans/a.nii")
    with pytest.raises(InputError, match="has changed since it was segmented"):
        opened(Cohort(results), "a.nii")
    with pytest.raises(InputError, match="has changed since it was accepted"):
        find_cases(results)[0].read()
    assert batch(tmp_path / "scans", results, *OPTIONS) == 0
    assert line(results, "a.nii")["verdict"] == "" and "review it again" in line(results, "a.nii")["message"]
    assert contents(results / "accepted") == files
    review(results, "a.nii")
    assert [line(results, "a.nii")[x] for x in ("verdict", "message")] == ["accepted", row["message"]]


def test_a_review_during_a_batch_loses_neither_its_own_work_nor_the_batchs(scans, tmp_path, monkeypatch):
    """The first scan is reviewed while the second is segmented, and the second while the last table is written."""
    folder, output = scans(2), tmp_path / "out"
    segment, write_table, seen = deepaction.batch.one_scan._segment, overview.write_table, []

    def segment_beside_a_review(plan, volume):
        if Cohort(output).queue():
            review(output, "ct0.nii")
            seen.extend((row["status"], row["verdict"]) for row in table(output))
            monkeypatch.setattr(overview, "write_table", write_beside_a_review)
        return segment(plan, volume)

    def write_beside_a_review(*stale):
        monkeypatch.setattr(overview, "write_table", write_table)
        review(output, "ct1.nii", "rejected")
        write_table(*stale)

    monkeypatch.setattr("deepaction.batch.one_scan._segment", segment_beside_a_review)
    assert batch(folder, output) == 0
    assert seen == [("done", "accepted"), ("waiting", "")]
    assert [(row["status"], row["verdict"]) for row in table(output)] == [("done", "accepted"), ("done", "rejected")]


@pytest.mark.parametrize("step", ["deepaction.batch.result_files.write_picture", "pathlib.Path.rename"])
def test_a_save_that_fails_leaves_the_earlier_review(results, monkeypatch, step):
    review(results, "a.nii")
    before, rename = contents(results), Path.rename

    def full_disk(path, *arguments):
        if step.endswith("rename") and not path.name.startswith(".review"):
            return rename(path, *arguments)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(step, full_disk)
    with pytest.raises(InputError, match="No space left"):
        review(results, "a.nii", "rejected")
    assert contents(results) == before


def test_a_crash_loses_only_the_open_scan_and_a_review_needs_only_what_slicer_bundles(results):
    script = """if True:
        import os, sys
        sys.modules.update(dict.fromkeys(["torch", "filelock", "matplotlib", "nibabel", "nrrd", "distributed"]))
        from deepaction.batch import result_files, review
        cohort = review.Cohort(sys.argv[1])
        for row in sorted(cohort.queue(), key=lambda row: row.result.path, reverse=True)[::2]:
            scan = cohort.open(row)
            cohort.save(scan, scan.masks, "accepted")
            cohort.write_overviews()
            result_files.write_picture = lambda *arguments: os._exit(9)
    """
    assert subprocess.run([sys.executable, "-c", script, results], check=False).returncode == 9
    verdicts = {row.result.path: row.verdict for row in Cohort(results).queue()}
    assert verdicts == {"study/": "accepted", "a.nii": "", "empty.nrrd": ""}
    assert line(results, "study/")["verdict"] == "accepted" and len(find_cases(results)) == 1


def test_a_damaged_review_is_reported_in_its_row(results):
    review(results, "a.nii")
    next(results.glob("accepted/*/review.json")).write_text("{")
    Cohort(results).write_overviews()
    assert line(results, "a.nii")["message"].startswith("Its review is damaged")


def test_scans_that_have_moved_are_found_again_by_the_review_the_batch_and_training(results, tmp_path):
    review(results, "study/")
    moved, cohort = (tmp_path / "scans").rename(tmp_path / "moved"), Cohort(results)
    row = cohort.queue()[0]
    for attempt in lambda: cohort.open(row), lambda: find_cases(results):
        with pytest.raises(ScansNotFound):
            attempt()
    with pytest.raises(InputError, match="does not hold"):
        cohort.relocate(tmp_path, row)
    assert cohort.relocate(moved, row).masks and opened(Cohort(results), "study/").masks
    assert find_cases(results)[0].read()[1].array.any()
    assert batch(moved, results, *OPTIONS) == 0 and not (results / "superseded").exists()


def test_only_accepted_scans_and_their_organs_count_as_labelled(results):
    with pytest.raises(InputError, match="has been accepted"):
        find_cases(results)
    saved = review(results, "study/", change=lambda masks: {"liver": without_top(masks)["liver"]})
    review(results, "a.nii", "rejected")
    review(results, "empty.nrrd", change=lambda masks: masks)
    (case,) = find_cases(results)
    scan, labels = case.read()
    assert np.array_equal(scan.array, saved.scan.array)
    assert np.array_equal(labels.array, uncropped(saved.masks["liver"], scan).array)
    assert label_values(results, {"liver": (6,), "spleen": (1,)}) == {"liver": (1,), "spleen": ()}
    (scored,) = evaluate(results, ["liver", "spleen"])
    kept, automatic = ml(saved.masks["liver"]), saved.row.automatic.organs["liver"].volume_ml
    assert scored.scores.dice == pytest.approx(200 * kept / (kept + automatic), abs=0.5)


def test_the_fine_tuning_recipe_starts_from_the_shipped_model_and_reads_a_batch(results):
    recipe = build(SegmentRecipe, load_recipe("ct_liver_fine_tuning"))
    assert recipe.model_spec.levels == load_model(recipe.start_from, "numpy").spec.levels
    saved = review(results, "a.nii")
    (patient,) = read_patients([results], recipe)
    assert ml(patient.masks["liver"]) == ml(saved.masks["liver"]) and patient.absent == ()


@pytest.mark.parametrize("ending", ["dcm", "nii.gz"])
def test_a_tilted_series_with_missing_slices_is_read_back_from_its_only_file(tmp_path, ending):
    scan = small_scan()
    tilted = Volume(
        scan.array, np.array([[1, 0, 0, 0], [0, 1, 0.173, 0], [0, 0, 1, 0], [0, 0, 0, 1]]) @ scan.ijk_to_ras
    )
    write_series(tmp_path / "scans", tilted, [k for k in range(len(scan.array)) if k not in (12, 20)])
    assert batch(tmp_path / "scans", tmp_path / "out", "--organ", "liver", "spleen", "--format", ending) == 0
    result, read_back = (
        deepaction.segment(tmp_path / "scans", ["liver", "spleen"]),
        opened(Cohort(tmp_path / "out"), "./"),
    )
    for name, organ in result.organs.items():
        ours, theirs = (uncropped(mask, result.scan).array for mask in (organ.mask, read_back.masks[name]))
        assert ml(read_back.masks[name]) == pytest.approx(organ.volume_ml, rel=0.02)
        assert np.count_nonzero((ours != theirs).any(axis=(1, 2))) <= (2 if ending == "dcm" else 0)


def test_a_folder_of_version_0_1_is_reviewed_with_its_failed_rows_and_its_edited_files(released, tmp_path):
    results = released
    with (results / "volumes.csv").open("a", newline="") as file:
        file.write('"\'1.nii","","failed","","","","","","","Cannot read 1.nii."\r\n')
    edited = str(results / table(results)[0]["segmentation"])
    labels, header = nrrd.read(edited)
    labels[..., 20:] = 0
    nrrd.write(edited, labels, header)

    for path in "ct.nii", "study/":
        saved = review(results, path, change=lambda masks: masks)
        assert saved.scan.mm_outside(saved.doubtful_spot) < 0
    columns = "path", "status", "verdict", "corrected", "liver_automatic_ml", "message"
    assert [[row[name] for name in columns] for row in table(results)] == [
        ["ct.nii", "done", "accepted", "liver", "1852.0", ""],
        ["study/", "done", "accepted", "", "1852.0", ""],
        ["'1.nii", "failed", "", "", "", "Cannot read 1.nii."],
    ]
    assert float(table(results)[0]["liver_ml"]) < 1500 and table(results)[1]["liver_ml"] == "1852.0"
    assert batch(tmp_path / "scans", results) == 0
    assert [row["verdict"] for row in table(results)] == ["accepted"] * 2


def test_the_label_of_an_own_models_organ_is_kept_though_version_0_1_did_not_record_it(released):
    for path in released / "deepaction-batch.json", released / "volumes.csv", *released.glob("progress/*.json"):
        path.write_text(path.read_text().replace("model multimodal", "--model").replace("liver", "bean"))
    path = next(released.glob("segmentations/ct*"))
    labels = read_volume(path)
    write_image(Volume(labels.array * 5, labels.ijk_to_ras).to_image(), path)
    assert review(released, "ct.nii", change=lambda masks: masks).row.corrected == []
    assert label_values(released, {"bean": (7,)}) == {"bean": (5,)}
    assert np.array_equal(find_cases(released)[0].read()[1].array, labels.array * 5)


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="not the output of `deepaction batch`"):
        Cohort(tmp_path)
    (tmp_path / "deepaction-batch.json").write_text("[]")
    with pytest.raises(InputError, match="damaged"):
        Cohort(tmp_path)
