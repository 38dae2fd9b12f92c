"""The simulator's source of randomness."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from deepaction.registration.grids import along_each_axis, bell


class Chance:
    def __init__(self, seed: int | Sequence[int]) -> None:
        self.rng = np.random.default_rng(seed)
        self._torch = torch.Generator().manual_seed(int(self.rng.integers(2**62)))

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def happens(self, probability: float) -> bool:
        return self.rng.random() < probability

    def index(self, count: int) -> int:
        return int(self.rng.integers(count))

    def direction(self) -> np.ndarray:
        vector = self.rng.standard_normal(3)
        return vector / np.linalg.norm(vector)

    def rotation(self, most_degrees: float | None = None) -> np.ndarray:
        """A 3 x 3 rotation: any at all, or by up to an angle."""
        if most_degrees is None:
            return Rotation.from_quat(self.rng.standard_normal(4)).as_matrix()
        return Rotation.from_rotvec(self.direction() * self.between(0, most_degrees), degrees=True).as_matrix()

    def white(self, shape: Sequence[int]) -> torch.Tensor:
        return torch.randn(tuple(shape), generator=self._torch)

    def field(self, shape: Sequence[int], grain: float | Sequence[float]) -> torch.Tensor:
        """Smooth noise of unit variance, with features about `grain` voxels across."""
        matrices = []
        for n, size in zip(shape[-3:], np.broadcast_to(grain, 3), strict=True):
            knots = (torch.arange(int(n / size) + 4) - 1 - self.rng.random()) * float(size)
            weights = bell(torch.arange(n)[:, None] - knots, 0.7 * float(size))
            matrices.append(weights / weights.norm(dim=1, keepdim=True))
        return along_each_axis(self.white([*shape[:-3], *(m.shape[1] for m in matrices)]), matrices)


class TypicalChance(Chance):
    """Keeps to the middle fifth of every range and to the likelier outcome: an ordinary patient, not a hard one."""

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * super().between(0.4, 0.6)

    def happens(self, probability: float) -> bool:
        return probability > 0.5


def inside(signed_mm: torch.Tensor, edge_mm: float = 1.0) -> torch.Tensor:
    """The share of each voxel in which a signed distance is negative."""
    return (signed_mm * (-1 / edge_mm)).add_(0.5).clamp_(0, 1)


def paint(image: torch.Tensor, where: torch.Tensor, value: torch.Tensor | float) -> torch.Tensor:
    return torch.lerp(image, torch.as_tensor(value, dtype=image.dtype), where)
