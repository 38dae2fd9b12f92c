from dataclasses import replace

import numpy as np
import pytest

import deepaction
from deepaction.episode import ReplayEntry, corrections_in
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise

ACTIONS = ["translation", "scaling", "rotation", "non_rigid"]


@pytest.fixture
def episode(demo):
    return deepaction.segmentation_episode(demo[0], device="cpu")


def test_stepping_to_the_end_gives_exactly_the_one_click_result(demo, episode):
    episode.step("rotation")
    episode.back()
    while episode.step():
        pass
    stepped = deepaction.Segmentation.from_episodes([episode]).organs["liver"]
    at_once = deepaction.segment(demo[0], device="cpu").organs["liver"]
    assert np.array_equal(stepped.mesh.vertices, at_once.mesh.vertices)


def test_every_step_takes_the_action_with_the_highest_q(episode):
    episode.run()
    placement, *steps = episode.steps
    assert placement.action == "placement"
    assert all(list(step.q_values) == ACTIONS for step in steps)
    assert all(step.action == max(step.q_values, key=step.q_values.get) for step in steps)
    assert [len(step.mesh.vertices) for step in (steps[0], steps[-1])] == [642, 2562]


def test_the_value_network_translates_from_afar_and_then_bends(demo, episode):
    episode.place(episode.agent.locate()[:3, 3] + (-35, 35, -35))
    episode.run()
    assert episode.steps[1].action == "translation"
    assert episode.steps[-1].action == "non_rigid"
    assert dice(rasterise(episode.state.mesh, demo[0]), demo[1]) > 96


def test_an_episode_ends_at_t_max_or_q_min(episode):
    episode.settings = replace(episode.settings, t_max=3)
    episode.run()
    assert (episode.t, episode.end_reason, episode.step()) == (3, "t_max", None)
    episode.settings = replace(episode.settings, t_max=100, q_min=0.2)
    episode.run()
    assert episode.end_reason == "q_min"
    assert max(episode.propose().q_values.values()) < 0.2


def test_a_caller_cannot_spoil_the_faces_that_all_episodes_share(episode):
    with pytest.raises(ValueError, match="read-only"):
        episode.place().mesh.faces[0] += 1


def test_beta_bounds_a_non_rigid_step(episode):
    episode.settings = replace(episode.settings, beta=2)
    assert 1.5 < np.linalg.norm(episode.propose().moves["non_rigid"], axis=1).max() <= 2


def test_back_stops_at_the_placement(episode):
    placed = episode.place((1, 2, 3))
    step = episode.step("scaling")
    assert (episode.back(), episode.back(), episode.steps) == (step, None, [placed])
    assert placed.mesh.vertices.mean(axis=0) == pytest.approx((1, 2, 3), abs=0.05)


def test_a_pin_is_met_leaves_distant_parts_alone_and_can_be_undone(episode):
    before = episode.run().points
    first, second = before[before[:, 0].argmax()] + (9, 0, 0), before[before[:, 2].argmax()] - (0, 0, 6)
    after = episode.pin(first).state.points
    assert np.linalg.norm(after - first, axis=1).min() < 1e-3
    far = np.linalg.norm(before - first, axis=1) > 90
    assert np.array_equal(after[far], before[far])

    episode.pin(second)
    episode.unpin(0)
    assert [np.linalg.norm(episode.state.points - pin, axis=1).min() < 1e-3 for pin in (first, second)] == [False, True]
    episode.unpin(0)
    assert np.array_equal(episode.state.points, before)


def test_corrections_can_be_set_all_at_once_and_replayed_from_their_log(episode):
    before = episode.run().points
    first, second, third = (before[before[:, axis].argmax()] + 5 * np.eye(3)[axis] for axis in range(3))
    assert episode.set_corrections(np.array([first, second])) == []
    (refusal,) = episode.set_corrections(np.array([third, (0, 2000, 0), second]))
    assert "outside the scan" in str(refusal) and np.array_equal(corrections_in(episode.steps), [second, third])

    corrected, start, log = episode.state.points, episode.steps[-3].state, [*map(ReplayEntry.of, episode.steps[-2:])]
    assert np.array_equal(start.points, before)
    episode.start_from(start)
    episode.replay(log)
    assert np.allclose(episode.state.points, corrected, atol=0.1)


def test_each_step_holds_the_error_expected_after_it(episode):
    episode.place()
    expected = episode.propose().expected_error_mm.mean()
    episode.run()
    errors = [step.expected_error_mm for step in episode.steps[:-1]]
    assert errors[0] == pytest.approx(expected) and errors[-1] < errors[0]


def test_progress_is_reported_and_can_stop_the_work(demo):
    def stop_after_two_steps(text):
        if text == "Liver: step 2…":
            raise TimeoutError

    with pytest.raises(TimeoutError):
        deepaction.segment(demo[0], on_progress=stop_after_two_steps)


def test_a_pin_holds_through_later_steps_and_levels(episode):
    point = episode.step().mesh.vertices[7] + 3
    episode.pin(point)
    assert np.linalg.norm(episode.run().points - point, axis=1).min() < 1e-3
    assert episode.state.level == 1


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda episode: episode.step("jump"), "Unknown action 'jump'"),
        (lambda episode: episode.place((1, 2)), "three RAS coordinates"),
        (lambda episode: episode.place(np.diag([-1, 1, 1, 1])), "mirror"),
        (lambda episode: episode.pin((0, np.nan, 0)), "three RAS coordinates"),
        (lambda episode: episode.pin((0, 2000, 0)), "outside the scan"),
        (lambda episode: episode.pin((0, 0, 0), 642), "no vertex 642"),
        (lambda episode: episode.unpin(0), "no correction 0"),
        (lambda episode: replace(episode.settings, beta=0), "beta must be above 0"),
    ],
)
def test_misuse_gets_a_clear_error(episode, misuse, complaint):
    with pytest.raises(deepaction.InputError, match=complaint):
        misuse(episode)
