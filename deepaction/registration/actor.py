"""The actor μ_a for a point cloud: it maps the observation o_t to one non-rigid action for all points."""

from typing import NamedTuple

import numpy as np

from deepaction.backend import NUMPY, Array, backend_of
from deepaction.backend.layers import Linear
from deepaction.backend.network import Network
from deepaction.registration.descriptors import DESCRIPTOR_MM
from deepaction.registration.grids import block_offsets
from deepaction.registration.shift_field import DEFORMATION_MM2, deformation_covariance

BLOCK_RADIUS = 3  # a point observes 7 x 7 x 7 scores
_MODE_COUNT = 32
_SHELLS_MM = (0, 2, 3.5, 5, 7, 11)
_SUMMARY = 2 * len(_SHELLS_MM) + 1
_PLACEMENT_MM, _PLACEMENT_RADIANS = 5.0, 0.15  # the prior's standard deviation of the placement's error
_BLOCK_MM = block_offsets(BLOCK_RADIUS) * DESCRIPTOR_MM
_SQUARED_MM = np.square(_BLOCK_MM).sum(1)
_MOMENTS = np.hstack([_BLOCK_MM, (_BLOCK_MM[:, None] * _BLOCK_MM[..., None]).reshape(-1, 9)])
_SPHERES = np.array([radius**2 >= _SQUARED_MM for radius in _SHELLS_MM])


class Modes:
    """A linear basis for the motion of (N, 3) RAS points: rigid motion, and the smoothest deformations.

    Each mode is scaled by its prior standard deviation. `own` is the basis at the points themselves.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        variances, shapes = np.linalg.eigh(deformation_covariance(points, points))
        self._projection = (shapes / np.sqrt(variances.clip(1e-6)))[:, -_MODE_COUNT:]
        self.own = self.at(points)

    def at(self, points: np.ndarray) -> np.ndarray:
        """(N, 3, modes): the displacement in mm of any (N, 3) points, for amplitudes of unit variance."""
        smooth = deformation_covariance(points, self._points) @ self._projection
        scalar = np.concatenate([np.full((len(points), 1), _PLACEMENT_MM), smooth], 1)
        rotations = np.stack([np.cross(axis, points - self._points.mean(0)) for axis in np.eye(3)], -1)
        modes = np.concatenate([np.kron(scalar[:, None], np.eye(3)), _PLACEMENT_RADIANS * rotations], -1)
        return modes.astype(np.float32)

    def unexplained(self, points: np.ndarray) -> np.ndarray:
        """(N,) mm² along each axis: the deformation that the modes leave out, which is all of it far from the cloud."""
        explained = np.square(deformation_covariance(points, self._points) @ self._projection).sum(1)
        return (DEFORMATION_MM2 - explained).clip(0)


class Votes(NamedTuple):
    """Each point's estimate of its offset from the placement, as a Gaussian in information form."""

    precision: Array  # (N, 3, 3) in 1/mm²
    information: Array  # (N, 3) the precision times the offset voted for

    def fit(self, modes: Modes, weights: np.ndarray | None = None) -> tuple[Array, Array]:
        """The (modes,) amplitudes that agree best with the votes and the prior, and their covariance.

        The prior stands for the smoothness term of Eq. 6. `weights` is (N,), and scales each point's vote.
        """
        xp, count = backend_of(self.precision), modes.own.shape[-1]
        basis = xp.array(modes.own if weights is None else modes.own * weights[:, None, None]).reshape(-1, count)
        information = basis.T @ (self.precision @ xp.array(modes.own)).reshape(-1, count)
        covariance = xp.linalg.inv(xp.double(information + xp.array(np.eye(count))))
        return xp.array(covariance @ xp.double(basis.T @ self.information.ravel())), xp.array(covariance)


class Actor(Network):
    """Turns each point's block of scores into a vote: an offset, and its precision along each axis.

    A point on a sulcus can tell only its distance across the sulcus, so the precision is a matrix. The network
    predicts the temperature of a softmax over the block, and the weight of the resulting vote.
    """

    def __init__(self, width: int) -> None:
        self.local = {0: Linear(2 * _SUMMARY, width), 2: Linear(width, width)}
        self.own, self.nearby, self.pooled = (Linear(width, width) for _ in range(3))
        self.head = Linear(width, 6, zero=True)

    def __call__(self, observation: np.ndarray, neighbours: np.ndarray, offsets: np.ndarray) -> Votes:
        """`observation` is (N, 343) scores, and `neighbours` (N, k) the indices of each point's nearest ones.

        `offsets` is (N, 3): how far the points have moved since the placement, in mm.
        """
        xp = self.backend
        observation = (observation - observation.mean(1, keepdims=True)) / 24
        shared = NUMPY.neighbour_mean(observation, neighbours)
        x = xp.array(np.hstack([_summary(observation), _summary(shared)]))
        for layer in self.local.values():
            x = xp.relu_(layer(x))
        nearby = xp.take(x, xp.indices(neighbours)).mean(1)
        x = x + xp.relu_(self.own(x) + self.nearby(nearby) + self.pooled(x.mean(0)))
        sharpness, sharing, focus, weight, gain, damping = xp.exp(3 * xp.tanh(self.head(x) / 3)).T[..., None]

        narrowness = focus / (-2 * 2.5**2)
        window = xp.array(_SQUARED_MM) * narrowness
        probability = xp.softmax(sharpness * xp.array(observation) + 0.3 * sharing * xp.array(shared) + window, 1)
        moments = probability @ xp.array(_MOMENTS)
        mean = moments[:, :3]
        variances, axes = xp.linalg.eigh(xp.detach(moments[:, 3:].reshape(-1, 3, 3) - mean[:, :, None] * mean[:, None]))
        precision = 1 / (variances + 0.5)
        # The precision that the scores add to that of the Gaussian window alone.
        along_axis = xp.array(np.square(_BLOCK_MM[: 2 * BLOCK_RADIUS + 1, :1]))
        gained = (precision - 1 / (xp.softmax(xp.detach(narrowness) * along_axis.T, 1) @ along_axis + 0.5)).clip(0)
        back = axes.swapaxes(1, 2)
        information = weight * ((axes * precision[:, None]) @ (back @ mean[..., None]))[..., 0]
        vote_precision = (axes * (weight * (gain * gained + 0.01 * damping))[:, None]) @ back
        return Votes(vote_precision, (vote_precision @ xp.array(offsets[..., None]))[..., 0] + information)


def _summary(blocks: np.ndarray) -> np.ndarray:
    """The mean and the highest score within spheres around each point. They are invariant to rotation."""
    by_offset = np.ascontiguousarray(blocks.T)
    means = (_SPHERES / _SPHERES.sum(1, keepdims=True)).astype(np.float32) @ by_offset
    parts = np.vstack([means, *(by_offset[sphere].max(0) for sphere in _SPHERES), by_offset.std(0, ddof=1)]).T / 3
    return 4 * parts / (1 + np.abs(parts))
