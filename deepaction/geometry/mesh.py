"""Triangle meshes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from deepaction.geometry.transform import transform_points

if TYPE_CHECKING:
    from vtkmodules.vtkCommonDataModel import vtkPolyData


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle surface in RAS mm."""

    vertices: np.ndarray  # (N, 3) RAS mm
    faces: np.ndarray  # (F, 3) vertex numbers, anticlockwise seen from outside

    @property
    def volume_ml(self) -> float:
        """The volume inside a closed mesh."""
        a, b, c = (self.vertices - self.vertices.mean(axis=0, dtype=float)).take(self.faces.T, axis=0)
        return float(np.einsum("fx,fx", a, np.cross(b, c))) / 6000

    @property
    def vertex_areas(self) -> np.ndarray:
        """(N,) mm²: a third of each face goes to each of its corners."""
        a, b, c = self.vertices.take(self.faces.T, axis=0)
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
        return np.bincount(self.faces.ravel(), areas.repeat(3) / 3, len(self.vertices))

    @property
    def centroid(self) -> np.ndarray:
        """(3,) the centre of the volume inside a closed mesh."""
        a, b, c = self.vertices.astype(float).take(self.faces.T, axis=0)
        return np.average((a + b + c) / 4, axis=0, weights=np.einsum("fx,fx->f", a, np.cross(b, c)))

    def transformed(self, matrix: np.ndarray) -> "Mesh":
        """The mesh under a 4 x 4 matrix, still facing outwards if that mirrors it."""
        faces = self.faces if np.linalg.det(matrix[:3, :3]) > 0 else self.faces[:, ::-1]
        return Mesh(transform_points(matrix, self.vertices), faces)

    def to_polydata(self) -> "vtkPolyData":
        """A copy for VTK, which is imported only here because it is slow to load."""
        from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
        from vtkmodules.vtkCommonCore import vtkPoints
        from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData

        points, triangles, polydata = vtkPoints(), vtkCellArray(), vtkPolyData()
        points.SetData(numpy_to_vtk(np.ascontiguousarray(self.vertices), deep=True))
        triangles.SetData(3, numpy_to_vtkIdTypeArray(self.faces.astype(np.int64).ravel(), deep=True))
        polydata.SetPoints(points)
        polydata.SetPolys(triangles)
        return polydata
