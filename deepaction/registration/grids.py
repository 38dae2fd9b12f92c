"""float32 arrays on regular grids. Their axes are k, j, i; positions are in i, j, k order."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from deepaction.backend import NUMPY, sampling
from deepaction.backend.products import product

POINTS_AT_ONCE = 1 << 16  # more would overflow the processor's cache; with fewer, threads wait for each other
_BAND = 8  # slices of a slab, and rows of a filter's matrix that are multiplied at once
_SHARED_FROM = 1 << 19  # values; on fewer, threads cost more than they save


def grid_positions(shape: Sequence[int]) -> np.ndarray:
    """(K, J, I, 3): every voxel's own index."""
    return np.moveaxis(np.indices(shape, np.float32)[::-1], 0, -1)


def block_offsets(radius: int) -> np.ndarray:
    """(side³, 3): the voxels of a cube, counted from its centre."""
    return grid_positions([2 * radius + 1] * 3).reshape(-1, 3) - radius


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A 4 x 4 matrix applied to (..., 3) points. Each coordinate stays contiguous in memory, for speed."""
    rows = matrix[:3].astype(np.float32)
    moved = product(rows[:, :3], points.reshape(-1, 3).T)
    moved += rows[:, 3:]
    return moved.T.reshape(points.shape)


def sample(
    volumes: Sequence[np.ndarray] | np.ndarray, ijk: np.ndarray, beyond: Literal["border", "zeros", "mirror"] = "zeros"
) -> np.ndarray:
    """Trilinear values of C (K, J, I) volumes at (..., 3) voxel positions, as (C, ...)."""
    layers, points = [np.ascontiguousarray(volume) for volume in volumes], ijk.reshape(-1, 3)
    if beyond == "mirror":
        last = np.array(layers[0].shape[::-1], np.float32) - 1
        points, beyond = last - np.abs(points % (2 * last) - last), "border"
    values = np.empty((len(layers), len(points)), np.float32)

    def fill(part: slice) -> None:
        values[:, part] = sampling.sample(layers, points[part], beyond)

    NUMPY.map(fill, parts(len(points), POINTS_AT_ONCE))
    return values.reshape(len(layers), *ijk.shape[:-1])


def parts(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


class Filter:
    """A linear filter along one axis, from an (out, in) matrix. Only the band that is not 0 is multiplied."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.count, self._matrix = len(matrix), matrix.astype(np.float32)

    @cached_property
    def bands(self) -> list[tuple[slice, slice, np.ndarray]]:
        """The rows of each slab, the columns that they use, and that block of the matrix."""
        return self._bands(_BAND)

    @cached_property
    def _transposed_bands(self) -> list[tuple[slice, slice, np.ndarray]]:
        return [(rows, columns, band.T.copy()) for rows, columns, band in self._bands(4 * _BAND)]

    def _bands(self, height: int) -> list[tuple[slice, slice, np.ndarray]]:
        used = self._matrix != 0
        first, stop = used.argmax(1).tolist(), (used.shape[1] - used[:, ::-1].argmax(1)).tolist()
        blocks = [(rows, slice(min(first[rows]), max(stop[rows]))) for rows in parts(self.count, height)]
        return [(*block, self._matrix[block].copy()) for block in blocks]

    def __call__(self, values: np.ndarray, axis: int, out: np.ndarray | None = None) -> np.ndarray:
        """`out` must be contiguous."""
        before, after = values.shape[:axis], values.shape[axis:][1:]
        out = np.empty((*before, self.count, *after), np.float32) if out is None else out
        source, target = (x.reshape(math.prod(before), x.shape[axis], -1) for x in (values, out))
        for rows, columns, band in self.bands if after else self._transposed_bands:
            if after:
                np.matmul(band, source[:, columns], out=target[:, rows])
            else:
                np.matmul(values[..., columns], band, out=out[..., rows])
        return out


def by_slabs(function: Callable[[slice], object], *arrays: np.ndarray) -> None:
    """Call `function` for each few slices of the first array, so that its steps find them in the processor's cache."""
    slabs = parts(len(arrays[0]), _BAND)
    if max(array.size for array in arrays) > _SHARED_FROM:
        NUMPY.map(function, slabs)
    else:
        for slab in slabs:
            function(slab)


def filtered_slab(
    values: np.ndarray, filters: Sequence[Filter], slab: slice, out: np.ndarray | None = None
) -> np.ndarray:
    """The part of `along_each_axis` that is one slab of `by_slabs`."""
    along_k, along_j, along_i = filters
    _, columns, band = along_k.bands[slab.start // _BAND]
    source = values[columns].astype(np.float32, copy=False)
    x = product(band, source.reshape(len(source), -1)).reshape(len(band), *source.shape[1:])
    if along_i.count > x.shape[2]:  # i is the slowest axis to filter, so it comes where the slab is smallest
        return along_j(along_i(x, 2), 1, out)
    return along_i(along_j(x, 1), 2, out)


def along_each_axis(values: np.ndarray, filters: Sequence[Filter]) -> np.ndarray:
    """A separable filter of (K, J, I, ...), with one for each of k, j, i. It is many times faster than scipy's."""
    out = np.empty((*(one.count for one in filters), *values.shape[3:]), np.float32)
    by_slabs(lambda slab: filtered_slab(values, filters, slab, out[slab]), out, values)
    return out


def halved(x: np.ndarray) -> np.ndarray:
    """The mean of each 2 x 2 x 2 voxels."""
    x = np.add(x[..., ::2, :, :], x[..., 1::2, :, :], dtype=np.float32)
    x = x[..., ::2, :] + x[..., 1::2, :]
    return (x[..., ::2] + x[..., 1::2]) / 8


def gaussian(distance: np.ndarray, sigma: float) -> np.ndarray:
    """An unnormalised Gaussian that is exactly 0 far out, since denormal numbers slow a processor down."""
    exponent = np.square(distance * (1 / sigma)).clip(0, 24)
    return np.exp(-0.5 * exponent) * (exponent < 24)


def smoothing(places: np.ndarray, count: int, sigma: float) -> Filter:
    """Gaussian means of `count` voxels, around each of these places among them."""
    weights = gaussian(places[:, None] - np.arange(count), max(sigma, 0.01))
    return Filter(weights / weights.sum(1, keepdims=True))


def interpolation(places: np.ndarray, count: int) -> Filter:
    """Linear interpolation of `count` voxels, at each of these places among them."""
    return Filter((1 - np.abs(places.clip(0, count - 1)[:, None] - np.arange(count))).clip(0))


def blurring(shape: Sequence[int], sigma: float | Sequence[float]) -> list[Filter]:
    """The filters of a Gaussian; `sigma` is in voxels, for all axes or for each of k, j, i."""
    return [_blurring(count, width) for count, width in zip(shape[:3], np.broadcast_to(sigma, 3).tolist(), strict=True)]


def blur(values: np.ndarray, sigma: float | Sequence[float]) -> np.ndarray:
    """Gaussian smoothing of (K, J, I, ...)."""
    return along_each_axis(values, blurring(values.shape, sigma))


@lru_cache(maxsize=128)
def _blurring(count: int, sigma: float) -> Filter:
    return smoothing(np.arange(count), count, sigma)


def dilated(mask: np.ndarray, radius: int) -> np.ndarray:
    """True wherever `mask` is true within `radius` voxels along each axis."""
    bands = (np.abs(np.subtract.outer(np.arange(n), np.arange(n))) <= radius for n in mask.shape)
    return along_each_axis(mask, [Filter(band) for band in bands]) > 0
