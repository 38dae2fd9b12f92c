"""From the meshes of one scan's organs to their masks: without shared voxels, and without stray islands."""

from collections.abc import Sequence
from itertools import combinations, permutations

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.volume import Volume

_MAX_ISLAND_SHARE = 0.05  # of the main piece's voxels; a larger piece is a part of the organ
_SAME_DEPTH_MM = 1e-4
_NEIGHBOURS = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])


def organ_masks(meshes: Sequence[Mesh], grid: Volume, taken: Sequence[Volume] = ()) -> list[Volume]:
    """A 0/1 uint8 mask for each mesh, on a crop of the grid.

    A voxel inside several meshes goes to the one that it lies deepest in, and at equal depth to the first. Small
    pieces that share no face with an organ's main piece are dropped, or go to another organ whose mesh holds them.
    Pieces on the grid's edge stay, because the mesh joins them beyond it.

    Args:
        meshes: Closed surfaces in RAS mm.
        grid: The voxels to fill. Its values are not read.
        taken: Masks on the same grid whose voxels no organ gets.
    """
    masks = [rasterise(mesh, grid) for mesh in meshes]
    lost = _separate(masks, grid)
    for mask in masks:
        for other in taken:
            ours, theirs = overlap(mask, other)
            ours &= ~theirs
    islands = [_remove_islands(mask, grid) for mask in masks]
    gainers = set()
    for giver, taker in permutations(range(len(masks)), 2):
        is_inside = np.isin(*(np.ravel_multi_index(x.T, grid.array.shape) for x in (islands[giver], lost[taker])))
        if is_inside.any():
            _fill(masks[taker], grid, islands[giver][is_inside], 1)
            islands[giver] = islands[giver][~is_inside]
            gainers.add(taker)
    for taker in gainers:
        _remove_islands(masks[taker], grid)
    return masks


# Below, `voxels` are (N, 3) k, j, i indices into the grid.


def _separate(masks: Sequence[Volume], grid: Volume) -> list[np.ndarray]:
    """Clear each shared voxel in all masks but the one that it lies deepest in. Returns the voxels that each lost."""
    lost = [np.empty((0, 3), int) for _ in masks]
    for first, second in combinations(range(len(masks)), 2):
        both = np.logical_and(*overlap(masks[first], masks[second]))
        if not both.any():
            continue
        start = np.maximum(_start(masks[first], grid), _start(masks[second], grid))
        shared = np.transpose(np.unravel_index(np.flatnonzero(both), both.shape)) + start
        depth, other_depth = (_depths_mm(masks[n], grid, shared) for n in (first, second))
        to_second = other_depth > depth + _SAME_DEPTH_MM
        lost[first] = np.concatenate([lost[first], shared[to_second]])
        lost[second] = np.concatenate([lost[second], shared[~to_second]])
    for mask, voxels in zip(masks, lost, strict=True):  # only now, so that all depths are those of the whole masks
        _fill(mask, grid, voxels, 0)
    return lost


def _depths_mm(mask: Volume, grid: Volume, shared: np.ndarray) -> np.ndarray:
    """How far each shared voxel is from the nearest voxel outside the mask, among the shared voxels' neighbours.

    That is the true depth for the shallower of two masks, and too much only for the deeper. The grid's edge is no
    boundary of an organ.
    """
    outside = np.concatenate([(beside := shared + step)[~_holds(mask, grid, beside)] for step in _NEIGHBOURS])
    outside = outside[((outside >= 0) & (outside < grid.array.shape)).all(axis=1)]
    if not len(outside):
        return np.full(len(shared), np.inf)
    kji_to_mm = grid.ijk_to_ras[:3, 2::-1].T
    return KDTree(outside @ kji_to_mm).query(shared @ kji_to_mm)[0]


def _remove_islands(mask: Volume, grid: Volume) -> np.ndarray:
    """Clear the mask's islands, and return their voxels. It works on runs along i, which are far fewer than voxels."""
    starts, stops, shape = _runs(mask.array)
    count, pieces = _pieces(starts, stops, shape) if len(starts) else (0, starts)
    if count <= 1:
        return np.empty((0, 3), int)
    sizes, lengths = np.bincount(pieces, stops - starts), stops - starts
    first = np.transpose(np.unravel_index(starts, shape)) + _start(mask, grid)
    last = first + np.outer(lengths - 1, (0, 0, 1))
    on_edge = ((first == 0) | (last == np.subtract(grid.array.shape, 1))).any(axis=1)
    is_island = ((sizes < _MAX_ISLAND_SHARE * sizes.max()) & (np.bincount(pieces, on_edge) == 0))[pieces]
    voxels = first[is_island].repeat(lengths[is_island], axis=0)
    voxels[:, 2] += _ranges(np.zeros(is_island.sum(), int), lengths[is_island])
    _fill(mask, grid, voxels, 0)
    return voxels


def _runs(array: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[int, int, int]]:
    """Where each run of ones starts and stops, as flat indices into the shape that is returned too.

    That shape has an empty row after each slice and empty voxels after each row, so that no neighbour wraps around.
    """
    rows = np.packbits(array, axis=-1)  # eight voxels a byte make the search eight times shorter
    packed = np.pad(rows, ((0, 0), (0, 1), (0, 1)))
    shape, packed = (packed.shape[0], packed.shape[1], 8 * packed.shape[2]), packed.ravel()
    before = np.concatenate([packed[-1:], packed[:-1]])
    # All but the bytes that only continue the zeros or the ones of the byte before.
    mixed = np.flatnonzero((packed != before) | (packed + np.uint8(1) > 1))
    changes: np.ndarray = packed[mixed] ^ (packed[mixed] >> 1 | before[mixed] << 7)
    bits = np.flatnonzero(np.unpackbits(changes).view(bool))
    ends = 8 * mixed[bits >> 3] + (bits & 7)
    return ends[::2], ends[1::2], shape


def _pieces(starts: np.ndarray, stops: np.ndarray, shape: tuple[int, int, int]) -> tuple[int, np.ndarray]:
    """The number of connected pieces, and the piece of each run. A run joins those it touches one row or slice on."""
    strides = np.array([[shape[2]], [shape[1] * shape[2]]])
    first = np.searchsorted(stops, starts + strides, "right").T
    counts = np.searchsorted(starts, stops + strides, "left").T - first
    touched, offsets = _ranges(first.ravel(), counts.ravel()), np.append(0, counts.sum(axis=1).cumsum())
    graph = csr_array((np.ones(len(touched)), touched, offsets), shape=(len(starts), len(starts)))
    return connected_components(graph, directed=False)


def _ranges(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[n]` integers from `first[n]` on, for each n in turn."""
    return np.arange(counts.sum()) + (first - counts.cumsum() + counts).repeat(counts)


def _start(mask: Volume, grid: Volume) -> np.ndarray:
    """The mask's first voxel."""
    return np.round((grid.ras_to_ijk @ mask.ijk_to_ras)[2::-1, 3]).astype(int)


def _holds(mask: Volume, grid: Volume, voxels: np.ndarray) -> np.ndarray:
    indices = voxels - _start(mask, grid)
    is_held = ((indices >= 0) & (indices < mask.array.shape)).all(axis=1)
    is_held[is_held] = mask.array[tuple(indices[is_held].T)]
    return is_held


def _fill(mask: Volume, grid: Volume, voxels: np.ndarray, value: int) -> None:
    mask.array[tuple((voxels - _start(mask, grid)).T)] = value
