"""Differential quantities of an icosphere mesh, on arrays shaped (..., N, 3)."""

from functools import cache

from deepaction.backend import Array, Backend, backend_of
from deepaction.geometry.icosphere import icosphere


class Topology:
    """An icosphere's index tables on one backend."""

    def __init__(self, subdivisions: int, backend: Backend) -> None:
        sphere, self._xp = icosphere(subdivisions), backend
        self.faces, self.edges, self.edge_faces, self.neighbours, self._rings, self._neighbour_rows = map(
            backend.indices,
            (sphere.faces, sphere.edges, sphere.edge_faces, sphere.neighbours, sphere.rings, sphere.neighbours.T),
        )

    def face_normals(self, vertices: Array) -> Array:
        """Outward, and twice as long as the face is large."""
        a, b, c = self._xp.moveaxis(gather(vertices, self.faces), -2, 0)
        return self._xp.cross(b - a, c - a)

    def normals(self, vertices: Array) -> Array:
        """The sum of the face normals around a vertex is that of the two quadrilaterals that its neighbours form."""
        a, b, c, d, e, f = self._xp.moveaxis(gather(vertices, self._rings), -3, 0)
        return normalised(self._xp.cross(c - a, d - b) + self._xp.cross(f - d, a - e))

    def laplacian(self, values: Array) -> Array:
        """From each vertex to the mean of its neighbours."""
        return gather(values, self._neighbour_rows).mean(-3) - values


topology = cache(Topology)


def gather(values: Array, table: Array) -> Array:
    """(..., N, C) values looked up by an (M, K) table: (..., M, K, C)."""
    return backend_of(values).take(values, table, -2)


def dot(a: Array, b: Array) -> Array:
    products = a * b
    return products[..., 0] + products[..., 1] + products[..., 2]  # a sum along so short an axis is slow


def length(vectors: Array) -> Array:
    """With a gradient that stays finite at zero."""
    return (dot(vectors, vectors) + 1e-6) ** 0.5


def normalised(vectors: Array) -> Array:
    return vectors / ((dot(vectors, vectors) + 1e-24) ** 0.5)[..., None]
