"""Finding and smoothing out the places where an icosphere mesh folds over or passes through itself."""

import numpy as np

from deepaction.geometry.icosphere import Icosphere

_FOLD_COSINE = -0.5  # neighbouring faces whose normals are more than 120 degrees apart
_MOST_ROUNDS = 60


def folded_faces(vertices: np.ndarray, sphere: Icosphere) -> np.ndarray:
    """The numbers of the faces that lie folded back on a neighbour."""
    a, b, c = vertices.take(sphere.faces.T, axis=0)
    normals = np.cross(b - a, c - a)
    normals /= np.sqrt(_dot(normals, normals))[:, None] + 1e-12
    return sphere.edge_faces[_dot(*normals.take(sphere.edge_faces.T, axis=0)) < _FOLD_COSINE].ravel()


def crossing_faces(vertices: np.ndarray, sphere: Icosphere) -> np.ndarray:
    """The numbers of the faces that pass through another one."""
    from scipy.spatial import KDTree

    corners = vertices.take(sphere.faces, axis=0).astype(float)
    centres = corners.mean(axis=1)
    radii = np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1)
    pairs = KDTree(centres).query_pairs(2 * radii.max(), output_type="ndarray").T
    apart = np.subtract(*centres.take(pairs, axis=0))
    pairs = pairs[:, _dot(apart, apart) < radii.take(pairs).sum(axis=0) ** 2]
    first, second = sphere.faces.take(pairs, axis=0)
    pairs = pairs[:, ~(first[:, :, None] == second[:, None]).any(axis=(1, 2))]
    first, second = corners.take(pairs, axis=0)
    return pairs[:, _pierces(first, second) | _pierces(second, first)].ravel()


def _pierces(triangles: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether an edge of each of (P, 3, 3) triangles passes through its counterpart."""
    a, b, c = (others[:, n, None] - triangles for n in range(3))
    direction = np.roll(triangles, -1, axis=1) - triangles
    normal = np.cross(b - a, c - a)
    height = _dot(a, normal)
    straddles = height * np.roll(height, -1, axis=1) < 0
    sides = np.stack([_dot(direction, np.cross(p, q)) for p, q in ((a, b), (b, c), (c, a))])
    return (straddles & ((sides > 0).all(axis=0) | (sides < 0).all(axis=0))).any(axis=1)


def unfold(vertices: np.ndarray, sphere: Icosphere, held: list[int]) -> np.ndarray:
    """Smooth the mesh where it is folded, and nowhere else. The `held` vertices stay."""
    vertices = vertices.copy()
    for attempt in range(_MOST_ROUNDS):
        loose = sphere.faces[folded_faces(vertices, sphere)]
        if not len(loose):
            break
        for _ in range(attempt // 8):  # a stubborn fold needs more room
            loose = sphere.neighbours[np.unique(loose)]
        loose = np.setdiff1d(loose, held)
        vertices[loose] += 0.5 * (vertices[sphere.neighbours[loose]].mean(axis=1) - vertices[loose])
    return vertices


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...x,...x->...", a, b)
