"""From a closed mesh to the voxels whose centres it encloses."""

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume

# Rays pass this far beside the voxel centres, so that none runs exactly along an edge of a mesh built on the grid.
_NUDGE = np.array([0, 1.234567e-6, 2.718281e-6])


def rasterise(mesh: Mesh, grid: Volume) -> Volume:
    """A 0/1 uint8 mask on the part of `grid` that the mesh's bounding box covers."""
    mesh = mesh.transformed(grid.ras_to_ijk)
    start = np.clip(np.floor(mesh.vertices.min(axis=0)), 0, grid.size - 2).astype(int)
    stop = np.clip(np.ceil(mesh.vertices.max(axis=0)) + 1, start + 2, grid.size).astype(int)
    size = stop - start
    positions, turns = _crossings((mesh.vertices - start + _NUDGE)[mesh.faces], size)

    # Every ray leaves the mesh as often as it enters, so one running sum gives the winding number along all rays.
    order = np.argsort(positions)
    inside = np.concatenate([[False], np.cumsum(turns[order]) > 0])
    run_lengths = np.diff(positions[order], prepend=0, append=size.prod())
    mask = np.repeat(inside.view(np.uint8), run_lengths).reshape(size[::-1])
    return Volume(mask, grid.crop(start, stop).ijk_to_ras)


def _crossings(triangles: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cast a ray along every row. Per crossing: the flat index of the next voxel, and +1 going in or -1 going out."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    turns = np.where(normals[:, 0] < 0, 1, -1)
    upwards = np.take_along_axis(triangles, np.argsort(triangles[:, :, 2])[:, :, None], axis=1)

    # Each slice cuts a triangle in a segment. Edges are always followed upwards, so two faces agree to the last bit.
    face, k = _integers_between(upwards[:, 0, 2], upwards[:, 2, 2], size[2])
    low, middle, high = upwards[face, 0], upwards[face, 1], upwards[face, 2]
    below = (k < middle[:, 2])[:, None]
    a, b = _at_slice(low, high, k), _at_slice(np.where(below, low, middle), np.where(below, middle, high), k)

    segment, j = _integers_between(np.minimum(a[1], b[1]), np.maximum(a[1], b[1]), size[1])
    (ai, aj), (di, dj) = a[:, segment], (b - a)[:, segment]
    i = np.clip(np.ceil(ai + (j - aj) / dj * di), 0, size[0]).astype(int)
    return (k[segment] * size[1] + j) * size[0] + i, turns[face[segment]]


def _at_slice(lower: np.ndarray, upper: np.ndarray, k: np.ndarray) -> np.ndarray:
    along = (k - lower[:, 2]) / (upper[:, 2] - lower[:, 2])
    return lower.T[:2] + along * (upper - lower).T[:2]


def _integers_between(low: np.ndarray, high: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Every integer in each [low, high) and in [0, limit): the number of its interval, and its value."""
    first, stop = (np.clip(np.ceil(end), 0, limit).astype(int) for end in (low, high))
    counts = stop - first
    interval = np.repeat(np.arange(len(counts)), counts)
    return interval, np.arange(len(interval)) + (stop - np.cumsum(counts))[interval]
