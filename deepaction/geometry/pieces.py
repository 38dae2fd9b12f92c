"""The connected pieces of a mask. They are found among its runs along i, which are far fewer than its voxels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Runs:
    """Where each run of ones starts and stops, as flat indices into `shape`, in rising order.

    That shape has an empty row after each slice and empty voxels after each row, so that no neighbour wraps around.
    """

    starts: np.ndarray
    stops: np.ndarray
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, mask: np.ndarray) -> "Runs":
        slices, rows, columns = mask.shape
        packed = np.zeros((slices, rows + 1, columns // 8 + 1), np.uint8)
        packed[:, :-1, : (columns + 7) // 8] = np.packbits(mask, axis=-1)  # makes the search eight times shorter
        flat = packed.ravel()
        changes: np.ndarray = flat >> 1
        changes[1:] |= flat[:-1] * np.uint8(128)
        changes ^= flat
        mixed = np.flatnonzero(changes != 0)
        bits = np.flatnonzero(np.unpackbits(changes[mixed]).view(bool))
        ends = 8 * mixed[bits >> 3] + (bits & 7)
        return cls(ends[::2].copy(), ends[1::2].copy(), (slices, rows + 1, 8 * packed.shape[2]))

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    @cached_property
    def pieces(self) -> np.ndarray:
        """For each run, the number of the first run of its piece. A run joins those it touches a row or a slice on."""
        strides, count = np.array([[self.shape[2]], [self.shape[1] * self.shape[2]]]), len(self.starts)
        first = np.searchsorted(self.stops, self.starts + strides, "right").ravel()
        counts = np.searchsorted(self.starts, self.stops + strides, "left").ravel() - first
        return _components(count, np.tile(np.arange(count), 2).repeat(counts), ranges(first, counts))

    def voxels(self, chosen: np.ndarray) -> np.ndarray:
        """(N, 3) k, j, i of the voxels in the runs that are `chosen`."""
        return np.transpose(np.unravel_index(ranges(self.starts[chosen], self.lengths[chosen]), self.shape))


def pieces_of(mask: np.ndarray) -> np.ndarray:
    """For each voxel that is set, in the array's order, a number that it shares with its piece alone."""
    runs = Runs.of(mask)
    return runs.pieces.repeat(runs.lengths)


def ranges(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[n]` integers from `first[n]` on, for each n in turn."""
    return np.arange(counts.sum()) + (first - counts.cumsum() + counts).repeat(counts)


def _components(count: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The lowest node that edges from `low` to `high` join each node to. Importing scipy's takes longer than this."""
    roots = np.arange(count)
    while len(low):
        np.minimum.at(roots, high, low)
        while not np.array_equal(further := roots[roots], roots):
            roots = further
        low, high = roots[low], roots[high]
        apart = np.flatnonzero(low != high)
        low, high = np.sort([low[apart], high[apart]], axis=0)
    return roots
