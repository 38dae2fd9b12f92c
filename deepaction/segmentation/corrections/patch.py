"""A small grid around a prompt, along the scan's own axes, and the way between it and the scan's voxels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

_READS_PER_CELL = 1.4  # at least, along each axis; the voxels between are skipped
_NEAR_CELLS, _EXACT_UP_TO = 32, 100


@dataclass(frozen=True, eq=False)
class Patch:
    """Cells on the voxel indices of `grid`. Vectors are in i, j, k order, and arrays in k, j, i order."""

    grid: Volume  # the scan in its usual order
    first: np.ndarray  # the index of the first cell's centre
    step: np.ndarray  # voxels from one cell to the next
    size: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray, scan: Volume, cell_mm: float | np.ndarray, side: int) -> "Patch":
        """`side` cells along each axis for one of the (N, 3) RAS `points`, and as many more as the others need."""
        grid = scan.in_usual_order()
        indices, step = transform_points(grid.ras_to_ijk, points), cell_mm / grid.spacing
        low, high = indices.min(axis=0), indices.max(axis=0)
        size = side + 8 * np.round((high - low) / step / 8).astype(int)
        return cls(grid, (low + high - (size - 1) * step) / 2, step, size)

    @property
    def cell_mm(self) -> np.ndarray:
        return self.step * self.grid.spacing

    @property
    def ijk_to_ras(self) -> np.ndarray:
        return self.grid.ijk_to_ras @ affine(np.diag(self.step), self.first)

    @cached_property
    def in_view(self) -> np.ndarray:
        """Whether each cell's centre is in the scan."""
        i, j, k = (np.abs(self._centres(axis) - (n - 1) / 2) <= n / 2 for axis, n in enumerate(self.grid.size))
        return k[:, None, None] & j[:, None] & i

    def read(self, volume: Volume, convert: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """The mean in each cell of the scan, or of a crop of its grid that is 0 all around.

        `convert` is given the float32 voxels that are read, before they are averaged.
        """
        volume = volume.in_usual_order()
        box, weights = [], []
        for (voxels, matrix), start, count in zip(self._weights, self._start_of(volume), volume.size, strict=True):
            used = np.flatnonzero((voxels >= start) & (voxels < start + count))
            if not len(used):
                return np.zeros(self.size[::-1], np.float32)
            stride = voxels[1] - voxels[0] if len(voxels) > 1 else 1
            box.append(slice(voxels[used[0]] - start, voxels[used[-1]] - start + 1, stride))
            weights.append(matrix[:, used])
        return _along_axes(convert(volume.array[tuple(box[::-1])].astype(np.float32)), weights)

    def interpolated(self, values: np.ndarray, onto: Volume) -> np.ndarray:
        """The cells' `values` at the voxels of a crop of the scan's grid, in its usual order; 0 beyond the patch."""
        onto, weights = onto.in_usual_order(), []
        for axis, start in enumerate(self._start_of(onto)):
            at = (start + np.arange(onto.size[axis]) - self.first[axis]) / self.step[axis]
            weights.append(np.maximum(1 - np.abs(at[:, None] - np.arange(self.size[axis])), 0).astype(np.float32))
        return _along_axes(values.astype(np.float32), weights)

    def cells_of(self, points: np.ndarray) -> np.ndarray:
        """(N, 3) the place of RAS points among the cells, which need not be whole numbers."""
        return (transform_points(self.grid.ras_to_ijk, points) - self.first) / self.step

    def distances_mm(self, points: np.ndarray) -> np.ndarray:
        """From each cell to the nearest of the (N, 3) RAS points. Infinite if none is in the patch or near it."""
        cells = self.cells_of(points)
        cells = cells[(np.abs(cells - self.size / 2) < self.size / 2 + _NEAR_CELLS).all(axis=1)]
        if len(cells) > _EXACT_UP_TO:  # a stroke or a lasso, for which the nearest cells are exact enough
            is_free = np.ones(self.size[::-1], bool)
            cells = np.round(cells).astype(int)
            is_free[tuple(cells[((cells >= 0) & (cells < self.size)).all(axis=1)].T[::-1])] = False
            if not is_free.all():
                return scipy.ndimage.distance_transform_edt(is_free, self.cell_mm[::-1]).astype(np.float32)
            cells = cells[:0]
        squares = np.full(self.size[::-1], np.inf, np.float32)
        for cell in cells:
            i, j, k = (
                np.square((np.arange(n) - at) * mm, dtype=np.float32)
                for n, at, mm in zip(self.size, cell, self.cell_mm, strict=True)
            )
            np.minimum(squares, k[:, None, None] + (j[:, None] + i), out=squares)
        return np.sqrt(squares)

    def _centres(self, axis: int) -> np.ndarray:
        return self.first[axis] + self.step[axis] * np.arange(self.size[axis])

    def _start_of(self, volume: Volume) -> np.ndarray:
        return np.round((self.grid.ras_to_ijk @ volume.ijk_to_ras)[:3, 3]).astype(int)

    @cached_property
    def _weights(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the voxels that are read and each one's share in each cell. The scan's edge is continued."""
        weights = []
        for axis, count in enumerate(self.grid.size):
            width, stride = max(self.step[axis], 1), max(int(self.step[axis] / _READS_PER_CELL), 1)
            centres = self._centres(axis).clip(0, count - 1)
            voxels = np.arange(
                max(int(np.ceil(centres[0] - width)), 0), min(int(centres[-1] + width) + 1, count), stride
            )
            matrix = np.maximum(1 - np.abs(centres[:, None] - voxels) / width, 1e-9)
            weights.append((voxels, (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)))
        return weights


def _along_axes(values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """A k, j, i array, multiplied along i, j and k by a matrix each."""
    i, j, k = matrices
    values = (values.reshape(-1, values.shape[2]) @ i.T).reshape(*values.shape[:2], -1)
    return np.tensordot(k, j @ values, 1)
