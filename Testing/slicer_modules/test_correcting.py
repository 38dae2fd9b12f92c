"""Include, Exclude and boundary points, made with the mouse in the slice views."""

import threading

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.geometry.transform import transform_points


@pytest.fixture
def logic(user, module):
    """With a liver, and the section Correct open."""
    user.click("Segment liver")
    user.click("Correct")
    return module.logic


def liver(logic):
    return scenes.voxels(logic.output, logic.volume)


def loop(centre, across, up, turn=6.0):
    """Most of a circle with these two radii."""
    return [
        centre + np.cos(angle) * np.array(across) + np.sin(angle) * np.array(up) for angle in np.linspace(0, turn, 16)
    ]


def highlight():
    return slicer.mrmlScene.GetFirstNodeByName("DeepAction change")


def test_a_click_a_stroke_and_a_lasso_hold_and_are_undone_and_redone_by_keys(
    user, logic, demo, engine_result, tmp_path
):
    click, centre = scenes.beside_the_surface(engine_result.mesh), engine_result.mesh.centroid
    ends = [scenes.beside_the_surface(engine_result.mesh, (0, 0, 1), -4) + np.array([side, 0, 0]) for side in (-12, 12)]
    states = [liver(logic)]
    user.press("1")
    user.click_at(click)
    states.append(liver(logic))
    user.press("2")
    assert user.find("Exclude").isChecked() and not user.find("Include").isChecked()
    user.draw(ends, "Green")
    states.append(liver(logic))
    user.draw(loop(centre, (0, 14, 0), (0, 0, 14)), "Yellow")
    states.append(liver(logic))

    assert user.reads("Count") == "3 corrections" and scenes.rows(user)["Liver"]["Flags"] == "corrected"
    assert scenes.rows(user)["Liver"]["Volume ml"] == f"{scenes.statistics_ml(logic.output):.0f}"
    clicked, stroke, lasso = (each.points for each in logic.corrections)
    assert np.linalg.norm(clicked - click) < 2 and scenes.at(states[3], demo, clicked).all()
    assert np.ptp(stroke, axis=0) == pytest.approx((24, 0, 0), abs=3)
    assert len(lasso) * demo.spacing[1:].prod() == pytest.approx(np.pi * 14**2, rel=0.3)
    assert not scenes.at(states[3], demo, [*stroke, *lasso, centre]).any()
    strokes = slicer.mrmlScene.GetFirstNodeByName("DeepAction exclude strokes")
    assert user.sees(strokes.SetDisplayVisibility, "Yellow")
    assert user.sees(scenes.marks("include").SetDisplayVisibility, "Red")

    user.press("Ctrl+Z")
    scenes.save_and_reopen(tmp_path)
    for keys, number in ("Ctrl+Y", 3), ("Ctrl+Z", 2), ("Ctrl+Z", 1), ("Ctrl+Shift+Z", 2):
        user.press(keys)
        assert np.array_equal(liver(logic), states[number])
    user.click("Undo all")
    assert np.array_equal(liver(logic), states[0]) and scenes.rows(user)["Liver"]["Flags"] == ""
    assert not user.find("Undo").isEnabled()
    logic.exclude([centre])
    assert user.reads("Count") == "1 correction" and not user.find("Redo").isEnabled()


def test_a_click_changes_what_the_engine_changes_and_that_is_shown_for_a_moment(user, logic, demo, engine_result):
    point, before = scenes.beside_the_surface(engine_result.mesh), liver(logic)
    user.click("Include")
    user.click_at(point)
    shown = highlight()
    bounds = np.reshape(shown.GetPolyData().GetBounds(), (3, 2))
    assert shown.GetDisplayNode().GetVisibility2D()
    user.wait_until(lambda: highlight() is None)
    changed = transform_points(demo.ijk_to_ras, np.argwhere(liver(logic) != before)[:, ::-1])
    assert np.allclose(bounds.T, [changed.min(axis=0), changed.max(axis=0)], atol=5)

    episode = deepaction.segmentation_episode(demo)
    episode.include(logic.corrections[0].points)
    assert (liver(logic) != scenes.on_grid(episode.mask, demo)).sum() <= 0.05 * len(changed)
    surface = logic.output.GetClosedSurfaceInternalRepresentation(logic.result.segment_id)
    assert surface.GetBounds()[1] == pytest.approx(changed[:, 0].max(), abs=3)


def test_a_boundary_point_is_dragged_and_deleted(user, logic, demo, engine_result):
    point, later = (
        scenes.beside_the_surface(engine_result.mesh),
        scenes.beside_the_surface(engine_result.mesh, (0, 0, 1)),
    )
    before = liver(logic).sum()
    user.click("Boundary")
    user.click_at(point)
    assert liver(logic).sum() > before
    (clicked,) = logic.corrections[0].points
    assert np.linalg.norm(clicked - point) < 2 and scenes.gap_mm(logic, clicked) < 1
    logic.include([later])
    user.press("Esc")
    user.drag(clicked, clicked + np.array([8, 0, 0]))
    (dragged,) = logic.corrections[0].points
    assert dragged[0] > clicked[0] + 5 and scenes.gap_mm(logic, dragged) < 1

    with user.answering("OK") as messages:
        scenes.marks("correction").SetNthControlPointPosition(0, 5000, 0, 0)
        user.settle()
    assert len(messages) == 1 and np.allclose(scenes.marks("correction").GetNthControlPointPosition(0), dragged)
    user.press_delete_at(dragged)
    assert [each.kind for each in logic.corrections] == ["include"]
    assert scenes.gap_mm(logic, dragged) > 5 and scenes.at(liver(logic), demo, later)


