"""Where a U-Net of two levels computes: on whole images, or only near their data.

Both layouts give the network the same operations. Channels are the last axis of its arrays.
"""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepaction.backend import Array, Backend
from deepaction.backend.layers import gathered, spread
from deepaction.registration.grids import halved, parts

Layer = Callable[..., Array]
_SIDE, _LENGTH = 4, 96  # of a strip
_STRIPS_AT_ONCE = 4


class Whole:
    """Arrays are batches of images. Training uses it, since its crops are full of data."""

    def __init__(self, xp: Backend) -> None:
        self.xp = xp

    @property
    def fine(self) -> Self:
        return self

    coarse = fine

    def array(self, channels: Sequence[np.ndarray]) -> Array:
        return self.xp.array(np.stack(channels, -1))

    def convolve(self, layer: Layer, x: Array, residual: bool = False) -> Array:
        return x + layer(x) if residual else layer(x)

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
        self._shape = _, height, width = tiles.shape[0] + 3, tiles.shape[1] + 2, i + 2
        starts, is_kept = np.full(length + 2, -1), np.zeros(length, bool)
        starts[1:][: len(column)] = _SIDE * (tile_k * height + tile_j) * width + column
        is_kept[: len(column)] = kept[read]
        across = (np.arange(_SIDE + 2)[:, None] * height + np.arange(_SIDE + 2))[..., None] * width
        by_strip = sliding_window_view(starts, _LENGTH + 2)[::_LENGTH, None, None]
        voxels = by_strip + across * (by_strip >= 0)
        self._voxels = np.append(np.where(is_kept.reshape(-1, 1, 1, _LENGTH), voxels[:, 1:-1, 1:-1, 1:-1], -1), -1)

        rows = np.full(self._shape, self.empty)
        rows.ravel()[self._voxels] = np.arange(len(self._voxels))
        rows[0] = rows[k + 1 :] = rows[:, 0] = rows[:, j + 1 :] = rows[:, :, 0] = rows[:, :, -1] = self.zero
        rows[-1, -1, -1] = self.empty
        self._neighbours = xp.indices(rows.take(voxels))
        self.rows = rows[1 : k + 1, 1 : j + 1, 1:-1]  # (K, J, I) each voxel's row

    def from_image(self, image: np.ndarray, elsewhere: int = 0) -> np.ndarray:
        """For each row, its voxel's value in a (K, J, I) image, or `elsewhere` if it has no voxel."""
        padded, (k, j, i) = np.full(self._shape, elsewhere, image.dtype), image.shape
        padded[1 : k + 1, 1 : j + 1, 1 : i + 1] = image
        return padded.take(self._voxels)

    def convolve(self, layer: Layer, x: Array, residual: bool = False) -> Array:
        def of_strips(part: slice) -> Array:
            out = layer(self.xp.take(x, self._neighbours[part]), padded=False)
            out = out.reshape(-1, out.shape[-1])
            if residual:
                out += x[part.start * _SIDE**2 * _LENGTH :][: len(out)]
            return out

        pieces = self.xp.map(of_strips, parts(len(self._neighbours), _STRIPS_AT_ONCE))
        return self.xp.concatenate([*pieces, self.xp.zeros_like(pieces[0][:1])])


class NearData:
    """Arrays are the rows of `Strips` that cover a (K, J, I) mask with even sides.

    A tilted image fills a quarter of its box. Beyond the mask, each layer is taken to give what it gives without data.
    """

    def __init__(self, wanted: np.ndarray, xp: Backend) -> None:
        self.xp, self.fine, self.coarse = xp, Strips(wanted, xp), Strips(halved(wanted) > 0, xp)
        children, parents = [], np.empty(wanted.shape, int)
        for number, (k, j, i) in enumerate(np.ndindex(2, 2, 2)):
            children.append(self.coarse.from_image(self.fine.rows[k::2, j::2, i::2], self.fine.empty))
            parents[k::2, j::2, i::2] = 8 * self.coarse.rows + number
        self._children = xp.indices(np.stack(children, 1))
        self._parents = xp.indices(self.fine.from_image(parents, 8 * self.coarse.empty))

    def array(self, channels: Sequence[np.ndarray]) -> Array:
        rows = np.array([self.fine.from_image(channel) for channel in channels])
        return self.xp.array(rows.T @ np.eye(len(rows), dtype=np.float32))  # a product transposes fastest

    def down(self, layer: Layer, x: Array) -> Array:
        coarse = layer(self.xp.take(x, self._children).reshape(len(self._children), -1))
        coarse[self.coarse.zero] = 0
        return coarse

    def add_up(self, x: Array, children: Array) -> Array:
        x += self.xp.take(children.reshape(-1, x.shape[-1]), self._parents)
        x[self.fine.zero] = 0
        return x
