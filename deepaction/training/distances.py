"""dist(V, G) of Eq. 4, and what makes a mesh irregular. Both have gradients."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from deepaction.segmentation.surface import Topology, dot, gather, length


class Gaps(NamedTuple):
    at_vertices: Tensor  # (N,) signed distance from the truth
    at_faces: Tensor  # (F,) the same at the centre of each face
    from_truth: Tensor  # (M,) distance from each true surface point to the mesh
    nearest_face: Tensor  # (M,)
    centres: Tensor  # (F, 3)
    areas: Tensor  # (F,) relative to their mean


def gaps(vertices: Tensor, mesh: Topology, signed_distance: Callable[[Tensor], Tensor], surface: Tensor) -> Gaps:
    centres = gather(vertices, mesh.faces).mean(-2)
    signed = signed_distance(torch.cat([vertices, centres]))
    normals = mesh.face_normals(vertices.detach())
    areas = length(normals)
    normals = normals / areas[:, None]
    at_vertices, at_faces = signed.split([len(vertices), len(centres)])

    tree = KDTree(centres.detach().numpy(), balanced_tree=False, compact_nodes=False)
    nearest = torch.from_numpy(tree.query(surface.numpy())[1])
    offsets = surface - centres.index_select(0, nearest)
    # A face counts as a disc: the distance is along its normal, or to its rim for a point that lies beside it.
    height = dot(offsets, normals[nearest]).abs()
    from_truth = torch.maximum(height, length(offsets) - 0.6 * areas[nearest].sqrt())
    return Gaps(at_vertices, at_faces, from_truth, nearest, centres, areas / areas.mean())


def irregularity(vertices: Tensor, mesh: Topology) -> Tensor:
    """One number for (..., N, 3) vertices: uneven triangles, ripples and, above all, folds."""
    edges = length(torch.sub(*gather(vertices, mesh.edges).unbind(-2)))
    scale = edges.mean(-1, keepdim=True).detach()
    roughness = mesh.laplacian(vertices) / scale[..., None]
    unevenness = ((edges / scale).log().abs() - 0.3).relu().square().mean()
    normals = functional.normalize(mesh.face_normals(vertices), dim=-1, eps=1e-2)
    creases = (0.2 - dot(*gather(normals, mesh.edge_faces).unbind(-2))).relu().square().mean()
    return dot(roughness, roughness).mean() + 0.5 * unevenness + 2 * creases
