"""Finding and smoothing out the places where an icosphere mesh folds over or passes through itself."""

from collections.abc import Sequence

import numpy as np

from deepaction.geometry.icosphere import Icosphere

_FOLD_COSINE = -0.5  # neighbouring faces whose normals are more than 120 degrees apart
_MAX_ROUNDS = 60


def unfold(vertices: np.ndarray, sphere: Icosphere, held: Sequence[int] = ()) -> np.ndarray:
    """(N, 3) vertices, smoothed where the mesh is folded and nowhere else. Those numbered in `held` stay."""
    vertices = vertices.copy()
    for attempt in range(_MAX_ROUNDS):
        faces = folded_faces(vertices, sphere)
        if not len(faces):
            break
        _smooth(vertices, sphere, faces, held, rings=attempt // 8, passes=1)
    return vertices


def untangle(vertices: np.ndarray, sphere: Icosphere, held: Sequence[int] = ()) -> np.ndarray:
    """As `unfold`, for the places where the mesh intersects itself, which take longer to find."""
    vertices, faces = vertices.copy(), crossing_faces(vertices, sphere)
    for attempt in range(_MAX_ROUNDS):
        if not len(faces):
            break
        before = vertices.copy()
        _smooth(vertices, sphere, faces, held, rings=attempt // 3, passes=2 + attempt)
        vertices = unfold(vertices, sphere, held)
        faces = crossing_faces(
            vertices, sphere, np.flatnonzero((vertices != before).any(axis=1)[sphere.faces].any(axis=1))
        )
    return vertices


def folded_faces(vertices: np.ndarray, sphere: Icosphere) -> np.ndarray:
    """The numbers of the faces that lie folded back on a neighbour."""
    a, b, c = vertices.take(sphere.faces.T, axis=0)
    normals = np.cross(b - a, c - a)
    normals /= np.sqrt(_dot(normals, normals))[:, None] + 1e-12
    return sphere.edge_faces[_dot(*normals.take(sphere.edge_faces.T, axis=0)) < _FOLD_COSINE].ravel()


def crossing_faces(vertices: np.ndarray, sphere: Icosphere, suspects: np.ndarray | None = None) -> np.ndarray:
    """The numbers of the faces that pass through another; given `suspects`, only the crossings that involve those."""
    corners = vertices.take(sphere.faces.T, axis=0)
    is_suspect = (
        np.isin(np.arange(len(sphere.faces)), suspects) if suspects is not None else np.ones(len(sphere.faces), bool)
    )
    pairs = _overlapping_pairs(corners.min(axis=0).T, corners.max(axis=0).T, is_suspect)
    first, second = (sphere.faces.T.take(side, axis=1) for side in pairs)
    pairs = pairs.compress(~(first[:, None] == second).any(axis=(0, 1)), axis=1)  # neighbours share a vertex
    first, second = (corners.take(side, axis=1).astype(float) for side in pairs)
    return pairs[:, _pierces(first, second) | _pierces(second, first)].ravel()


def _overlapping_pairs(low: np.ndarray, high: np.ndarray, is_suspect: np.ndarray) -> np.ndarray:
    """(2, P) pairs of (3, F) boxes that overlap, of which one is suspect, the lower number first.

    Each four faces of an icosphere in a row make one face of the coarser one, so the boxes form a tree as they stand.
    """
    if len(is_suspect) % 4:
        return np.array(np.triu_indices(len(is_suspect), 1))
    low, high, is_suspect = (
        np.ascontiguousarray(x.reshape(-1, len(x.T) // 4, 4).transpose(0, 2, 1)) for x in (low, high, is_suspect)
    )
    apart = _overlapping_pairs(low.min(axis=1), high.max(axis=1), is_suspect[0].any(axis=0))
    a, b = np.hstack([apart, np.tile(np.arange(low.shape[2]), (2, 1))])  # and each four among themselves
    meet = is_suspect[0].take(a, axis=1)[:, None] | is_suspect[0].take(b, axis=1)
    meet[:, :, apart.shape[1] :] &= ~np.tri(4, dtype=bool)[:, :, None]
    for lows, highs in zip(low, high, strict=True):
        meet &= lows.take(a, axis=1)[:, None] <= highs.take(b, axis=1)
        meet &= highs.take(a, axis=1)[:, None] >= lows.take(b, axis=1)
    child_of_a, child_of_b, pair = np.unravel_index(np.flatnonzero(meet), meet.shape)
    return np.array([4 * a[pair] + child_of_a, 4 * b[pair] + child_of_b])


def _pierces(triangles: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether an edge of each of (3, P, 3) triangles passes through its counterpart."""
    height = _dot(triangles - others[0], np.cross(others[1] - others[0], others[2] - others[0]))
    edge, pair = np.nonzero(height * np.roll(height, -1, axis=0) < 0)
    start, end = triangles[edge, pair], triangles[(edge + 1) % 3, pair]
    arms = others[:, pair] - start
    sides = _dot(end - start, np.cross(arms, np.roll(arms, -1, axis=0)))
    return np.isin(np.arange(triangles.shape[1]), pair[(sides > 0).all(axis=0) | (sides < 0).all(axis=0)])


def _smooth(
    vertices: np.ndarray, sphere: Icosphere, faces: np.ndarray, held: Sequence[int], rings: int, passes: int
) -> None:
    """Move the vertices of `faces`, and of as many rings around them, towards their neighbours."""
    loose = sphere.faces[faces]
    for _ in range(rings):
        loose = sphere.neighbours[np.unique(loose)]
    loose = np.setdiff1d(loose, held)
    for _ in range(passes):
        vertices[loose] += 0.5 * (vertices[sphere.neighbours[loose]].mean(axis=1) - vertices[loose])


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...x,...x->...", a, b)
