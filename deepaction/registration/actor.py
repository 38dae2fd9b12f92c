"""The actor μ_a for a point cloud. It weighs each point's observation, and moves all points together."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepaction.registration.descriptors import DESCRIPTOR_MM
from deepaction.registration.grids import block_offsets
from deepaction.registration.match import BLOCK_RADIUS
from deepaction.registration.shift_field import DEFORMATION_MM2, deformation_covariance

_MODE_COUNT = 32
_SHELLS_MM = (0, 2, 3.5, 5, 7, 11)
_SUMMARY = 2 * len(_SHELLS_MM) + 1
_PLACEMENT_MM, _PLACEMENT_RADIANS = 5.0, 0.15  # how far off a placement may be


class Modes:
    """The ways in which a cloud of points can move: rigidly, and by the smoothest deformations."""

    def __init__(self, points: np.ndarray, device: torch.device) -> None:
        self._points, self._device = points, device
        variances, shapes = np.linalg.eigh(deformation_covariance(points, points))
        self._projection = (shapes / np.sqrt(variances.clip(1e-6)))[:, -_MODE_COUNT:]
        self.own = self.at(points)

    def at(self, points: np.ndarray) -> Tensor:
        """(N, 3, modes) in mm, for amplitudes of unit variance."""
        smooth = deformation_covariance(points, self._points) @ self._projection
        scalar = np.concatenate([np.full((len(points), 1), _PLACEMENT_MM), smooth], 1)
        turns = np.stack([np.cross(axis, points - self._points.mean(0)) for axis in np.eye(3)], -1)
        modes = np.concatenate([np.kron(scalar[:, None], np.eye(3)), _PLACEMENT_RADIANS * turns], -1)
        return torch.tensor(modes, dtype=torch.float32, device=self._device)

    def unexplained(self, points: np.ndarray) -> np.ndarray:
        """(N,) mm² along each axis: the deformation that the modes leave out, which is all of it far from the cloud."""
        explained = np.square(deformation_covariance(points, self._points) @ self._projection).sum(1)
        return (DEFORMATION_MM2 - explained).clip(0)


class Votes(NamedTuple):
    """Where each point would go, as a Gaussian in information form. Offsets count from the placement."""

    precision: Tensor  # (N, 3, 3) how firm the vote is along each axis
    pull: Tensor  # (N, 3) the precision times the offset voted for

    def fit(self, modes: Modes, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The modes' amplitudes that agree best with the votes, and their covariance. `weights` is (N,)."""
        basis = (modes.own if weights is None else modes.own * weights[:, None, None]).flatten(0, 1)
        information = basis.T @ (self.precision @ modes.own).flatten(0, 1)
        covariance = torch.linalg.inv((information + torch.eye(len(information), device=basis.device)).double())
        return (covariance @ (basis.T @ self.pull.flatten()).double()).float(), covariance.float()


class Actor(nn.Module):
    """Each point's block of scores becomes a vote: a direction, and how firm it is along each axis.

    A point on a sheet knows only its distance across the sheet. The network says how sharply to read a block and how
    far to trust it; the step is the smooth move that agrees best with all votes.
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
        seen: Tensor,
        neighbours: Tensor,
        offsets: Tensor,
    ) -> Votes:
        """`seen` is (N, 343); `offsets` (N, 3) is how far the points have come since the placement."""
        block = block_offsets(BLOCK_RADIUS, seen.device) * DESCRIPTOR_MM
        squared = block.square().sum(1)
        seen = (seen - seen.mean(1, keepdim=True)) / 24
        shared = functional.embedding_bag(neighbours, seen)
        x = self.local(torch.cat([_summary(seen, squared), _summary(shared, squared)], 1))
        x = x + (self.own(x) + self.nearby(x[neighbours].mean(1)) + self.pooled(x.mean(0))).relu()
        sharpness, sharing, focus, trust, firmness, caution = (
            (3 * (self.head(x) / 3).tanh()).exp()[:, :, None].unbind(1)
        )

        window = -squared / (2 * 2.5**2) * focus
        belief = (sharpness * seen + 0.3 * sharing * shared + window).softmax(1)
        mean = belief @ block
        with torch.no_grad():
            spread = (belief[:, None] * block.T) @ block - mean[:, :, None] * mean[:, None]
            variances, axes = torch.linalg.eigh(spread)
            precision = 1 / (variances + 0.5)
            # What the scores add to the window that they were read through.
            gained = (precision - 1 / (window.softmax(1) @ squared[:, None] / 3 + 0.5)).clamp(min=0)
        pull = trust * ((axes * precision[:, None]) @ axes.mT @ mean[..., None])[..., 0]
        firm = (axes * (trust * (firmness * gained + 0.01 * caution))[:, None]) @ axes.mT
        return Votes(firm, (firm @ offsets[..., None])[..., 0] + pull)


def _summary(blocks: Tensor, squared_mm: Tensor) -> Tensor:
    """The mean and the best score within spheres around the point, which no rotation of the head changes."""
    outwards = blocks.index_select(1, squared_mm.argsort())
    spheres = [outwards[:, : int((squared_mm <= radius**2).sum())] for radius in _SHELLS_MM]
    parts = [sphere.mean(1) for sphere in spheres] + [sphere.amax(1) for sphere in spheres]
    return functional.softsign(torch.stack([*parts, blocks.std(1)], 1) / 3) * 4
