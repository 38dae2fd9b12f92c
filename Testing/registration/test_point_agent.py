import numpy as np
import pytest
from registration.distances import gaps

from deepaction import Episode, InputError, Registration, Settings
from deepaction.geometry.transform import affine


@pytest.fixture
def episode(pair_agent):
    return Episode(pair_agent)


def test_the_actor_improves_a_poor_placement_in_steps_no_longer_than_beta(pair, registration, episode):
    episode.settings = Settings(beta=0.8, q_min=0.02, t_max=25)
    start = episode.place(affine(offset=(2, -2, 1)) @ registration.rigid).state
    end = episode.run()
    assert episode.end_reason == "q_min"
    assert pair.error_mm(start.points[:15]) > 2.5
    assert gaps(end.points[:15], registration.points).max() < 0.3
    assert {step.action for step in episode.steps[1:]} == {"non_rigid"}
    assert max(step.moved_mm[15:].max() for step in episode.steps) <= 0.801


def test_a_dragged_landmark_stays_and_the_others_follow(episode):
    before = episode.run().points
    drag = np.array([3.0, 0, -2])
    after = episode.pin(before[4] + drag, 4).state.points
    assert ((after - before)[:15] @ drag / (drag @ drag) > 0.5).all()
    episode.step("non_rigid")
    np.testing.assert_allclose(Registration.from_episode(episode).points[4], before[4] + drag, atol=0.01)
    episode.unpin(0)
    assert gaps(episode.state.points, before).max() < 0.3


def test_a_drag_that_would_fold_the_brain_is_refused(pair, episode):
    points = episode.run().points
    near = gaps(pair.mri_points, pair.mri_points[0]).argsort()[1]
    episode.pin(points[near], 0)
    with pytest.raises(InputError, match="fold"):
        episode.pin(points[0], int(near))
    assert len(episode.state.pins) == 1


@pytest.mark.parametrize(("longest", "limited"), [(10, 0.8), (0.1, 0.1)])
def test_one_factor_limits_the_action_to_beta(pair_agent, longest, limited):
    displacement = np.random.default_rng(0).normal(size=pair_agent.mri_points.shape)
    displacement /= np.linalg.norm(displacement[15:], axis=1).max()
    np.testing.assert_allclose(pair_agent.normalised(longest * displacement, 0.8), limited * displacement, rtol=1e-3)


def test_an_unfinished_episode_adds_the_distance_left_to_its_error(registration, episode):
    episode.place(affine(offset=(2, -2, 1)) @ registration.rigid)
    assert (Registration.from_episode(episode).expected_error_mm > registration.expected_error_mm + 0.5).all()
