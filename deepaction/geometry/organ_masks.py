"""From the meshes of one scan's organs to their masks: without shared voxels, and without stray islands."""

from collections.abc import Sequence
from itertools import combinations, permutations

import numpy as np
import scipy  # which loads its parts only when they are used

from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.pieces import Runs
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
    return scipy.spatial.KDTree(outside @ kji_to_mm).query(shared @ kji_to_mm)[0]


def _remove_islands(mask: Volume, grid: Volume) -> np.ndarray:
    """Clear the mask's islands, and return their voxels."""
    runs, start = Runs.of(mask.array), _start(mask, grid)
    if not runs.pieces.any():
        return np.empty((0, 3), int)
    sizes = np.bincount(runs.pieces, runs.lengths)
    small = np.flatnonzero((sizes < _MAX_ISLAND_SHARE * sizes.max())[runs.pieces])
    voxels, pieces = runs.voxels(small) + start, runs.pieces[small].repeat(runs.lengths[small])
    on_edge = ((voxels == 0) | (voxels == np.subtract(grid.array.shape, 1))).any(axis=1)
    voxels = voxels[~np.isin(pieces, pieces[on_edge])]
    _fill(mask, grid, voxels, 0)
    return voxels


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
