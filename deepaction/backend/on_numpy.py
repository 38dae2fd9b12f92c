"""The primitives in numpy, which Slicer bundles."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepaction.backend.primitives import Array, Backend
from deepaction.backend.products import product
from deepaction.backend.winograd import winograd_convolution

_PATCH_VALUES = 1 << 18  # of a convolution, copied at a time: few enough to stay in the processor's cache
_WINOGRAD_CHANNELS = 8  # with fewer, its transforms cost more than they save
_MOST_THREADS = 4  # more would only wait for Python's global lock
_HELPERS = ThreadPoolExecutor(_MOST_THREADS - 1, "DeepAction numpy")


class NumpyBackend(Backend):
    device = "numpy"
    name = "numpy"

    def __init__(self, notice: str | None = None) -> None:
        super().__init__(np)
        self.notice = notice

    @property
    def threads(self) -> int:
        limit = os.environ.get("OMP_NUM_THREADS", "")  # which numpy's matrix products obey too
        return max(int(limit), 1) if limit.isdecimal() else os.cpu_count() or 1

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        # The caller works too, so no item waits for a helper that is busy or slow to wake.
        given = list(items)
        numbers, results = iter(range(len(given))), [None] * len(given)

        def work() -> None:
            for number in numbers:
                results[number] = function(given[number])

        helpers = [_HELPERS.submit(work) for _ in range(min(self.threads, _MOST_THREADS, len(given)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return results

    def array(self, values: Any) -> Array:
        return np.asarray(values, np.float32)

    def indices(self, values: Any) -> Array:
        return np.asarray(values, np.int64)

    def numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x)

    def double(self, x: Array) -> Array:
        return np.asarray(x, np.float64)

    def fast(self, x: Array) -> Array:
        return self.array(x)

    def cast(self, x: Array, like: Array) -> Array:
        return np.asarray(x, like.dtype)

    def detach(self, x: Array) -> Array:
        return x

    def no_grad(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def empty(self, shape: Sequence[int], like: Array) -> Array:
        return np.empty(shape, like.dtype)

    def contiguous(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def permute(self, x: Array, axes: Sequence[int]) -> Array:
        return x.transpose(axes)

    def paired(self, a: Array, b: Array) -> Array:
        return np.stack([a, b], -1)

    def pad(self, x: Array, widths: Sequence[tuple[int, int]]) -> Array:
        return np.pad(x, [*widths, *[(0, 0)] * (x.ndim - len(widths))])

    def take(self, x: Array, indices: Array, axis: int = 0) -> Array:
        return x.take(indices, axis)

    def relu_(self, x: Array) -> Array:
        return x.clip(0, np.inf, out=x)  # faster than maximum

    def fill_nan_(self, x: Array, value: float) -> Array:
        x = np.asarray(x)
        np.copyto(x, value, where=np.isnan(x))
        return x

    def sigmoid(self, x: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(0.5 * x)  # exp would overflow

    def softmax(self, x: Array, axis: int) -> Array:
        powers = np.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    def median(self, x: Array) -> Array:
        middle = (np.count_nonzero(~np.isnan(x), axis=-1, keepdims=True) - 1) // 2
        return np.take_along_axis(np.sort(x), middle, -1)[..., 0]  # NaN sorts last

    def cross(self, a: Array, b: Array) -> Array:
        (ax, ay, az), (bx, by, bz) = ((v[..., 0], v[..., 1], v[..., 2]) for v in (a, b))
        return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)  # twice as fast as np.cross

    def solve(self, matrices: Array, columns: Array) -> Array:
        return np.linalg.solve(matrices, columns)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        out = x.reshape(-1, x.shape[-1]) @ weight.T
        if bias is not None:
            out += bias
        return out.reshape(*x.shape[:-1], len(weight))

    def product(self, a: Array, b: Array) -> Array:
        return product(a, b)

    def convolution(self, x: Array, weight: Array, bias: Array, side: int, stride: int, padded: bool = True) -> Array:
        if side == stride == 1:
            return self.linear(x, weight, bias)
        padding = (side - stride) // 2 * padded
        if (side, stride) == (3, 1) and x.shape[-1] >= _WINOGRAD_CHANNELS:
            return winograd_convolution(x, weight, bias, padding)
        x = self.pad(x, [(0, 0)] + [(padding, padding)] * 3)
        patches = np.moveaxis(sliding_window_view(x, (side,) * 3, (1, 2, 3)), 4, -1)
        patches = patches[:, ::stride, ::stride, ::stride]
        out = np.empty((*patches.shape[:4], len(weight)), x.dtype)
        slices = max(1, _PATCH_VALUES // patches[0, 0].size)
        for number in range(len(x)):
            for k in range(0, out.shape[1], slices):
                rows = patches[number, k : k + slices].reshape(-1, weight.shape[1])
                np.matmul(rows, weight.T, out=out[number, k : k + slices].reshape(len(rows), -1))
        out += bias
        return out

    def layer_norm(self, x: Array) -> Array:
        # numpy's own sums along a short last axis are many times slower than these products.
        rows = x.reshape(-1, x.shape[-1])
        rows = rows - (rows @ np.full(x.shape[-1], 1 / x.shape[-1], x.dtype))[:, None]
        rows *= 1 / np.sqrt(np.einsum("ij,ij->i", rows, rows) / x.shape[-1] + 1e-5)[:, None]
        return rows.reshape(x.shape)

    def neighbour_mean(self, x: Array, neighbours: Array, symmetric: bool = False) -> Array:
        total = x.take(neighbours[:, 0], 0)
        for column in neighbours.T[1:]:
            total += x.take(column, 0)
        total *= 1 / neighbours.shape[1]
        return total

    def trilinear(self, volumes: Sequence[Array], ijk: Array) -> Array:
        slices, rows, columns = volumes[0].shape
        shares, (i, j, k) = np.empty((3, ijk.shape[1]), np.float32), (low := np.empty((3, ijk.shape[1]), np.float32))
        for axis, count in enumerate((columns, rows, slices)):  # numpy is fast only with limits that are scalars
            ijk[axis].clip(0, count - 1, out=shares[axis])
            np.floor(shares[axis], out=low[axis]).clip(0, count - 2, out=low[axis])
        shares -= low
        along_i, along_j, along_k = shares
        with np.errstate(invalid="ignore"):  # a position that is NaN reads any voxel, and gives NaN
            first = (k * rows + j).astype(np.int32).astype(np.intp)
            first *= columns
            first += i.astype(np.int32)
        first.clip(0, (slices - 1) * rows * columns - columns - 2, out=first)

        def line(flat: np.ndarray) -> np.ndarray:
            return _lerp(flat.take(first), flat[1:].take(first), along_i)

        def plane(flat: np.ndarray) -> np.ndarray:
            return _lerp(line(flat), line(flat[columns:]), along_j)

        flats = (volume.ravel() for volume in volumes)
        return np.stack([_lerp(plane(flat), plane(flat[rows * columns :]), along_k) for flat in flats])


def _lerp(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
    """It overwrites `high`."""
    high -= low
    high *= share
    high += low
    return high


NUMPY = NumpyBackend()
