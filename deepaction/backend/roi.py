"""A region of interest: part of a scan as a float array, at about the resolution that a network needs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from deepaction.backend import NUMPY, Array, Backend, backend_of
from deepaction.backend.sampling import is_within, sample
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

Window = tuple[float, float]
_THICK_MM = 4.5
_SLAB = 6  # slices: few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Roi:
    """Values on a grid in RAS mm, which can be sampled at any points."""

    values: Array  # (K, J, I) float32
    ijk_to_ras: np.ndarray

    @classmethod
    def extract(
        cls,
        scan: Volume,
        voxel_mm: float | np.ndarray,
        window: Window,
        box: np.ndarray | None = None,
        backend: Backend = NUMPY,
        taps: int = 2,
    ) -> "Roi":
        """Every n-th voxel of `scan` within `box` (lowest and highest RAS corner), clamped to `window`.

        Nothing is resampled and only the voxels kept are converted, so the cost does not grow with the scan's size.
        Three `voxel_mm` are for the patient's width, depth and height.
        """
        scan = scan.in_usual_order()  # so that the same voxels are kept, however the scan is stored
        stride = np.clip(np.round(voxel_mm / scan.spacing), 1, scan.size // 2).astype(int)
        count = scan.size // stride
        first = (scan.size - count * stride) // 2
        grid = scan.ijk_to_ras @ affine(np.diag(stride), first + (stride - 1) / 2)
        start, stop = (np.zeros(3, int), count) if box is None else _voxels_around(box, grid, count)

        # Where voxels are skipped, the mean of two from each cell takes out some of a fine scan's noise.
        offsets = [stride // 4, stride - 1 - stride // 4][: taps if stride.max() > 1 else 1]
        cells = scan.crop(first + start * stride, first + stop * stride).array
        values = backend.array(_clamped_mean(cells, stride, offsets, window, backend.threads))
        return cls(values, grid @ affine(offset=start))

    def cropped(self, box: np.ndarray) -> "Roi":
        """What `extract` would give for a box within this ROI's."""
        start, stop = _voxels_around(box, self.ijk_to_ras, np.array(self.values.shape[::-1]))
        return Roi(self.values[tuple(map(slice, start, stop))[::-1]], self.ijk_to_ras @ affine(offset=start))

    @cached_property
    def backend(self) -> Backend:
        return backend_of(self.values)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    def positions(self) -> Array:
        """(K, J, I, 3) the RAS place of each voxel."""
        ijk = np.indices(self.values.shape, np.float32)[::-1].transpose(1, 2, 3, 0)
        return self.backend.array(transform_points(self.ijk_to_ras, ijk))

    def contains(self, points: Array) -> Array:
        return is_within(self.values.shape, self._to_ijk(points))

    def clamp(self, points: Array) -> Array:
        """(M, 3) points, with those beyond the ROI brought just inside it."""
        xp, size = self.backend, np.array(self.values.shape[::-1])
        ijk = self._to_ijk(points).clip(xp.array(0.025 * size - 0.5), xp.array(0.975 * size - 0.5))
        return xp.linear(ijk, xp.array(self.ijk_to_ras[:3, :3]), xp.array(self.ijk_to_ras[:3, 3]))

    def interpolate(self, points: Array) -> Array:
        """Trilinear values at (..., 3) RAS points; beyond the ROI, those at its border."""
        return sample([self._packed], self._to_ijk(points))[0]

    def sample(self, points: Array) -> Array:
        """Trilinear values at (..., 3) RAS points; NaN beyond the ROI."""
        return self.sample_channels(points, darkest=False)[0]

    def sample_channels(self, points: Array, darkest: bool) -> Array:
        """(channels, ...): as `sample` and, if asked for, the darkest voxel nearby."""
        return sample([self._packed, self._darkest] if darkest else [self._packed], self._to_ijk(points), "nan")

    def resampled(self, ijk_to_ras: np.ndarray, size: np.ndarray) -> Array:
        """As `sample`, at the voxels of another grid."""
        xp, to_ours = self.backend, np.linalg.inv(self.ijk_to_ras) @ ijk_to_ras
        if np.abs(to_ours[:3, :3] * (1 - np.eye(3)) * size).max() > 0.01:
            i, j, k = (xp.array(np.arange(n)) for n in size)
            steps = xp.array(to_ours[:3, :, None, None, None])
            rows = steps[:, 0] * i + steps[:, 1] * j[:, None] + steps[:, 3]
            slabs = (k[start : start + 2 * _SLAB, None, None] for start in range(0, len(k), 2 * _SLAB))
            positions = (xp.moveaxis(rows + steps[:, 2] * slab, 0, -1) for slab in slabs)
            return xp.concatenate([sample([self._packed], ijk, "nan")[0] for ijk in positions])
        # With parallel axes it interpolates along each in turn, which is several times faster.
        (low_i, i), (low_j, j), (low_k, k) = (
            _between(to_ours[axis, axis] * np.arange(size[axis]) + to_ours[axis, 3], count)
            for axis, count in enumerate(self.values.shape[::-1])
        )
        values = self.values
        for axis, low, shares in (1, low_j, j), (0, low_k, k[:, None]):
            below, values = (xp.take(values, xp.indices(low + step), axis) for step in (0, 1))
            values -= below
            values *= xp.array(shares)
            values += below
        picks = np.eye(values.shape[2])  # within rows, a product is faster than picking values
        return xp.linear(values, xp.array(picks[low_i] * (1 - i) + picks[low_i + 1] * i), None)

    @cached_property
    def _ras_to_ijk(self) -> tuple[Array, Array]:
        matrix = np.linalg.inv(self.ijk_to_ras)
        return self.backend.array(matrix[:3, :3]), self.backend.array(matrix[:3, 3:])

    def _to_ijk(self, points: Array) -> Array:
        linear, offset = self._ras_to_ijk
        rows = linear @ points.reshape(-1, 3).T  # three long rows: five times faster
        rows += offset
        return rows.T.reshape(points.shape)

    @cached_property
    def _packed(self) -> Array:
        return self.backend.contiguous(self.values)

    @cached_property
    def _darkest(self) -> Array:
        return self.backend.array(_least_nearby(self.backend.numpy(self._packed), self.spacing[::-1] < _THICK_MM))