def test_a_tool_has_the_left_button_only_while_it_is_chosen(user, application, module, logic, engine_result):
    from PyQt5.QtCore import Qt

    centre, view = engine_result.mesh.centroid, application.views["Red"]
    user.click("Exclude")
    pixel = user.pixel_of(centre)
    user.draw([centre, centre + 10, centre + 20], held=Qt.ShiftModifier)
    assert user.pixel_of(centre) != pixel and not logic.corrections, "with Shift, Slicer pans the view"

    plain, while_drawing = user.look("Red").copy(), []
    user.draw(loop(centre, (9, 0, 0), (0, 9, 0)), before_release=lambda: while_drawing.append(user.look("Red").copy()))
    assert (
        (while_drawing[0][..., 0] > while_drawing[0][..., 1] + 150.0).sum()
        > 30
        > (plain[..., 0] > plain[..., 1] + 150.0).sum()
    )

    interaction = slicer.app.applicationLogic().GetInteractionNode()
    for leave, come_back in (
        (lambda: application.exit_module(module), lambda: application.enter_module(module)),
        (lambda: user.click("Correct"), lambda: user.click("Correct")),
        (lambda: interaction.SetCurrentInteractionMode(interaction.AdjustWindowLevel), lambda: None),
    ):
        assert view.cursor().shape() == Qt.CrossCursor
        leave()
        user.click_at(centre + 30)
        come_back()
        user.settle()
        assert len(logic.corrections) == 1 and view.cursor().shape() == Qt.ArrowCursor
        user.click("Exclude")


def test_a_click_on_a_bent_volume_segments_it_and_lands_where_it_was_made(user, module, volume, engine_result):
    volume.SetAndObserveTransformNodeID(scenes.bend().GetID())
    to_world = volume.GetParentTransformNode().GetTransformToParent()
    point = scenes.beside_the_surface(engine_result.mesh)
    user.click("Correct")
    user.click("Boundary")
    user.click_at(to_world.TransformPoint(point))
    assert np.linalg.norm(module.logic.corrections[0].points - point) < 2 and scenes.gap_mm(module.logic, point) < 3


def test_paint_between_corrections_stays_also_after_undo(user, logic, engine_result):
    first, second = (scenes.beside_the_surface(engine_result.mesh, way) for way in ((1, 0, 0), (0, -1, 0)))
    automatic = liver(logic)
    logic.include([first])
    corrected = liver(logic)
    scenes.paint(logic.output, "Liver", logic.volume)
    paint = liver(logic) & ~corrected
    logic.include([second])
    assert scenes.names(logic.output) == ["Liver"] and scenes.rows(user)["Liver"]["Flags"] == "corrected, edited"
    logic.undo_all()
    assert np.array_equal(liver(logic), automatic | paint) and scenes.rows(user)["Liver"]["Flags"] == "edited"


def test_cancelling_while_later_corrections_are_redone_leaves_them_to_redo(logic, engine_result, monkeypatch):
    from DeepActionSegLib import engine_calls

    from deepaction.slicer_support.background import Cancelled

    for way in np.eye(3):
        logic.include([scenes.beside_the_surface(engine_result.mesh, way)])

    def cancel(*_):
        raise Cancelled

    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr(engine_calls, "corrected", cancel)
        logic.move_clicks({0: None})
    assert (len(logic.corrections), len(logic.undone)) == (0, 2)


def test_a_click_made_during_a_slow_correction_follows_it(user, logic, engine_result, monkeypatch):
    from DeepActionSegLib import engine_calls

    go_on, corrected = threading.Event(), engine_calls.corrected
    monkeypatch.setattr(engine_calls, "corrected", lambda *arguments: go_on.wait(120) and corrected(*arguments))
    first, second = (scenes.beside_the_surface(engine_result.mesh, way) for way in ((1, 0, 0), (0, -1, 0)))
    user.click("Include")
    user.once(user.find("Cancel").isVisible, lambda: (user.click_at(second), go_on.set()))
    user.click_at(first)
    assert np.allclose([each.points[0] for each in logic.corrections], [first, second], atol=2)


def test_the_marks_are_not_saved_and_are_back_after_reload(user, application, module, logic, engine_result, tmp_path):
    user.click("Include")
    user.click_at(scenes.beside_the_surface(engine_result.mesh))
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    saved = scenes.open_without_the_extension(tmp_path / "scene.mrb")
    assert not [node for node in saved.GetNodes() if (node.GetName() or "").startswith("DeepAction ")]
    reloaded = application.reload_module(module)
    try:
        user.click("Correct")
        assert user.sees(scenes.marks("include").SetDisplayVisibility, "Red")
    finally:
        reloaded.cleanup()
