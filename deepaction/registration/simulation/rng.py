"""The simulator's random numbers."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from deepaction.registration.grids import Filter, along_each_axis, gaussian


class Rng(np.random.Generator):
    """A numpy generator with the draws that the simulator needs."""

    def __init__(self, seed: int | Sequence[int]) -> None:
        super().__init__(np.random.PCG64(seed))
        self._noise = np.random.RandomState(int(self.integers(2**62)) % 2**32)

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

    def white_noise(self, shape: Sequence[int]) -> np.ndarray:
        """16 or more values of Gaussian noise of unit variance."""
        # In the order of torch.randn, so that a seed gives the patient that the shipped model was measured on.
        count = int(np.prod(shape))
        noise = np.empty(count, np.float32)
        noise[: count // 16 * 16] = self._box_muller(count)
        if count % 16:
            noise[-16:] = self._box_muller(16)
        return noise.reshape(shape)

    def _box_muller(self, draws: int) -> np.ndarray:
        uniform = (self._noise.randint(2**32, size=draws, dtype=np.uint32) % 2**24).astype(np.float32) / 2**24
        first, second = uniform[: draws // 16 * 16].reshape(-1, 2, 8).swapaxes(0, 1).copy()
        radius, angle = np.sqrt(-2 * np.log(1 - first)), 2 * np.pi * second
        return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()

    def smooth_noise(self, shape: Sequence[int], grain: float | Sequence[float]) -> np.ndarray:
        """Smooth noise of unit variance, with features about `grain` voxels across."""
        matrices = []
        for n, size in zip(shape[-3:], np.broadcast_to(grain, 3), strict=True):
            knots = (np.arange(int(n / size) + 4) - 1 - self.random()) * float(size)
            weights = gaussian(np.arange(n)[:, None] - knots, 0.7 * float(size))
            matrices.append(weights / np.linalg.norm(weights, axis=1, keepdims=True))
        noise = self.white_noise([*shape[:-3], *(matrix.shape[1] for matrix in matrices)])
        filters = [Filter(matrix) for matrix in matrices]
        return np.stack([along_each_axis(x, filters) for x in noise]) if shape[:-3] else along_each_axis(noise, filters)


class TypicalRng(Rng):
    """Draws an ordinary patient: `between` keeps to the middle fifth, and `happens` to the likelier outcome."""

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * super().between(0.4, 0.6)

    def happens(self, probability: float) -> bool:
        return probability > 0.5
