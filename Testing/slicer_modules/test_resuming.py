"""A result outlasts its episode: it is restored as it is, with its own corrections."""

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction


def leave_and_return(logic):
    volume, logic.volume = logic.volume, None
    logic.volume = volume


@pytest.mark.parametrize("interruption", [leave_and_return, lambda logic: logic.place()])
def test_add_points_leaves_an_accepted_step_as_it_is(user, module, volume, interruption):
    logic = module.logic
    logic.place()
    logic.step()
    logic.stop_here()
    accepted, mesh = scenes.voxels(logic.output, volume), logic.history.steps[-1].mesh
    interruption(logic)
    for name in "Correct", "Add points":
        user.click(name)
    assert np.array_equal(scenes.voxels(logic.output, volume), accepted)
    user.click_at(scenes.beside_the_surface(mesh))
    before, after = logic.history.steps
    assert (
        np.array_equal(before.mesh.vertices, mesh.vertices) and scenes.gap_mm(logic, after.state.pins[0].position) < 1
    )

    leave_and_return(logic)
    user.click("Remove last")
    assert np.array_equal(scenes.voxels(logic.output, volume), accepted)


def test_a_hand_placed_result_is_corrected_after_reopening_without_the_detector(
    user, module, engine_result, tmp_path, monkeypatch
):
    def find_nothing(_agent):
        raise deepaction.OrganNotFound("No liver found in the scan.")

    monkeypatch.setattr("deepaction.segmentation.scan_agent.ScanAgent.locate", find_nothing)
    logic = module.logic
    logic.place(engine_result.mesh.vertices.mean(axis=0) + 10)
    logic.run_to_end()
    mesh = logic.history.steps[-1].mesh
    first, second = (scenes.beside_the_surface(mesh, way) for way in ((1, 0, 0), (0, -1, 0)))
    logic.correct(first)
    corrected = logic.history.steps[-1].state.points
    leave_and_return(logic)
    scenes.save_and_reopen(tmp_path)
    for name in "Correct", "Add points", "Watch and step":
        user.click(name)
    assert np.allclose(logic.history.steps[-1].state.points, corrected, atol=0.1)
    assert user.reads("Points") == "1 point" and "Restored" in user.reads("Ending")
    logic.correct(second)
    assert max(scenes.gap_mm(logic, first), scenes.gap_mm(logic, second)) < 1
    user.click("Handles")
    assert np.allclose(logic.placement()[:3, 3], mesh.vertices.mean(axis=0), atol=15)


def test_actions_taken_after_a_correction_are_taken_up_too(logic, volume, engine_result):
    logic.volume = volume
    logic.place()
    logic.stop_here()
    logic.correct(scenes.beside_the_surface(engine_result.mesh))
    logic.run_to_end()
    ended = logic.history.steps[-1].state.points
    leave_and_return(logic)
    assert logic.points_to_edit().GetNumberOfControlPoints() == 1
    assert np.allclose(logic.history.steps[-1].state.points, ended, atol=0.5)


@pytest.mark.parametrize("mid_episode", [False, True])
def test_each_segmentation_keeps_its_own_corrections(logic, volume, engine_result, mid_episode):
    first, point = logic.segment(volume), scenes.beside_the_surface(engine_result.mesh)
    logic.correct(point)
    logic.output = None
    logic.segment()
    logic.points.RemoveAllControlPoints()
    logic.apply_corrections()
    if mid_episode:
        logic.reset()
    logic.output = first
    logic.run_to_end()
    assert len(logic.result.corrections) == 1 and scenes.gap_mm(logic, point) < 1


def test_a_duplicate_of_the_segment_is_the_users(logic, volume, engine_result):
    node, backup = logic.segment(volume), slicer.vtkSegment()
    before = scenes.voxels(node, volume)
    backup.DeepCopy(logic.result.segment)
    backup.SetName("Backup")
    node.GetSegmentation().AddSegment(backup, "Backup", logic.result.segment_id)
    logic.correct(scenes.beside_the_surface(engine_result.mesh))
    assert np.array_equal(scenes.voxels(node, volume, "Backup"), before)
    assert not np.array_equal(scenes.voxels(node, volume), before)