def _between(at: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For P positions along `count` voxels: the voxel before each, and the (P, 1) share of the next; NaN beyond."""
    low = np.floor(at).clip(0, count - 2).astype(int)
    return low, np.where(np.abs(at - (count - 1) / 2) > count / 2, np.nan, (at - low).clip(0, 1))[:, None]


def _voxels_around(box: np.ndarray, ijk_to_ras: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The i, j, k start and stop on a grid, at least two voxels apart."""
    # Rounded, so that a box that ends on a voxel's centre does so on every crop of the grid.
    corners = transform_points(np.linalg.inv(ijk_to_ras), list(product(*box.T))).round(6)
    start = np.clip(np.floor(corners.min(axis=0)) - 1, 0, size - 2).astype(int)
    return start, np.clip(np.ceil(corners.max(axis=0)) + 2, start + 2, size).astype(int)


def _least_nearby(values: np.ndarray, along: np.ndarray) -> np.ndarray:
    """The least of each voxel and its two neighbours along the chosen axes. Faces are left as they are along theirs."""
    least = np.empty_like(values)
    for start in range(0, len(values), _SLAB):
        slab = least[start : start + _SLAB]
        slab[...] = values[start : start + _SLAB]
        first, stop = max(start, 1), min(start + _SLAB, len(values) - 1)
        for step in (-1, 1) if along[0] else ():
            np.minimum(least[first:stop], values[first + step : stop + step], out=least[first:stop])
        for axis in np.flatnonzero(along[1:]) + 1:
            # As one long row, which is several times faster. That mixes up the faces, so they are put back.
            flat, step = slab.reshape(-1), values.shape[2] if axis == 1 else 1
            faces = slab.swapaxes(0, axis)[:: slab.shape[axis] - 1]
            kept, pairs = faces.copy(), np.minimum(flat[:-step], flat[step:])
            np.minimum(pairs[:-step], pairs[step:], out=flat[step:-step])
            faces[...] = kept
    return least


def _clamped_mean(
    cells: np.ndarray, stride: np.ndarray, offsets: list[np.ndarray], window: Window, threads: int
) -> np.ndarray:
    """Of the voxels at one or two i, j, k `offsets` in each cell of `stride` voxels. NaN counts as the window's floor.

    Reading the scan is the cost, so threads share it, slab by slab.
    """
    mean = np.empty(cells.shape // stride[::-1], np.float32)

    def layer(slab: slice, i: int, j: int, k: int) -> np.ndarray:
        rows = cells[k :: stride[2], j :: stride[1]][slab]
        values = rows.ravel()[i :: stride[0]].astype(np.float32)  # copying whole rows first is faster than skipping
        if cells.dtype.kind == "f":
            np.fmax(values, window[0], out=values)
        return values.clip(*window, out=values)

    def fill(start: int) -> None:
        slab = slice(start, start + _SLAB)
        layers, out = [layer(slab, *offset) for offset in offsets], mean[slab].reshape(-1)
        np.add(layers[0], layers[-1], out=out)
        out *= 0.5

    with ThreadPoolExecutor(min(threads, 8)) as pool:
        list(pool.map(fill, range(0, len(mean), _SLAB)))
    return mean
