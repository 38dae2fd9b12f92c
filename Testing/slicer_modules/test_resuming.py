"""A result outlasts its episode: it is corrected as it stands, and keeps its own corrections."""

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction


def leave_and_return(logic):
    volume, logic.volume = logic.volume, None
    logic.volume = volume


@pytest.mark.parametrize("interruption", [leave_and_return, lambda logic: logic.place()])
def test_an_accepted_step_is_corrected_as_it_is(user, module, volume, interruption):
    logic = module.logic
    logic.place()
    logic.step()
    logic.stop_here()
    accepted, mesh = scenes.voxels(logic.output, volume), logic.history.steps[-1].mesh
    interruption(logic)
    for name in "Correct", "Boundary":
        user.click(name)
    assert np.array_equal(scenes.voxels(logic.output, volume), accepted)
    user.click_at(scenes.beside_the_surface(mesh))
    assert scenes.gap_mm(logic, logic.corrections[0].points[0]) < 1

    leave_and_return(logic)
    user.click("Undo")
    assert np.array_equal(scenes.voxels(logic.output, volume), accepted)


def test_a_hand_placed_result_is_corrected_after_reopening_without_the_detector(
    logic, volume, engine_result, tmp_path, monkeypatch
):
    def find_nothing(_agent):
        raise deepaction.OrganNotFound("No liver found in the scan.")

    monkeypatch.setattr("deepaction.segmentation.scan_agent.ScanAgent.locate", find_nothing)
    logic.volume = volume
    logic.place(engine_result.mesh.vertices.mean(axis=0) + 10)
    logic.run_to_end()
    mesh = logic.history.steps[-1].mesh
    first, second = (scenes.beside_the_surface(mesh, way) for way in ((1, 0, 0), (0, -1, 0)))
    logic.correct(first)
    leave_and_return(logic)
    scenes.save_and_reopen(tmp_path)
    logic.correct(second)
    assert max(scenes.gap_mm(logic, first), scenes.gap_mm(logic, second)) < 1


def test_corrections_hold_after_further_steps(logic, volume, demo, engine_result):
    logic.volume = volume
    logic.place()
    logic.stop_here()
    point = scenes.beside_the_surface(engine_result.mesh, mm=-4)
    assert scenes.at(scenes.on_grid(engine_result.mask, demo), demo, point)
    logic.exclude([point])
    logic.run_to_end()
    assert len(logic.corrections) == 1 and not scenes.at(scenes.voxels(logic.output, volume), demo, point)


@pytest.mark.parametrize("mid_episode", [False, True])
def test_each_segmentation_keeps_its_own_corrections(logic, volume, engine_result, mid_episode):
    first, point = logic.segment(volume), scenes.beside_the_surface(engine_result.mesh)
    logic.correct(point)
    logic.output = None
    logic.segment()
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


def test_the_state_that_a_segment_resumes_from_is_the_engines(logic, volume, demo, engine_result):
    from DeepActionSegLib.correction import state_after

    mesh, episode = engine_result.mesh, deepaction.segmentation_episode(demo)
    held, covered = (scenes.beside_the_surface(mesh, way) for way in ((1, 0, 0), (0, -1, 0)))
    piece = mesh.centroid - (0, 0, 110)
    logic.segment(volume)
    episode.run()
    for point in held, covered:
        logic.correct(point)
        episode.pin(point)
    for action, point in ("include", covered), ("exclude", covered), ("include", piece):
        getattr(logic, action)([point])
        getattr(episode, action)([point])
    logic.correct(piece + 4)
    episode.pin(piece + 4)
    state = state_after(logic.result.start, logic.corrections, demo)
    assert [pin.vertex is None for pin in state.pins] == [False, True]
    assert (state.pins, state.prompts) == (episode.state.pins, episode.state.prompts)


def test_the_one_click_makes_a_stroke_again_without_its_points_outside_the_scan(logic, volume, demo, engine_result):
    inside = scenes.beside_the_surface(engine_result.mesh) + np.outer((0, 3), (1, 0, 0))
    logic.segment(volume)
    logic.include([(5000, 0, 0), *inside])
    logic.segment()
    assert np.allclose(logic.corrections[0].points.mean(axis=0), inside.mean(axis=0), atol=2)
    assert scenes.at(scenes.voxels(logic.output, volume), demo, inside).all()
