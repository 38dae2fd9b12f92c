"""Correction points, placed and dragged in a slice view."""

import numpy as np
import pytest
import slicer
from slicer_modules import scenes


def test_a_point_is_clicked_dragged_and_removed(user, module, volume, engine_result):
    logic, point = module.logic, scenes.beside_the_surface(engine_result.mesh)
    user.click("Segment liver")
    before, headline = scenes.voxels(logic.output, volume), user.reads("Result")
    user.click("Correct")
    user.click("Add points")
    user.click_at(point)
    clicked = np.array(logic.points.GetNthControlPointPosition(0))
    assert np.linalg.norm(clicked - point) < 2 and scenes.gap_mm(logic, clicked) < 1
    assert user.reads("Points") == "1 point" and user.find("Add points").isChecked()
    assert scenes.voxels(logic.output, volume).sum() > before.sum()

    user.click("Add points")
    user.drag(clicked, clicked + np.array([8, 0, 0]))
    dragged = np.array(logic.points.GetNthControlPointPosition(0))
    assert dragged[0] > clicked[0] + 5 and scenes.gap_mm(logic, dragged) < 1
    assert len(logic.history.steps[-1].state.pins) == 1

    module.exit()  # hides the point
    corrected = {view: user.look(view) for view in ("Red", "3D")}
    module.enter()
    user.click("Remove last")
    assert np.array_equal(scenes.voxels(logic.output, volume), before)
    assert user.reads("Result") == headline
    for view, picture in corrected.items():
        assert not np.array_equal(user.look(view), picture), f"the {view} view does not follow the segment"


def test_a_click_on_a_bent_volume_lands_where_it_was_made(user, module, volume, engine_result):
    volume.SetAndObserveTransformNodeID(scenes.bend().GetID())
    to_world = volume.GetParentTransformNode().GetTransformToParent()
    point = scenes.beside_the_surface(engine_result.mesh)
    user.click("Correct")
    user.click("Add points")  # segments first
    user.click_at(to_world.TransformPoint(point))
    assert np.linalg.norm(module.logic.history.steps[-1].state.pins[0].position - point) < 2


def test_a_correction_asks_before_it_replaces_painted_edits(user, module, volume, engine_result):
    user.click("Correct")
    user.click("Add points")
    node = module.logic.output
    scenes.paint(node, "Liver", volume)
    painted = scenes.voxels(node, volume)
    with user.answering("Keep both") as asked:
        user.click_at(scenes.beside_the_surface(engine_result.mesh))
        user.click_at(scenes.beside_the_surface(engine_result.mesh, (0, -1, 0)))
    assert len(asked) == 1 and user.reads("Points") == "2 points"
    assert np.array_equal(scenes.voxels(node, volume), painted)

    user.click("Remove all")
    assert module.logic.history.steps[-1].state.pins == ()


def test_cancel_at_that_question_takes_the_change_of_points_back(user, module, volume, engine_result):
    logic, kept = module.logic, scenes.beside_the_surface(engine_result.mesh)
    logic.correct(kept)
    for name in "Correct", "Add points":
        user.click(name)
    scenes.paint(logic.output, "Liver", volume)
    painted, steps = scenes.voxels(logic.output, volume), logic.history.steps
    with user.answering("Cancel") as asked:
        user.click_at(scenes.beside_the_surface(engine_result.mesh, (0, -1, 0)))
        assert user.reads("Points") == "1 point" and logic.history.steps == steps
        user.click("Remove all")
        assert user.reads("Points") == "1 point" and logic.history.steps == steps
    assert len(asked) == 2 and np.allclose(logic.points.GetNthControlPointPosition(0), kept)
    assert np.array_equal(scenes.voxels(logic.output, volume), painted)


def test_redoing_later_corrections_can_be_cancelled_between_them(logic, volume, engine_result, monkeypatch):
    from deepaction.slicer_support.background import Cancelled, Progress

    logic.segment(volume)
    for way in np.eye(3):
        logic.correct(scenes.beside_the_surface(engine_result.mesh, way))
    steps, points, report = (
        logic.history.steps,
        slicer.util.arrayFromMarkupsControlPoints(logic.points),
        Progress.report,
    )

    def cancel_at_the_second(progress, text):
        progress.cancelled = "2 of 2" in text
        report(progress, text)

    monkeypatch.setattr(Progress, "report", cancel_at_the_second)
    logic.points.RemoveNthControlPoint(0)
    with pytest.raises(Cancelled):
        logic.apply_corrections()
    assert logic.history.steps == steps
    assert np.array_equal(slicer.util.arrayFromMarkupsControlPoints(logic.points), points)


def test_leaving_the_module_ends_place_mode_and_hides_the_points(user, module, engine_result, tmp_path):
    user.click("Correct")
    user.click("Add points")
    user.click_at(scenes.beside_the_surface(engine_result.mesh))
    points = module.logic.points
    module.exit()
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.ViewTransform
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    saved = scenes.open_without_the_extension(tmp_path / "scene.mrb")
    assert saved.GetFirstNodeByName(points.GetName()).GetDisplayVisibility()
    assert not user.sees(points.SetDisplayVisibility, "Red")
    module.enter()
    user.settle()
    assert points.GetDisplayVisibility() and user.sees(points.SetDisplayVisibility, "Red")


def test_the_points_are_shown_after_reload(user, application, module, engine_result):
    user.click("Correct")
    user.click("Add points")
    user.click_at(scenes.beside_the_surface(engine_result.mesh))
    reloaded = application.reload_module(module)
    try:
        assert user.sees(reloaded.logic.points.SetDisplayVisibility, "Red")
    finally:
        reloaded.cleanup()
