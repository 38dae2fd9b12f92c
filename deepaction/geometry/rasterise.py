"""From a closed mesh to the voxels whose centres it encloses."""

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.pieces import ranges
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

# Rays pass this far beside the voxel centres, so that none runs exactly along an edge of a mesh built on the grid.
_NUDGE = np.array([0, 1.234567e-6, 2.718281e-6])


def rasterise(mesh: Mesh, grid: Volume) -> Volume:
    """A 0/1 uint8 mask on the part of `grid` that the mesh's bounding box covers."""
    mesh = mesh.transformed(grid.ras_to_ijk)
    start = np.clip(np.floor(mesh.vertices.min(axis=0)), 0, grid.size - 2).astype(int)
    stop = np.clip(np.ceil(mesh.vertices.max(axis=0)) + 1, start + 2, grid.size).astype(int)
    size = stop - start
    crossings = _crossings(mesh.vertices - start + _NUDGE, mesh.faces, size)
    crossings = np.sort(crossings.astype(np.int32) if size.prod() < 2**30 else crossings)  # which sorts twice as fast

    # Every ray leaves the mesh as often as it enters, so one running sum gives the winding number along all rays.
    inside = np.concatenate([[False], np.cumsum(2 * (crossings & 1) - 1) > 0])
    run_lengths = np.diff(crossings >> 1, prepend=0, append=size.prod())
    mask = np.repeat(inside.view(np.uint8), run_lengths).reshape(size[::-1])
    return Volume(mask, grid.ijk_to_ras @ affine(offset=start))


def _crossings(vertices: np.ndarray, faces: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Cast a ray along every row. Per crossing: twice the flat index of the next voxel, plus 1 if it goes in."""
    _, y, z = vertices.T.take(faces.T, axis=1)
    enters = (y[1] - y[0]) * (z[2] - z[0]) < (z[1] - z[0]) * (y[2] - y[0])
    upwards = np.take_along_axis(faces.T, np.argsort(z, axis=0), axis=0)
    corners: np.ndarray = np.ascontiguousarray(vertices.T).take(upwards, axis=1)

    # Each slice cuts a triangle in a segment. Edges are always followed upwards, so two faces agree to the last bit.
    counts, k = _integers_between(corners[2, 0], corners[2, 2], size[2])
    low, middle, high = (corners[:, n].repeat(counts, axis=1) for n in range(3))
    below: np.ndarray = k < middle[2]
    in_slice = 2 * size[0] * size[1] * k + enters.repeat(counts)
    lower, upper = np.where(below, low, middle), np.where(below, middle, high)
    a, b = _at_slice(low, high, k), _at_slice(lower, upper, k)

    counts, j = _integers_between(np.minimum(a[1], b[1]), np.maximum(a[1], b[1]), size[1])
    ai, aj, di, dj = (x.repeat(counts) for x in (*a, *(b - a)))
    i = np.clip(np.ceil(ai + (j - aj) / dj * di), 0, size[0]).astype(int)
    return in_slice.repeat(counts) + 2 * (j * size[0] + i)


def _at_slice(lower: np.ndarray, upper: np.ndarray, k: np.ndarray) -> np.ndarray:
    along = (k - lower[2]) / (upper[2] - lower[2])
    return lower[:2] + along * (upper[:2] - lower[:2])


def _integers_between(low: np.ndarray, high: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The integers in each [low, high) and in [0, limit): how many each interval has, and all of them in turn."""
    first, stop = (np.clip(np.ceil(end), 0, limit).astype(int) for end in (low, high))
    return stop - first, ranges(first, stop - first)
