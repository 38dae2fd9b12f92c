"""The table of figures, and the buttons below it."""

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.files.export import write_segmentation


@pytest.fixture(scope="module")
def both(demo):
    return deepaction.segment(demo, ["liver", "spleen"])


def copied(user):
    """The clipboard after Copy, as {name: {heading: text}}."""
    user.click("Copy")
    headings, *lines = (line.split("\t") for line in user.application.qt.clipboard().text().splitlines())
    return {line[0]: dict(zip(headings, line, strict=True)) for line in lines}


def assert_as_reported(rows, result):
    report = result.report()
    for name, organ in report["organs"].items():
        expected = organ["volume_ml"], *organ["volume_range_ml"], organ["mean_intensity"], organ["median_intensity"]
        expected += organ["craniocaudal_mm"], organ["expected_surface_error_mm"]
        assert tuple(map(float, list(rows[name.capitalize()].values())[1:8])) == expected
    assert float(rows["Liver"]["Liver / spleen"]) == report["liver_to_spleen"]["ratio"]
    assert float(rows["Spleen"]["Parenchyma (HU)"]) == report["liver_to_spleen"]["spleen_hu"]


def test_the_table_the_clipboard_and_the_table_node_hold_the_engines_figures(user, application, module, both):
    module.logic.segment(organs=["liver", "spleen"])
    liver = both.organs["liver"]
    low, high = liver.measurements.volume_range_ml
    assert scenes.rows(user)["Liver"] == {
        "Volume ml": f"{liver.volume_ml:.0f}",
        "95 % range ml": f"{low:.0f}\N{EN DASH}{high:.0f}",
        "Mean HU": f"{liver.mean_intensity:.0f}",
        "Median HU": f"{liver.measurements.median_intensity:.0f}",
        "Length mm": f"{liver.measurements.craniocaudal_mm:.0f}",
        "Flags": "",
    }
    square = user.find("Organs").item(1, 0).icon().pixmap(12).toImage()
    assert square.pixelColor(5, 5).getRgb()[:3] == (157, 108, 162)
    assert f"= {both.liver_to_spleen.ratio:.2f}" in user.reads("Attenuation")
    assert f"{liver.expected_surface_error_mm:.1f} mm on average" in user.reads("Result")
    assert_as_reported(copied(user), both)

    user.click("To table")
    node = slicer.mrmlScene.GetNodeByID(slicer.app.applicationLogic().GetSelectionNode().GetActiveTableID())
    assert slicer.util.arrayFromTableColumn(node, "Volume (ml)").tolist() == [
        round(organ.volume_ml, 1) for organ in both.organs.values()
    ]
    assert node.GetCellText(1, 0) == "Spleen"
    assert slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpTableView

    user.click_row("Organs", 1)
    assert module.logic.organ == "spleen" and user.reads("Result").startswith("Spleen:")


def test_the_table_follows_the_segment_editor(user, application, module, volume):
    user.click("Segment liver")
    before, node = scenes.rows(user)["Liver"], module.logic.output
    user.click("Edit in Segment Editor")
    editor = slicer.modules.SegmentEditorWidget.editor.logic
    assert application.window.selected_module == "SegmentEditor" and editor.GetSourceVolumeNode() is volume
    assert (editor.GetSegmentationNode(), editor.GetCurrentSegmentID()) == (node, module.logic.result.segment_id)
    editor.SaveStateForUndo()
    scenes.paint(node, "Liver", volume)
    painted = scenes.rows(user)["Liver"]
    assert painted["Volume ml"] == f"{scenes.statistics_ml(node):.0f}" != before["Volume ml"]
    assert (painted["95 % range ml"], painted["Flags"], user.reads("Result")) == ("\N{EN DASH}", "edited", "")
    editor.Undo()
    assert scenes.rows(user)["Liver"] == before


def test_a_segments_name_stays_text(user, module):
    user.click("Segment liver")
    module.logic.result.segment.SetName("=1+1\t<h1>Mine</h1>")
    assert user.reads("Result").startswith("=1+1\t<h1>Mine</h1>") and user.find("Result").textFormat() == 0
    assert list(copied(user)) == ["'=1+1 <h1>Mine</h1>"]


def test_a_loaded_result_is_measured_like_the_engines(user, module, volume, both, tmp_path):
    write_segmentation(both, tmp_path / "scan.seg.nrrd")
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(tmp_path / "scan.seg.nrrd"))
    node.GetSegmentation().GetNthSegment(1).SetName("Milz (partial)")
    user.choose("Output", node.GetName())
    assert [(row["95 % range ml"], row["Flags"]) for row in scenes.rows(user).values()] == [
        ("\N{EN DASH}", ""),
        ("\N{EN DASH}", "partial"),
    ]
    node.GetSegmentation().GetNthSegment(1).SetName("Spleen")
    expected = {name: (organ.expected_dice, organ.expected_surface_error_mm) for name, organ in both.organs.items()}
    module.logic.take_up(volume, node, expected)
    assert_as_reported(copied(user), both)

    plain = user.look("3D").copy()
    assert not user.find("Show 3D").isChecked()
    user.click("Show 3D")
    assert user.find("Show 3D").isChecked() and all(scenes.seen(user, each) for each in module.logic.segments)
    user.click("Show 3D")
    assert not user.find("Show 3D").isChecked() and np.array_equal(user.look("3D"), plain)


def test_the_modality_can_be_overridden_for_one_volume(user, module, volume, demo):
    user.click("Advanced")
    user.choose("Modality", "MRI")
    user.click("Segment liver")
    assert "an MRI" in user.reads("Made with") and "Mean value" in scenes.rows(user)["Liver"]
    assert module.logic.compute([], lambda episode: episode.agent.detected.modality) == "MR"
    scenes.add_volume(demo, "Next")
    user.settle()
    assert user.find("Modality").currentText() == "Detect"
