"""How far, and where, a finished mesh differs from the detector's coarse mask of the same organ."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from deepaction.geometry.icosphere import icosphere, subdivided, subdivisions_of
from deepaction.geometry.masks import uncropped
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

_SERIOUS_LOSS, _SERIOUS_MM = 20.0, 30.0  # set on degraded scans of the patients that the detector never saw
_VOXEL_MM = 8.0
_SUBDIVISIONS = 3  # of a mesh that is as fine as the mask
_NOISE = 0.4  # two shares of a voxel differ by up to this along a boundary on which both agree


class Disagreement(NamedTuple):
    dice_loss: float  # percent, with squares, so that a blurred boundary in the right place costs little
    at_vertices_mm: np.ndarray  # (N,) the thickness of the disputed layer at each vertex

    @property
    def is_serious(self) -> bool:
        return bool(self.dice_loss > _SERIOUS_LOSS or self.at_vertices_mm.max() > _SERIOUS_MM)

    @property
    def errors_mm(self) -> np.ndarray:
        """Unless the dispute is serious, a layer as thin as the mask's voxels is put down to their coarseness."""
        return self.at_vertices_mm if self.is_serious else self.at_vertices_mm - np.float32(_VOXEL_MM)


def disagreement(mesh: Mesh, detected: Volume) -> Disagreement:
    """`detected` holds the share of each voxel that the organ fills, and NaN out of view."""
    subdivisions = subdivisions_of(mesh.faces)
    sphere = icosphere(min(subdivisions, _SUBDIVISIONS))
    mesh = Mesh(mesh.vertices[: len(sphere.vertices)], sphere.faces)
    in_view = np.isfinite(detected.array)
    theirs, ours = np.where(in_view, detected.array, 0), _shares(mesh, detected) * in_view
    theirs[_islands(theirs, ours)] = 0
    differences = np.abs(ours - theirs)
    loss = 100 * np.square(differences).sum() / (np.square(ours).sum() + np.square(theirs).sum() + 1e-6)

    disputed = np.flatnonzero(differences > _NOISE)
    volumes_mm3 = (differences.take(disputed) - _NOISE) / (1 - _NOISE) * 1000 * detected.voxel_ml
    places = transform_points(detected.ijk_to_ras, np.transpose(np.unravel_index(disputed, ours.shape)[::-1]))
    nearest = KDTree(mesh.vertices).query(places)[1]
    # Volume over area, each spread over a patch that is wider than a voxel.
    both = np.stack([np.bincount(nearest, volumes_mm3, len(mesh.vertices)), mesh.vertex_areas])
    for _ in range(2):
        both = both + both[:, sphere.neighbours].sum(axis=2)
    thickness = (both[0] / np.maximum(both[1], 1e-6)).astype(np.float32)
    return Disagreement(float(loss), subdivided(thickness, _SUBDIVISIONS, subdivisions))


def _islands(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
    """The detector's pieces that the mesh does not touch, except its main one: it does not take them for the organ."""
    pieces = ndimage.label(theirs > _NOISE)[0]
    used = pieces > 0
    is_island = np.bincount(pieces[used], ours[used], 1) == 0
    is_island[[0, np.bincount(pieces[used], theirs[used] ** 2, 1).argmax()]] = False
    return is_island[pieces]


def _shares(mesh: Mesh, grid: Volume) -> np.ndarray:
    """How much of each voxel lies inside the mesh, from eight points in each."""
    fine = Volume(np.zeros(2 * grid.size[::-1], np.uint8), grid.ijk_to_ras @ affine(np.eye(3) / 2, np.full(3, -0.25)))
    inside = uncropped(rasterise(mesh, fine), fine).array
    counts = inside[::2] + inside[1::2]
    counts = counts[:, ::2] + counts[:, 1::2]
    return (counts[:, :, ::2] + counts[:, :, 1::2]) / np.float32(8)
