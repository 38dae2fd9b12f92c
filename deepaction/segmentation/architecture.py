"""The part of a recipe that a trained model needs in order to run."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class LevelSpec:
    """One level of the coarse-to-fine agent: its mesh, its observation and its networks."""

    subdivisions: int  # of the icosphere
    voxel_mm: float  # about how finely the scan is read
    profile_mm: tuple[float, ...]  # samples along the normal; outward is positive
    width: int
    blocks: int
    slice_mm: float = 0.0  # from head to foot it is read no finer than this
    offsets_mm: tuple[float, ...] = ()  # samples at these distances along the patient's three axes
    ring_mm: tuple[float, ...] = ()  # and four around the normal, 'ring_radius_mm' from it, at each of these heights
    ring_radius_mm: float = 4.0
    darkest: bool = False  # also the darkest voxel by each sample, so that no thin plane of fat slips between two
    intensities: Literal["window", "z-score"] = "window"
    neighbours: bool = True  # False leaves only the paper's global pooling
    pooling: Literal["mean", "max"] = "mean"
    beta_share: float = 1.0  # of the episode's β
    handover: float = 1.0  # the share of t_max after which the next level takes over

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.array([self.voxel_mm, self.voxel_mm, max(self.voxel_mm, self.slice_mm)])

    @property
    def reach_mm(self) -> float:
        ring = [abs(height) + self.ring_radius_mm for height in self.ring_mm]
        return max(*map(abs, self.profile_mm), *self.offsets_mm, *ring)

    @property
    def sample_count(self) -> int:
        return len(self.profile_mm) + 6 * len(self.offsets_mm) + 4 * len(self.ring_mm)
