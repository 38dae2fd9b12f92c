"""Where a U-Net of two levels computes: on whole images, or only near their data.

Both layouts give the network the same operations. Channels are the last axis of its arrays.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepaction.backend import NUMPY, Array, Backend
from deepaction.backend.layers import gathered, spread
from deepaction.backend.products import product
from deepaction.registration.grids import halved, parts

Layer = Callable[..., Array]
_SIDE, _LENGTH = 4, 96  # of a strip
_STRIP_ROWS = _SIDE**2 * _LENGTH
_ROWS_AT_ONCE = 4 * _STRIP_ROWS


class Whole:
    """Arrays are batches of images. Training uses it, since its crops are full of data."""

    def __init__(self, xp: Backend) -> None:
        self.xp = xp

    @property
    def fine(self) -> Self:
        return self

    coarse = fine

    def array(self, channels: np.ndarray) -> Array:
        """Of (B, C, K, J, I)."""
        return self.xp.array(np.moveaxis(channels, 1, -1))

    def convolve(self, layer: Layer, x: Array, residual: bool = False, then: Layer = lambda x: x) -> Array:
        """`then` is applied to each voxel of the result."""
        return then(x + layer(x) if residual else layer(x))

    def down(self, layer: Layer, x: Array) -> Array:
        return layer(gathered(x))

    def add_up(self, x: Array, children: Array) -> Array:
        return x + spread(children)


class Strips:
    """The voxels of a (K, J, I) mask as rows of one array, in strips of 4 x 4 voxels that run along i.

    The row `empty` stands for all other voxels: it is convolved with itself, as in an image without data. The last
    row, `zero`, pads the image.
    """

    def __init__(self, wanted: np.ndarray, xp: Backend) -> None:
        self.xp, (k, j, i) = xp, wanted.shape
        tiles = np.pad(wanted, [(0, -k % _SIDE), (0, -j % _SIDE), (1, 1)])
        kept = tiles.reshape(-1, _SIDE, tiles.shape[1] // _SIDE, _SIDE, i + 2).max(1).max(2)
        # All runs of kept columns lie end to end, each with the column before it and the one after it.
        read = kept | np.roll(kept, 1, 2) | np.roll(kept, -1, 2)
        tile_k, tile_j, column = np.nonzero(read)
        length = ((len(column) + 1) // _LENGTH + 1) * _LENGTH  # with two or more columns of no voxels, for `empty`
        self.empty, self.zero = _SIDE**2 * length - 1, _SIDE**2 * length

        # Voxels are numbered in the image with a margin around it, and -1 is no voxel.
        shape = _, height, width = tiles.shape[0] + 3, tiles.shape[1] + 2, i + 2
        starts, is_kept = np.full(length + 2, -1), np.zeros(length, bool)
        starts[1:][: len(column)] = _SIDE * (tile_k * height + tile_j) * width + column
        is_kept[: len(column)] = kept[read]
        across = (np.arange(_SIDE + 2)[:, None] * height + np.arange(_SIDE + 2))[..., None] * width
        by_strip = sliding_window_view(starts, _LENGTH + 2)[::_LENGTH, None, None]
        voxels = by_strip + across * (by_strip >= 0)
        own = np.where(is_kept.reshape(-1, 1, 1, _LENGTH), voxels[:, 1:-1, 1:-1, 1:-1], -1)

        rows = np.full(shape, self.empty)
        rows.ravel()[own.ravel()] = np.arange(own.size)
        rows[0] = rows[k + 1 :] = rows[:, 0] = rows[:, j + 1 :] = rows[:, :, 0] = rows[:, :, -1] = self.zero
        rows[-1, -1, -1] = self.empty
        self._neighbours = xp.indices(rows.take(voxels))
        self.rows = rows[1 : k + 1, 1 : j + 1, 1:-1]  # (K, J, I) each voxel's row

    @cached_property
    def voxels(self) -> np.ndarray:
        """Each row's voxel, as an index into the flattened image. It is 0 for a row without one."""
        voxels = np.zeros(self.zero + 1, int)
        voxels[self.rows.ravel()] = np.arange(self.rows.size)
        return voxels

    def convolve(self, layer: Layer, x: Array, residual: bool = False, then: Layer = lambda x: x) -> Array:
        def of_rows(rows: slice) -> Array:
            strips = self._neighbours[rows.start // _STRIP_ROWS : rows.stop // _STRIP_ROWS]
            out = layer(self.xp.take(x, strips), padded=False).reshape(rows.stop - rows.start, -1)
            if residual:
                out += x[rows]
            return then(out)

        return self.filled(of_rows)

    def filled(self, of_rows: Callable[[slice], Array]) -> Array:
        """An array of all rows, computed a few at a time so that the steps stay in the processor's cache."""
        last = slice(self.zero - _STRIP_ROWS, self.zero)
        values = of_rows(last)  # which gives the width and the type
        out = self.xp.empty((self.zero + 1, values.shape[1]), like=values)
        out[last], out[self.zero] = values, 0
        self.xp.map(lambda rows: out.__setitem__(rows, of_rows(rows)), parts(last.start, _ROWS_AT_ONCE))
        return out


class NearData:
    """Arrays are the rows of `Strips` that cover a (K, J, I) mask with even sides.

    A tilted image fills a quarter of its box. Beyond the mask, each layer is taken to give what it gives without data.
    """

    def __init__(self, wanted: np.ndarray, xp: Backend) -> None:
        self.xp, self.fine, self.coarse = xp, Strips(wanted, xp), Strips(halved(wanted) > 0, xp)
        children, parents = [], np.empty(wanted.shape, int)
        for number, (k, j, i) in enumerate(np.ndindex(2, 2, 2)):
            children.append(self.fine.rows[k::2, j::2, i::2].take(self.coarse.voxels))
            parents[k::2, j::2, i::2] = 8 * self.coarse.rows + number
        self._children, self._parents = xp.indices(np.stack(children, 1)), xp.indices(parents.take(self.fine.voxels))
        self._children[self.coarse.empty], self._parents[self.fine.empty] = self.fine.empty, 8 * self.coarse.empty

    def array(self, channels: np.ndarray) -> Array:
        """Of (C, K, J, I)."""
        voxels, flat, identity = self.fine.voxels, channels.reshape(len(channels), -1), np.eye(len(channels), dtype="f")
        rows = np.empty((len(voxels), len(channels)), np.float32)

        def fill(part: slice) -> None:
            product(flat.take(voxels[part], 1).T, identity, rows[part])  # a product transposes fastest

        NUMPY.map(fill, parts(len(rows), _ROWS_AT_ONCE))
        rows[[self.fine.empty, self.fine.zero]] = 0
        return self.xp.array(rows)

    def down(self, layer: Layer, x: Array) -> Array:
        width = 8 * x.shape[1]
        return self.coarse.filled(lambda rows: layer(self.xp.take(x, self._children[rows]).reshape(-1, width)))

    def add_up(self, x: Array, children: Array) -> Array:
        """It overwrites `x`."""
        by_voxel = children.reshape(-1, x.shape[1])

        def add(rows: slice) -> None:
            x[rows] += self.xp.take(by_voxel, self._parents[rows])

        self.xp.map(add, parts(self.fine.zero, _ROWS_AT_ONCE))
        return x
