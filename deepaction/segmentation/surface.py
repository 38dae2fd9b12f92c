"""Differential quantities of an icosphere mesh, on tensors shaped (..., N, 3)."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from deepaction.geometry.icosphere import icosphere


class Topology:
    """An icosphere's index tables on one device."""

    def __init__(self, subdivisions: int, device: torch.device) -> None:
        sphere = icosphere(subdivisions)
        with torch.inference_mode(False):  # they are cached, and training may need them later
            self.faces, self.edges, self.edge_faces, self.neighbours = (
                torch.tensor(table, dtype=torch.long, device=device)
                for table in (sphere.faces, sphere.edges, sphere.edge_faces, sphere.neighbours)
            )

    def face_normals(self, vertices: Tensor) -> Tensor:
        """Outward, and twice as long as the face is large."""
        a, b, c = gather(vertices, self.faces).unbind(-2)
        return torch.linalg.cross(b - a, c - a)

    def normals(self, vertices: Tensor) -> Tensor:
        of_corners = self.face_normals(vertices).repeat_interleave(3, dim=-2)
        return functional.normalize(torch.zeros_like(vertices).index_add(-2, self.faces.view(-1), of_corners), dim=-1)

    def laplacian(self, values: Tensor) -> Tensor:
        """From each vertex to the mean of its neighbours."""
        return gather(values, self.neighbours).mean(-2) - values


topology = cache(Topology)


def gather(values: Tensor, table: Tensor) -> Tensor:
    """(..., N, C) values looked up by an (M, K) table: (..., M, K, C)."""
    return values.index_select(-2, table.view(-1)).unflatten(-2, table.shape)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


def length(vectors: Tensor) -> Tensor:
    """With a gradient that stays finite at zero."""
    return (dot(vectors, vectors) + 1e-6).sqrt()
