"""The surgeon's way through the panel, with real clicks."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.brain import brain_scenes as brain
from slicer_modules.brain.brain_scenes import gap, world

import deepaction
from deepaction.geometry.transform import LPS_TO_RAS, transform_points

CORRECT = "Correct brain shift"


def test_one_click_moves_the_landmarks_and_shows_them(user, module, logic, nodes, pair, engine_result):
    assert "Research use only" in user.reads("Notice") and not user.find("Step").isVisible()
    before = brain.contents(nodes)
    user.click(CORRECT)
    found = logic.results.points
    assert gap(world(found), engine_result.points) < 0.1 and brain.labels(found) == brain.LABELS
    assert pair.error_mm(world(found)) < pair.error_mm(pair.mri_points) / 2
    bounds = engine_result.error_bound_mm
    assert user.reads("Result") == f"Error bound (95 %): mean {bounds.mean():.1f} mm, largest {bounds.max():.1f} mm."
    assert f"mean shift is {engine_result.sweep_shift_mm:.1f} mm.\nThe match is strong" in user.reads("Details")
    assert user.reads("Device").startswith(("Runs with numpy and torch, on the CPU.", "Runs with torch, on NVIDIA"))

    red, green, blue = np.moveaxis(user.look("Red").astype(int), 2, 0)
    assert (red - blue > 30).mean() > 0.05 and ((red == blue) & (red > 30)).mean() > 0.05, "colour over grey"
    red, green, blue = np.moveaxis(user.look("3D").astype(int), 2, 0)
    assert (green - blue > 60).sum() > 100, "yellow arrows"

    for act, what, volume, visible in (
        (user.press, "Alt+PgUp", nodes["MRI"], nodes["Landmarks"]),
        (user.click, "After", logic.results.volume, found),
    ):
        act(what)
        assert brain.layers() == (volume, nodes["Ultrasound"])
        assert [node for node in (nodes["Landmarks"], found) if brain.seen(user, node)] == [visible]
    module.exit()
    assert brain.seen(user, nodes["Landmarks"]) and found.GetLocked() and brain.contents(nodes) == before


def test_slicer_and_itk_apply_the_transforms_the_right_way_round(logic, nodes, pair, engine_result, tmp_path):
    points, results = logic.correct().points, logic.results
    assert gap(brain.through(results.transform, pair.mri_points), points) < 0.1
    assert results.rigid.IsLinear()
    assert (
        gap(brain.through(results.rigid, pair.mri_points), transform_points(engine_result.rigid, pair.mri_points)) < 0.1
    )

    copy = brain.add_image(pair.mri, "Copy")
    copy.SetAndObserveTransformNodeID(results.transform.GetID())
    by_slicer = slicer.util.arrayFromVolume(
        slicer.modules.volumes.logic().ResampleVolumeToReferenceVolume(copy, nodes["MRI"])
    )
    warped, middle = slicer.util.arrayFromVolume(results.volume), (slice(20, -20),) * 3
    assert warped.shape == pair.mri.array.shape and results.volume.GetOrigin() == pytest.approx(
        nodes["MRI"].GetOrigin()
    )
    difference, unwarped = (
        np.abs(warped[middle] - other[middle].astype(float)) for other in (by_slicer, pair.mri.array)
    )
    assert difference.mean() < unwarped.mean() / 8

    results.transform.AddDefaultStorageNode(str(tmp_path / "shift.h5"))
    assert results.transform.GetStorageNode().WriteData(results.transform)
    saved = sitk.ReadTransform(str(tmp_path / "shift.h5"))
    back = [saved.TransformPoint(point) for point in transform_points(LPS_TO_RAS, points).tolist()]
    assert gap(transform_points(LPS_TO_RAS, back), pair.mri_points) < 0.1


def test_the_table_lists_shifts_errors_and_extrapolated_landmarks(user, logic, nodes, pair):
    nodes["Landmarks"].AddControlPoint(*pair.ultrasound.corners[0] - 10, "far")
    brain.add_points(pair.ultrasound_points[::-1], "By label", brain.LABELS[::-1])
    brain.add_points(pair.ultrasound_points[:2], "Too few", "xy")
    user.click(CORRECT)
    user.click("Shifts and errors")
    table, found = user.reads_table("Shifts"), logic.results.points
    assert list(table) == ["Landmark", "Error bound (mm)", "Shift (mm)", "Expected error (mm)", "Note"]
    assert table["Landmark"] == [*brain.LABELS, "far"] and table["Note"][-1] == "extrapolated"
    assert table["Note"].count("") > 10 and "extrapolated" in user.reads("Details")
    assert not found.GetNthControlPointSelected(15) and "extrapolated" in found.GetNthControlPointDescription(15)
    shifts = np.linalg.norm(world(found) - world(nodes["Landmarks"]), axis=1)
    assert np.allclose(np.array(table["Shift (mm)"], float), shifts, atol=0.051)
    bounds, errors = (np.array(table[name], float) for name in ("Error bound (mm)", "Expected error (mm)"))
    assert (bounds > errors).all() and errors.min() > 1 and bounds.argmax() == 15
    assert found.GetNthControlPointDescription(0).startswith(f"error bound {bounds[0]:.1f} mm")

    user.choose("Reference", "By label")
    after, errors = (
        user.reads_table("Shifts")["Error after (mm)"],
        np.linalg.norm(world(found)[:15] - pair.ultrasound_points, axis=1),
    )
    assert np.allclose(np.array(after[:15], float), errors, atol=0.051) and after[15] == ""
    assert f"{pair.error_mm(pair.mri_points):.1f} mm before, {errors.mean():.1f} mm after" in user.reads("Errors")
    user.choose("Reference", "Too few")
    assert "2 points for 16 landmarks" in user.reads("Errors") and "Error after (mm)" not in user.reads_table("Shifts")

    user.click_row("Shifts", 3)
    assert user.application.views["Red"]._node.GetSliceOffset() == pytest.approx(world(found)[3, 2], abs=0.01)


def test_the_images_are_taken_up_and_landmarks_can_come_later(user, logic, pair, engine_result):
    sweep, mri = brain.add_image(pair.ultrasound, "B"), brain.add_image(pair.mri, "A")
    user.click(CORRECT)
    assert logic.inputs.nodes == [mri, sweep] and logic.results.points is None
    assert brain.named("DeepAction shifts").GetPolyData().GetNumberOfPoints() > 0
    marks = brain.add_points(pair.mri_points[:2], "Marks")
    user.choose("Landmarks", "Marks")
    marks.AddControlPoint(*pair.mri_points[2])
    user.settle()
    assert gap(world(logic.results.points), engine_result.points[:3]) < 0.1

    with user.answering("OK") as messages:
        user.choose("MRI", "Corrected MRI")
    assert "is a result" in messages[0] and logic.inputs["MRI"] is mri


def test_landmarks_on_the_ultrasound_are_carried_back_and_can_be_dragged(user, logic, nodes, pair, engine_result):
    brain.add_points(pair.ultrasound_points, "On sweep")
    user.choose("Landmarks", "On sweep")
    user.choose("Side", "on ultrasound")
    user.click(CORRECT)
    found = logic.results.points
    assert gap(world(found), engine_result.warp.to_mri(pair.ultrasound_points)) < 0.1
    assert brain.layers()[0] is nodes["MRI"] and brain.seen(user, found)
    target = world(found)[4] + (1, -1.5, 0)
    logic.move_landmark(4, target)
    assert gap(world(found)[4], target) < 0.05 and logic.correction.estimate.by_hand.nonzero()[0].tolist() == [4]
    assert gap(brain.through(logic.results.transform, [target]), pair.ultrasound_points[[4]]) < 0.1


def test_a_dragged_landmark_stays_and_the_rest_follow(user, logic, nodes, pair):
    user.click(CORRECT)
    user.click("Shifts and errors")
    found, inputs = logic.results.points, brain.contents(nodes)
    start, image = world(found), slicer.util.arrayFromVolume(logic.results.volume).copy()
    alone = int(np.sort(np.linalg.norm(start[:, None] - start, axis=-1))[:, 1].argmax())
    target = start[alone] + (2.5, 0, 0)
    user.drag(start[alone], target)
    moved = world(found)
    assert gap(moved[alone], target) < 0.5 and np.delete(moved - start, alone, axis=0)[:, 0].min() > 0.1
    assert gap(brain.through(logic.results.transform, pair.mri_points), moved) < 0.1
    assert not np.array_equal(slicer.util.arrayFromVolume(logic.results.volume), image)
    assert "by hand" in user.reads_table("Shifts")["Note"][alone] and brain.contents(nodes) == inputs

    user.click(CORRECT)
    assert gap(world(found), moved) < 0.01, "a second run keeps the move"
    neighbour = np.linalg.norm(start - start[alone], axis=1).argsort()[1]
    with user.answering("OK") as messages:
        found.SetNthControlPointPosition(neighbour, *(2 * moved[alone] - moved[neighbour]))
        user.settle()
    assert len(messages) == 1 and "fold" in messages[0] and gap(world(found), moved) < 0.01
    user.click("Undo move")
    assert gap(world(found), start) < 0.01 and not user.find("Undo move").isEnabled()


@pytest.mark.parametrize("cause", ["overlap", "swapped"])
def test_a_refusal_names_the_cause_and_moves_nothing(user, logic, nodes, pair, whole_pair, cause):
    brain.add_image(whole_pair.mri, "Head")
    brain.add_image(brain.shifted(pair.ultrasound, (400, 0, 0)), "Elsewhere")
    tumour = brain.add_model(pair.mri_points)
    user.click(CORRECT)
    logic.apply_to(tumour)
    before = world(tumour), world(logic.results.points)
    choices = {"overlap": {"Ultrasound": "Elsewhere"}, "swapped": {"MRI": "Sweep", "Ultrasound": "Head"}}
    for role, name in choices[cause].items():
        user.choose(role, name)
    counted = brain.census()
    with user.answering("OK") as messages:
        user.click(CORRECT)
    assert len(messages) == 1 and cause in messages[0] and brain.census() == counted
    assert np.array_equal(before, (world(tumour), world(logic.results.points)))
    assert user.reads("Result") == "" and "not for the chosen images" in user.reads("Remark")
    assert logic.results.points.GetLocked()


def test_the_match_shows_progress_and_can_be_cancelled(user, module, nodes, monkeypatch):
    go_on, before = threading.Event(), brain.census()
    monkeypatch.setattr(deepaction, "registration_episode", lambda *_, **__: go_on.wait(120))
    user.once(lambda: user.find("Progress").text() == "Matching the images…", lambda: user.click("Cancel"))
    try:
        user.click(CORRECT)
    finally:
        go_on.set()
    assert brain.census() == before and user.reads("Result") == "" and user.find(CORRECT).isEnabled()


def test_stepping_shows_each_step_and_ends_at_the_one_click_result(user, module, logic, nodes, pair):
    for name in CORRECT, "Watch and step":
        user.click(name)
    one_click, count = world(logic.results.points), len(logic.history)
    assert user.reads("Ending").endswith("the next step would be shorter than the least step.")
    for name in "Advanced", "Remove correction", "Advanced", "Step":
        user.click(name)
    at_first, arrows = world(brain.named("DeepAction step")), brain.named("DeepAction shifts").GetPolyData().GetBounds()
    assert logic.results.all == [] and brain.labels(brain.named("DeepAction step")) == brain.LABELS
    user.press("Alt+Right")
    assert gap(world(brain.named("DeepAction step")), at_first) > 0.01
    assert brain.named("DeepAction shifts").GetPolyData().GetBounds() != arrows
    while logic.can_step:
        user.click("Step")
    assert np.array_equal(world(logic.results.points), one_click) and not brain.named("DeepAction step")
    errors = np.array(user.reads_table("Steps")["Expected error"], float)
    assert len(errors) == count and errors[-1] < errors[0]

    user.press("Home", "Timeline")
    assert gap(world(brain.named("DeepAction step")), at_first) < 1e-3 and not brain.seen(user, logic.results.points)
    user.click("Stop here")
    assert gap(world(logic.results.points), at_first) < 1e-3 and "you stopped it" in user.reads("Ending")


def test_saved_steps_that_the_images_no_longer_lead_to_are_refused(logic, nodes):
    logic.place()
    (step,) = logic.history.steps
    logic.history.write([replace(step, state=replace(step.state, points=step.state.points + 1))])
    logic.runner.release()
    with pytest.raises(deepaction.InputError, match="saved steps cannot go on"):
        logic.step()


def test_landmark_files_are_loaded_asked_about_and_saved(user, logic, nodes, pair, tmp_path):
    path, lps = tmp_path / "plain.csv", transform_points(LPS_TO_RAS, pair.mri_points[:3])
    text = "name,x,y,z\n" + "".join(f"p{n},{x},{y},{z}\n" for n, (x, y, z) in enumerate(lps))
    path.write_text(text)
    for answer in "Cancel", "LPS":
        assert logic.inputs["Landmarks"] is nodes["Landmarks"]
        with user.answering(answer) as asked:
            user.click_for_file("Load landmarks", path)
        assert len(asked) == 1 and "coordinate system" in asked[0]
    assert gap(world(logic.inputs["Landmarks"]), pair.mri_points[:3]) < 1e-4

    user.click(CORRECT)
    user.click("Shifts and errors")
    user.click_for_file("Save landmarks…", tmp_path / "out.mrk.json")
    by_slicer = slicer.mrmlScene.GetNodeByID(slicer.modules.markups.logic().LoadMarkups(str(tmp_path / "out.mrk.json")))
    assert gap(world(by_slicer), world(logic.results.points)) < 1e-4 and brain.labels(by_slicer) == ["p0", "p1", "p2"]
    user.click_for_file("Load reference", tmp_path / "out.mrk.json")
    assert user.reads_table("Shifts")["Error after (mm)"] == ["0.0"] * 3
    with user.answering("Yes") as messages:
        user.click_for_file("Save landmarks…", path)
    assert "also an input" in messages[-1] and path.read_text() == text


def test_a_tag_files_columns_follow_the_side(user, logic, nodes, pair, tmp_path):
    path, columns = tmp_path / "both.tag", (pair.mri_points, pair.ultrasound_points)
    rows = "".join("\n " + " ".join(map(str, row)) for row in np.hstack(columns))
    path.write_text(f"MNI Tag Point File\nVolumes = 2;\nPoints ={rows};\n")
    user.click_for_file("Load landmarks", path)
    user.click(CORRECT)
    user.click("Shifts and errors")
    user.click_for_file("Load reference", path)
    user.choose("Side", "on ultrasound")
    marks, reference = logic.inputs["Landmarks"], logic.inputs["Reference"]
    assert gap(world(marks), columns[1]) < 1e-4 and gap(world(reference), columns[0]) < 1e-4
    with pytest.raises(deepaction.InputError, match="other image"):
        logic.inputs.choose("Landmarks", reference)

    reference.RemoveNthControlPoint(0)
    with pytest.raises(deepaction.InputError, match="was changed"):
        logic.inputs.side = "mri"
    assert logic.inputs.side == "ultrasound" and gap(world(marks), columns[1]) < 1e-4


def test_the_sample_and_the_self_test_run(user, application, logic, pair, monkeypatch):
    import SampleData

    monkeypatch.setattr(deepaction, "sample_pair", lambda: pair, raising=False)
    source = SampleData.SampleDataLogic.sources["DeepActionDemoBrain"]
    assert Path(source.thumbnail).is_file()
    source.download(source)
    user.click(CORRECT)
    assert user.reads("Details").startswith("15 landmarks") and len(logic.inputs.nodes) == 4
    application.modules["DeepActionReg"].DeepActionRegTest().runTest()


def test_a_script_gets_the_sample_from_sample_data(logic, pair, monkeypatch):
    import SampleData

    monkeypatch.setattr(deepaction, "sample_pair", lambda: pair, raising=False)
    mri = SampleData.downloadSample("DeepActionDemoBrain")
    assert np.array_equal(slicer.util.arrayFromVolume(mri), pair.mri.array)
    assert logic.inputs["MRI"] is mri and len(logic.inputs.nodes) == 4
