import numpy as np

from deepaction.registration.actor import Modes, Votes

POINTS = np.random.default_rng(0).uniform(-25, 25, (150, 3))
MODES = Modes(POINTS)


def fitted(offsets, precision, weights=None):
    """The displacement that the modes make of votes for these offsets."""
    precision = np.tile(np.diag(precision), (len(POINTS), 1, 1))
    offsets = np.broadcast_to(offsets, POINTS.shape)
    votes = Votes(precision, (precision @ offsets[..., None])[..., 0])
    return MODES.own @ votes.fit(MODES, weights)[0]


def test_votes_for_a_rigid_move_give_that_move():
    move = np.cross((0.02, -0.05, 0.03), POINTS) + np.array([2, -1, 3])
    np.testing.assert_allclose(fitted(move, [1.0] * 3), move, atol=0.05)


def test_a_vote_counts_only_along_the_axes_on_which_it_is_precise():
    np.testing.assert_allclose(fitted((2, -1, 3), [1.0, 0, 0]).mean(0), (2, 0, 0), atol=0.05)


def test_weak_and_noisy_votes_are_smoothed_away():
    """The prior takes the place of the smoothness term of Eq. 6."""
    assert np.abs(fitted((2, -1, 3), [1e-6] * 3)).max() < 0.05
    assert fitted(np.random.default_rng(1).normal(0, 2, POINTS.shape), [0.25] * 3).std() < 0.5


def test_a_vote_of_weight_zero_is_left_out():
    kept = np.arange(len(POINTS)) % 2 == 0
    offsets = np.where(kept[:, None], (2, -1, 3), (-9, 9, -9))
    np.testing.assert_allclose(fitted(offsets, [1.0] * 3, kept).mean(0), (2, -1, 3), atol=0.05)
