"""Models of format 1 have no detector, but a locator: from any point, a small network points to each organ's centre.

It is what finds the organs of a user's own in such a model.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from deepaction.backend import NUMPY, Array
from deepaction.backend.layers import Linear
from deepaction.backend.network import Network
from deepaction.backend.roi import Roi, Window
from deepaction.geometry.transform import transform_points
from deepaction.segmentation.observation import offset_points, windowed

_START_SPACING_MM, _MAX_STARTS_PER_AXIS = 70, 32
_SURVIVORS = (24, 12, 6)  # the surest estimates that each round keeps


@dataclass(frozen=True)
class LocatorSpec:
    voxel_mm: float
    grids: tuple[tuple[int, float], ...]  # samples per axis, mm between them
    width: int
    blocks: int


class Locator(Network):
    def __init__(self, spec: LocatorSpec, organ_count: int, window: Window) -> None:
        self.spec, self.window, self.organ_count = spec, window, organ_count
        grids = [[*product((np.arange(n) - (n - 1) / 2) * mm, repeat=3)] for n, mm in spec.grids]
        self._pattern = np.concatenate(grids).T
        self.first, self.head = Linear(self._pattern.shape[1], spec.width), Linear(spec.width, 5 * organ_count)
        self.blocks = [_Block(spec.width) for _ in range(spec.blocks)]

    def __call__(self, samples: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From P points, for O organs: (P, O, 3) mm to its centre, the log of their error, and a logit of presence."""
        xp = self.backend
        x = xp.relu_(self.first(windowed(samples, self.window)))
        for block in self.blocks:
            x = x + block(xp.layer_norm(x))
        out = xp.numpy(self.head(xp.layer_norm(x))).reshape(len(x), -1, 5)
        return 60 * out[..., :3], out[..., 3], out[..., 4]

    def search(self, overview: Roi) -> tuple[np.ndarray, np.ndarray]:
        """From all over the scan, follow the offsets and keep the surest. Gives (O, 3) centres and probabilities."""
        xp, size = self.backend, np.array(overview.values.shape[::-1])
        counts = np.clip(np.round(size * overview.spacing / _START_SPACING_MM), 2, _MAX_STARTS_PER_AXIS).astype(int)
        ijk = ((np.indices(counts).reshape(3, -1).T + 0.5) / counts) * size - 0.5
        points, pattern = xp.array(transform_points(overview.ijk_to_ras, ijk)), xp.array(self._pattern)
        organs = np.arange(self.organ_count)[:, None]
        # For each organ, which of the points are its own: in the first round, all.
        own = np.tile(np.arange(len(points)), (len(organs), 1))
        for survivors in _SURVIVORS:
            offsets, log_errors, present = self(overview.sample(offset_points(points, pattern)))
            costs = log_errors + np.logaddexp(0, -present)
            surest = own[organs, costs[own, organs].argsort(axis=1, kind="stable")[:, :survivors]]
            centres = xp.numpy(points)[surest] + offsets[surest, organs]
            # A cut organ's centre may lie where there is nothing to see.
            points = overview.clamp(xp.array(centres.reshape(-1, 3)))
            own = np.arange(len(points)).reshape(surest.shape)
        return NUMPY.median(centres.swapaxes(1, 2)), NUMPY.sigmoid(present[surest, organs].mean(1))


class _Block(Network):
    def __init__(self, width: int) -> None:
        vars(self).update({"0": Linear(width, width), "2": Linear(width, width)})  # their names in the model files

    def __call__(self, x: Array) -> Array:
        return vars(self)["2"](self.backend.relu_(vars(self)["0"](x)))
