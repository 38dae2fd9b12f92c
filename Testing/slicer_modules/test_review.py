"""Reviewing a batch's results, by clicks."""

import shutil

import numpy as np
import pytest
from batch.conftest import ThreadWorkers
from batch.generated import batch, small_scan, table

from deepaction.batch.review import Cohort
from deepaction.files.images import read_volume, write_image
from deepaction.files.segments import terminology
from deepaction.geometry.volume import Volume
from deepaction.organs import ORGANS


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root, scan = tmp_path_factory.mktemp("finished"), small_scan()
    noisy = scan.array + np.random.default_rng(0).normal(0, 90, scan.array.shape).astype(np.int16)
    write_image(scan.to_image(), root / "scans/clean.nii")
    write_image(Volume(noisy, scan.ijk_to_ras).to_image(), root / "scans/noisy.nii")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepaction.batch.batch.LocalWorkers", ThreadWorkers)
        assert batch(root / "scans", root / "results", "--organ", "liver", "spleen") == 0
    return root


@pytest.fixture
def results(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    settings = tmp_path / "results/deepaction-batch.json"
    settings.write_text(settings.read_text().replace(str(finished), str(tmp_path)))
    return tmp_path / "results"


@pytest.fixture
def reviewer(user, results):
    """The user, with the least certain scan open."""
    user.click("Review a cohort")
    user.click_for_file("Open batch", results)
    return user


def verdicts(results):
    return {row["path"]: row["verdict"] for row in table(results)}


def paint_a_corner(logic, name="Liver"):
    from slicer_modules.scenes import paint, voxels

    paint(logic.output, name, logic.volume)
    return voxels(logic.output, logic.volume, name)


def test_a_cohort_is_reviewed_least_certain_first_and_leaves_the_users_nodes_alone(module, user, volume, results):
    import slicer
    from slicer_modules.scenes import census, rows, voxels

    logic, before, cohort = module.logic, census(), Cohort(results)
    first, line = cohort.open(cohort.queue()[0]), table(results)[1]
    user.click("Review a cohort")
    user.click_for_file("Open batch", results)
    assert logic.volume.GetName() == "noisy.nii" == line["path"] and logic.organ == first.doubtful_organ
    for name in "Red", "Yellow", "Green":
        view = user.application.views[name]
        middle = user.position_of((view.width() / 2, view.height() / 2), name)
        assert middle == pytest.approx(first.doubtful_spot, abs=5)
    shown = " ".join(rows(user)["Liver"].values())
    assert all(f"{float(line[x]):.0f}" in shown for x in ("liver_ml", "liver_low_ml", "liver_median_intensity"))

    for tool, offset in ("Include", 8), ("Exclude", -8):
        user.click(tool)
        user.click_at(first.doubtful_spot + np.array([offset, offset, 0]))
    organ, corrected = logic.organ, voxels(logic.output, logic.volume, logic.organ.capitalize())
    user.click("Accept")
    line = table(results)[1]
    assert line["verdict"] == "accepted" and organ in line["corrected"]
    assert np.array_equal(read_volume(results / line["segmentation"]).array == 1 + (organ == "spleen"), corrected)
    assert logic.volume.GetName() == "clean.nii" and module.panel.review._ui.reviewed_bar.text == "1 of 2 reviewed"

    user.click("Previous scan")
    assert user.reads("Review state") == "This scan was accepted."
    assert np.array_equal(voxels(logic.output, logic.volume, organ.capitalize()), corrected)
    user.click("Next scan")
    user.click("Reject")
    assert verdicts(results) == {"clean.nii": "rejected", "noisy.nii": "accepted"}
    assert user.reads("Review state").startswith("Every scan has a verdict")
    assert census() == before and slicer.mrmlScene.IsNodePresent(volume)


def test_leaving_a_scan_with_corrections_asks_first(module, reviewer, results):
    logic, painted = module.logic, paint_a_corner(module.logic)
    for leave in "Next scan", "End review":
        with reviewer.answering("Cancel") as asked:
            reviewer.click(leave)
        assert asked == ["Your corrections of noisy.nii are not saved."] and logic.volume.GetName() == "noisy.nii"
    with reviewer.answering("Accept"):
        reviewer.choose("Scan", reviewer.find("Scan").itemText(1))
    assert np.array_equal(read_volume(results / table(results)[1]["segmentation"]).array == 1, painted)

    paint_a_corner(logic)
    with reviewer.answering("Discard") as asked:
        reviewer.click("End review")
    assert asked and verdicts(results) == {"clean.nii": "", "noisy.nii": "accepted"}
    reviewer.click("Review a cohort")
    reviewer.click_for_file("Open batch", results)
    assert logic.volume.GetName().startswith("clean.nii")


def test_an_organ_that_the_batch_lacks_is_segmented_and_saved_beside_the_others(module, reviewer, results):
    before = table(results)[1]
    for click in "Liver", "Left kidney", "Segment left kidney", "Accept":
        reviewer.click(click)
    after = table(results)[1]
    assert float(after["left_kidney_ml"]) > 50 and after["corrected"] == "left_kidney"
    assert (after["liver_ml"], after["spleen_ml"]) == (before["liver_ml"], before["spleen_ml"])


def test_segmenting_an_organ_again_can_replace_the_batchs(module, reviewer, results):
    from slicer_modules.scenes import names, voxels

    logic, painted = module.logic, paint_a_corner(module.logic)
    with reviewer.answering("Replace") as asked:
        reviewer.click("Segment liver")
    liver = voxels(logic.output, logic.volume)
    assert len(asked) == 1 and names(logic.output) == ["Liver", "Spleen"] and liver.sum() < painted.sum()
    reviewer.click("Accept")
    assert np.array_equal(read_volume(results / table(results)[1]["segmentation"]).array == 1, liver)


def test_a_renamed_organ_is_saved_once_its_terminology_agrees(module, reviewer, results):
    segment, before = module.logic.output.GetSegmentation().GetSegment("spleen"), table(results)[1]
    segment.SetName("Left kidney")
    with reviewer.answering("OK") as errors:
        reviewer.click("Accept")
    assert errors[0].startswith("“Left kidney” has the terminology of the spleen") and table(results)[1] == before
    segment.SetTerminology(terminology(ORGANS["left_kidney"]))
    reviewer.click("Accept")
    assert (table(results)[1]["left_kidney_ml"], table(results)[1]["spleen_ml"]) == (before["spleen_ml"], "")


def test_a_changed_modality_is_saved(module, reviewer, results):
    assert (table(results)[1]["modality"], table(results)[1]["intensity_unit"]) == ("CT", "HU")
    module.logic.modality = "MR"
    with reviewer.answering("Accept") as asked:
        reviewer.click("Next scan")
    assert asked and (table(results)[1]["modality"], table(results)[1]["intensity_unit"]) == ("MR", "")
    assert module.logic.modality == "CT"
    reviewer.click("Previous scan")
    assert module.logic.modality == "MR"


def test_a_second_click_while_the_next_scan_loads_does_not_accept_it(reviewer, results):
    from PyQt5.QtCore import QTimer

    QTimer.singleShot(0, reviewer.find("Accept").click)
    reviewer.find("Accept").click()
    reviewer.settle()
    assert verdicts(results) == {"clean.nii": "", "noisy.nii": "accepted"}


def test_a_segment_that_is_no_organ_can_stay_in_the_scene(module, reviewer, results):
    import slicer

    logic = module.logic
    scan, segmentation = logic.volume, logic.output
    segmentation.GetSegmentation().AddEmptySegment("Tumour", "Tumour")
    paint_a_corner(logic, "Tumour")
    with reviewer.answering("Keep") as asked:
        reviewer.press("Ctrl+Return")
    assert "“Tumour”" in asked[0] and verdicts(results)["noisy.nii"] == "accepted"
    assert all(map(slicer.mrmlScene.IsNodePresent, (scan, segmentation))) and logic.volume.GetName() == "clean.nii"


def test_what_cannot_be_saved_plainly_gets_no_verdict(module, reviewer, results):
    import slicer

    def refusal():
        with reviewer.answering("OK") as errors:
            reviewer.click("Accept")
        return errors[0]

    logic = module.logic
    logic.output.GetSegmentation().AddEmptySegment("second", "spleen")
    paint_a_corner(logic, "spleen")
    assert refusal().startswith("Two segments hold the spleen")
    slicer.mrmlScene.RemoveNode(logic.output)
    assert "changed or removed in the scene" in refusal()
    slicer.mrmlScene.Clear()
    assert reviewer.reads("Review state").startswith("No scan is open") and not reviewer.find("Accept").isEnabled()
    reviewer.click("Next scan")
    assert logic.volume.GetName() == "clean.nii" and not any(verdicts(results).values())


def test_moved_scans_are_asked_for_and_an_unreadable_one_can_be_passed(module, reviewer, results, tmp_path):
    moved = (tmp_path / "scans").rename(tmp_path / "moved")
    with reviewer.answering("Choose the folder…") as asked:
        reviewer.click_for_file("Next scan", moved)
    assert "clean.nii is no longer in" in asked[0] and module.logic.volume.GetName() == "clean.nii"

    (moved / "noisy.nii").write_text("cut")
    with reviewer.answering("OK") as errors:
        reviewer.click("Accept")
    assert errors[0].startswith("Cannot read") and verdicts(results)["clean.nii"] == "accepted"
    reviewer.click("Next scan")
    assert module.logic.volume.GetName().startswith("clean.nii")
    reviewer.click("Review a cohort")
    with reviewer.answering("OK") as errors:
        reviewer.click_for_file("Open batch", moved)
    assert "not the output of" in errors[0] and reviewer.find("Accept").isEnabled()


def test_an_automatic_file_that_was_edited_and_saved_in_slicer_opens_with_its_edits(application, results, tmp_path):
    import slicer
    from slicer_modules.scenes import add_volume, on_grid, paint, voxels

    cohort, scan = Cohort(results), read_volume(tmp_path / "scans/noisy.nii")
    path, volume = str(results / cohort.queue()[0].result.segmentations[0]), add_volume(scan)
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(path)
    paint(node, "Spleen", volume)
    liver = voxels(node, volume, "Liver")
    node.GetSegmentation().AddEmptySegment("Lobe", "Lobe")
    node.GetSegmentation().SeparateSegmentLabelmap("Lobe")
    slicer.util.updateSegmentBinaryLabelmapFromArray(liver.astype(np.uint8), node, "Lobe", volume)
    assert node.GetSegmentation().GetNumberOfLayers() > 1 and node.GetStorageNode().WriteData(node)

    opened = cohort.open(cohort.queue()[0])
    assert np.array_equal(on_grid(opened.masks["spleen"], scan), voxels(node, volume, "Spleen"))
    assert np.array_equal(on_grid(opened.masks["liver"], scan), liver) and [*opened.automatic_masks] == ["liver"]
