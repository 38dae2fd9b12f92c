"""Nested icospheres: the connectivity of every template. Each subdivision keeps the coarser one's vertices first."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, product

import numpy as np


@dataclass(frozen=True, eq=False)
class Icosphere:
    vertices: np.ndarray  # (N, 3) on the unit sphere
    faces: np.ndarray  # (F, 3)

    @cached_property
    def _half_edges(self) -> np.ndarray:
        """(3F, 2); half-edge h belongs to face h // 3."""
        return self.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)

    @cached_property
    def _half_edge_pairs(self) -> np.ndarray:
        ends = np.sort(self._half_edges, axis=1)
        return np.lexsort(ends.T[::-1]).reshape(-1, 2)

    @cached_property
    def edges(self) -> np.ndarray:
        """(E, 2) vertex numbers."""
        return self._half_edges[self._half_edge_pairs[:, 0]]

    @cached_property
    def edge_faces(self) -> np.ndarray:
        """(E, 2) the faces on either side of each edge."""
        return self._half_edge_pairs // 3

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(N, 6). The twelve vertices with five neighbours list themselves too, which keeps averaging symmetric."""
        pairs = np.concatenate([self._half_edges, np.arange(12).repeat(2).reshape(-1, 2)])
        return pairs[np.argsort(pairs[:, 0], kind="stable"), 1].reshape(-1, 6)

    @cached_property
    def rings(self) -> np.ndarray:
        """(6, N) each vertex's neighbours, anticlockwise from outside. Of five, the first is also the last."""
        count = len(self.vertices)
        keys, following = self._half_edges @ (count, 1), self.faces[:, [2, 0, 1]].ravel()
        order, rings = np.argsort(keys), [self.neighbours[:, 0]]
        for _ in range(5):
            rings.append(following[order[np.searchsorted(keys[order], count * np.arange(count) + rings[-1])]])
        return np.array(rings)

    @cached_property
    def mirror_images(self) -> np.ndarray:
        """(N,) the number of the vertex that has the opposite x."""
        ours, theirs = (np.lexsort((self.vertices * (sign, 1, 1)).round(9).T) for sign in (1, -1))
        return theirs[np.argsort(ours)]

    def subdivide(self, values: np.ndarray) -> np.ndarray:
        """Per-vertex values on the next finer icosphere, interpolated linearly."""
        return np.concatenate([values, values[self.edges].mean(axis=1)])


@cache
def icosphere(subdivisions: int) -> Icosphere:
    """10 x 4^subdivisions + 2 vertices: 642 for 3, and 2,562 for 4."""
    if subdivisions == 0:
        vertices, faces = _icosahedron()
    else:
        coarse = icosphere(subdivisions - 1)
        vertices = coarse.subdivide(coarse.vertices)
        midpoints = np.empty(coarse.faces.size, int)
        midpoints[coarse._half_edge_pairs] = np.arange(len(coarse.vertices), len(vertices))[:, None]
        corners_and_midpoints = np.hstack([coarse.faces, midpoints.reshape(-1, 3)])
        faces = corners_and_midpoints[:, [0, 3, 5, 1, 4, 3, 2, 5, 4, 3, 4, 5]].reshape(-1, 3)
    faces.flags.writeable = False  # every mesh shares them
    return Icosphere(vertices / np.linalg.norm(vertices, axis=1, keepdims=True), faces)


def subdivisions_of(faces: np.ndarray) -> int:
    """The number of subdivisions of the icosphere that has these (F, 3) faces."""
    return round(np.log2(len(faces) / 20) / 2)


def subdivided(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Per-vertex values carried from one number of subdivisions to a higher one."""
    for subdivisions in range(start, stop):
        values = icosphere(subdivisions).subdivide(values)
    return values


def _icosahedron() -> tuple[np.ndarray, np.ndarray]:
    golden = (1 + 5**0.5) / 2
    vertices = np.array([np.roll([0, a, b], n) for a, b, n in product((-1, 1), (-golden, golden), range(3))])
    adjacent = np.isclose(np.linalg.norm(vertices[:, None] - vertices, axis=2), 2)
    faces = np.array([face for face in combinations(range(12), 3) if adjacent[np.ix_(face, face)].sum() == 6])
    inward = np.linalg.det(vertices[faces]) < 0
    faces[inward] = faces[inward, ::-1]
    return vertices, faces
