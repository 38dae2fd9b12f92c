"""Surfaces as points with normals, whether they come from a mask or from a mesh."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

_VOXEL_MM = 2.4  # a finer mask is thinned out to at most this
_POINT_MM = 3.0
_FACING_MM = 8.0  # two points whose normals are 60 degrees apart count as this much farther from each other


@dataclass(frozen=True, eq=False)
class SurfacePoints:
    points: np.ndarray  # (N, 3) RAS mm
    normals: np.ndarray  # (N, 3) outwards
    areas: np.ndarray  # (N,) mm² that each point stands for

    @classmethod
    def of_mesh(cls, mesh: Mesh) -> "SurfacePoints":
        a, b, c = mesh.vertices[mesh.faces.T].astype(float)
        sums = np.zeros((len(mesh.vertices), 3))
        np.add.at(sums, mesh.faces, np.cross(b - a, c - a)[:, None] / 6)
        areas = np.linalg.norm(sums, axis=1) + 1e-9
        return cls(mesh.vertices.astype(float), sums / areas[:, None], areas)

    @classmethod
    def of_mask(cls, mask: Volume) -> "SurfacePoints":
        """The outer surface, with the voxels' steps smoothed away. It is open where the mask meets its grid's edge."""
        step = np.maximum(np.minimum(_VOXEL_MM // mask.spacing, mask.size // 8), 1).astype(int)
        ijk_to_ras = mask.ijk_to_ras @ affine(np.diag(step))
        inside = mask.array[:: step[2], :: step[1], :: step[0]]
        gaps, _ = ndimage.label(inside == 0)
        outside = np.unique(np.concatenate([gaps.take([0, -1], axis).ravel() for axis in range(3)]))
        filled = ~np.isin(gaps, outside[outside > 0])
        smooth = ndimage.gaussian_filter(filled.astype(np.float32), 0.6, mode="nearest") - 0.5

        crossings = []
        for axis, towards in enumerate(np.eye(3, dtype=int)):
            index = np.argwhere(np.diff(smooth > 0, axis=axis))
            here, there = smooth[tuple(index.T)], smooth[tuple((index + towards).T)]
            crossings.append(index + (here / (here - there))[:, None] * towards)
        kji = np.concatenate(crossings)
        points = transform_points(ijk_to_ras, kji[:, ::-1])
        kept = np.unique((points // _POINT_MM) @ (1, 2**16, 2**32), return_index=True)[1]

        slopes = [ndimage.map_coordinates(slope, kji[kept].T, order=1) for slope in np.gradient(smooth)[::-1]]
        normals = -np.transpose(slopes) @ np.linalg.inv(ijk_to_ras[:3, :3])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
        return cls(points[kept], normals, np.full(len(kept), _POINT_MM**2))

    def thinned(self, about: int) -> "SurfacePoints":
        """An even sample that stands for the same area."""
        step = max(len(self.points) // about, 1)
        return SurfacePoints(self.points[::step], self.normals[::step], self.areas[::step] * step)

    def nearest_to(self, other: "SurfacePoints") -> np.ndarray:
        """For each of the other's points, the number of the nearest here that faces the same way."""
        return self._tree.query(other._features, eps=0.5)[1]

    @property
    def _features(self) -> np.ndarray:
        return np.hstack([self.points, _FACING_MM * self.normals])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._features, balanced_tree=False)
