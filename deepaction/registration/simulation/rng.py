"""The simulator's random numbers."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from deepaction.registration.grids import along_each_axis, gaussian


class Rng(np.random.Generator):
    """A numpy generator with the draws that the simulator needs. The seed fixes its torch noise too."""

    def __init__(self, seed: int | Sequence[int]) -> None:
        super().__init__(np.random.PCG64(seed))
        self._torch = torch.Generator().manual_seed(int(self.integers(2**62)))

    def between(self, low: float, high: float) -> float:
        """Uniform, for a property of the patient or the scan."""
        return low + (high - low) * self.random()

    def happens(self, probability: float) -> bool:
        return self.random() < probability

    def index(self, count: int) -> int:
        return int(self.integers(count))

    def direction(self) -> np.ndarray:
        """A unit vector."""
        vector = self.standard_normal(3)
        return vector / np.linalg.norm(vector)

    def rotation(self, max_degrees: float | None = None) -> np.ndarray:
        """A 3 x 3 rotation: any at all, or by up to an angle."""
        if max_degrees is None:
            return Rotation.from_quat(self.standard_normal(4)).as_matrix()
        return Rotation.from_rotvec(self.direction() * self.between(0, max_degrees), degrees=True).as_matrix()

    def white_noise(self, shape: Sequence[int]) -> torch.Tensor:
        """Gaussian noise of unit variance."""
        return torch.randn(tuple(shape), generator=self._torch)

    def smooth_noise(self, shape: Sequence[int], grain: float | Sequence[float]) -> torch.Tensor:
        """Smooth noise of unit variance, with features about `grain` voxels across."""
        matrices = []
        for n, size in zip(shape[-3:], np.broadcast_to(grain, 3), strict=True):
            knots = (torch.arange(int(n / size) + 4) - 1 - self.random()) * float(size)
            weights = gaussian(torch.arange(n)[:, None] - knots, 0.7 * float(size))
            matrices.append(weights / weights.norm(dim=1, keepdim=True))
        return along_each_axis(self.white_noise([*shape[:-3], *(m.shape[1] for m in matrices)]), matrices)


class TypicalRng(Rng):
    """Draws an ordinary patient: `between` keeps to the middle fifth, and `happens` to the likelier outcome."""

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * super().between(0.4, 0.6)

    def happens(self, probability: float) -> bool:
        return probability > 0.5
