"""float32 arrays on regular grids. The last three axes are k, j, i; positions are in i, j, k order."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from deepaction.backend import NUMPY, sampling

POINTS_AT_ONCE = 1 << 14  # few enough for the steps of an interpolation to stay in the processor's cache
_BAND = 16  # rows of a filter's matrix that are multiplied at once


def grid_positions(shape: Sequence[int]) -> np.ndarray:
    """(K, J, I, 3): every voxel's own index."""
    return np.moveaxis(np.indices(shape, np.float32)[::-1], 0, -1)


def block_offsets(radius: int) -> np.ndarray:
    """(side³, 3): the voxels of a cube, counted from its centre."""
    return grid_positions([2 * radius + 1] * 3).reshape(-1, 3) - radius


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A 4 x 4 matrix applied to (..., 3) points. Each coordinate stays contiguous in memory, for speed."""
    rows = matrix[:3].astype(np.float32)
    moved = rows[:, :3] @ points.reshape(-1, 3).T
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
        self.count, self._bands = len(matrix), []
        for rows in parts(len(matrix), _BAND):
            used = np.flatnonzero(matrix[rows].any(0))
            columns = slice(used[0], used[-1] + 1)
            self._bands.append((rows, columns, np.ascontiguousarray(matrix[rows, columns], np.float32)))

    def __call__(self, values: np.ndarray, axis: int) -> np.ndarray:
        before, after = values.shape[:axis], values.shape[axis:][1:]
        out = np.empty((*before, self.count, *after), np.float32)
        source, target = (x.reshape(int(np.prod(before)), x.shape[axis], -1) for x in (values, out))
        for rows, columns, band in self._bands:
            if after:
                np.matmul(band, source[:, columns], out=target[:, rows])
            else:
                np.matmul(source[:, columns, 0], band.T, out=target[:, rows, 0])
        return out


def along_each_axis(values: np.ndarray, filters: Sequence[Filter], channels_last: bool = False) -> np.ndarray:
    """A separable filter: one for each of k, j, i. As matrix products it is many times faster than scipy's."""
    passes = list(zip(range(-3 - channels_last, 0), filters, strict=False))
    # The last axis is the slowest to filter, so it comes where the array is smallest.
    for axis, along in passes[:: -1 if filters[0].count > values.shape[passes[0][0]] else 1]:
        values = along(values, axis)
    return values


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


def blur(values: np.ndarray, sigma: float | Sequence[float], channels_last: bool = False) -> np.ndarray:
    """Gaussian smoothing; `sigma` is in voxels, for all axes or for each of k, j, i."""
    sides = zip(values.shape[-3 - channels_last :], np.broadcast_to(sigma, 3).tolist(), strict=False)
    return along_each_axis(values, [_blurring(count, width) for count, width in sides], channels_last)


@lru_cache(maxsize=128)
def _blurring(count: int, sigma: float) -> Filter:
    return smoothing(np.arange(count), count, sigma)


def dilated(mask: np.ndarray, radius: int) -> np.ndarray:
    """True wherever `mask` is true within `radius` voxels along each axis."""
    bands = (np.abs(np.subtract.outer(np.arange(n), np.arange(n))) <= radius for n in mask.shape[-3:])
    return along_each_axis(mask.astype(np.float32), [Filter(band) for band in bands]) > 0
