"""The actor μ_a for a point cloud: it maps the observation o_t to one non-rigid action for all points."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepaction.registration.descriptors import DESCRIPTOR_MM
from deepaction.registration.grids import block_offsets
from deepaction.registration.shift_field import DEFORMATION_MM2, deformation_covariance

BLOCK_RADIUS = 3  # a point observes 7 x 7 x 7 scores
_MODE_COUNT = 32
_SHELLS_MM = (0, 2, 3.5, 5, 7, 11)
_SUMMARY = 2 * len(_SHELLS_MM) + 1
_PLACEMENT_MM, _PLACEMENT_RADIANS = 5.0, 0.15  # the prior's standard deviation of the placement's error


class Modes:
    """A linear basis for the motion of (N, 3) RAS points: rigid motion, and the smoothest deformations.

    Each mode is scaled by its prior standard deviation. `own` is the basis at the points themselves.
    """

    def __init__(self, points: np.ndarray, device: torch.device) -> None:
        self._points, self._device = points, device
        variances, shapes = np.linalg.eigh(deformation_covariance(points, points))
        self._projection = (shapes / np.sqrt(variances.clip(1e-6)))[:, -_MODE_COUNT:]
        self.own = self.at(points)

    def at(self, points: np.ndarray) -> Tensor:
        """(N, 3, modes): the displacement in mm of any (N, 3) points, for amplitudes of unit variance."""
        smooth = deformation_covariance(points, self._points) @ self._projection
        scalar = np.concatenate([np.full((len(points), 1), _PLACEMENT_MM), smooth], 1)
        rotations = np.stack([np.cross(axis, points - self._points.mean(0)) for axis in np.eye(3)], -1)
        modes = np.concatenate([np.kron(scalar[:, None], np.eye(3)), _PLACEMENT_RADIANS * rotations], -1)
        return torch.tensor(modes, dtype=torch.float32, device=self._device)

    def unexplained(self, points: np.ndarray) -> np.ndarray:
        """(N,) mm² along each axis: the deformation that the modes leave out, which is all of it far from the cloud."""
        explained = np.square(deformation_covariance(points, self._points) @ self._projection).sum(1)
        return (DEFORMATION_MM2 - explained).clip(0)


class Votes(NamedTuple):
    """Each point's estimate of its offset from the placement, as a Gaussian in information form."""

    precision: Tensor  # (N, 3, 3) in 1/mm²
    information: Tensor  # (N, 3) the precision times the offset voted for

    def fit(self, modes: Modes, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The (modes,) amplitudes that agree best with the votes and the prior, and their covariance.

        The prior stands for the smoothness term of Eq. 6. `weights` is (N,), and scales each point's vote.
        """
        basis = (modes.own if weights is None else modes.own * weights[:, None, None]).flatten(0, 1)
        information = basis.T @ (self.precision @ modes.own).flatten(0, 1)
        covariance = torch.linalg.inv((information + torch.eye(len(information), device=basis.device)).double())
        return (covariance @ (basis.T @ self.information.flatten()).double()).float(), covariance.float()


class Actor(nn.Module):
    """Turns each point's block of scores into a vote: an offset, and its precision along each axis.

    A point on a sulcus can tell only its distance across the sulcus, so the precision is a matrix. The network
    predicts the temperature of a softmax over the block, and the weight of the resulting vote.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Linear(2 * _SUMMARY, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.own, self.nearby, self.pooled = (nn.Linear(width, width) for _ in range(3))
        self.head = nn.Linear(width, 6)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(
        self,
        observation: Tensor,
        neighbours: Tensor,
        offsets: Tensor,
    ) -> Votes:
        """`observation` is (N, 343) scores, and `neighbours` (N, k) the indices of each point's nearest ones.

        `offsets` is (N, 3): how far the points have moved since the placement, in mm.
        """
        block = block_offsets(BLOCK_RADIUS, observation.device) * DESCRIPTOR_MM
        squared = block.square().sum(1)
        observation = (observation - observation.mean(1, keepdim=True)) / 24
        shared = functional.embedding_bag(neighbours, observation)
        x = self.local(torch.cat([_summary(observation, squared), _summary(shared, squared)], 1))
        x = x + (self.own(x) + self.nearby(x[neighbours].mean(1)) + self.pooled(x.mean(0))).relu()
        sharpness, sharing, focus, weight, gain, damping = (3 * (self.head(x) / 3).tanh()).exp()[:, :, None].unbind(1)

        window = -squared / (2 * 2.5**2) * focus
        probability = (sharpness * observation + 0.3 * sharing * shared + window).softmax(1)
        mean = probability @ block
        with torch.no_grad():
            spread = (probability[:, None] * block.T) @ block - mean[:, :, None] * mean[:, None]
            variances, axes = torch.linalg.eigh(spread)
            precision = 1 / (variances + 0.5)
            # The precision that the scores add to that of the Gaussian window alone.
            gained = (precision - 1 / (window.softmax(1) @ squared[:, None] / 3 + 0.5)).clamp(min=0)
        information = weight * ((axes * precision[:, None]) @ axes.mT @ mean[..., None])[..., 0]
        vote_precision = (axes * (weight * (gain * gained + 0.01 * damping))[:, None]) @ axes.mT
        return Votes(vote_precision, (vote_precision @ offsets[..., None])[..., 0] + information)


def _summary(blocks: Tensor, squared_mm: Tensor) -> Tensor:
    """The mean and the highest score within spheres around each point. They are invariant to rotation."""
    outwards = blocks.index_select(1, squared_mm.argsort())
    spheres = [outwards[:, : int((squared_mm <= radius**2).sum())] for radius in _SHELLS_MM]
    parts = [sphere.mean(1) for sphere in spheres] + [sphere.amax(1) for sphere in spheres]
    return functional.softsign(torch.stack([*parts, blocks.std(1)], 1) / 3) * 4
