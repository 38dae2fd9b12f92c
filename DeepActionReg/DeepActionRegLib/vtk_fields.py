"""Vector fields as Slicer's grid and B-spline transforms take them."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from deepaction.geometry.transform import affine


def vector_grid(vectors: np.ndarray, grid_to_ras: np.ndarray) -> tuple[vtk.vtkImageData, vtk.vtkMatrix4x4]:
    """(K, J, I, 3) RAS vectors as an image, and the direction of its axes."""
    spacing = np.linalg.norm(grid_to_ras[:3, :3], axis=0)
    grid = vtk.vtkImageData()
    grid.SetDimensions(*vectors.shape[2::-1])
    grid.SetOrigin(*grid_to_ras[:3, 3])
    grid.SetSpacing(*spacing)
    grid.GetPointData().SetScalars(numpy_to_vtk(np.ascontiguousarray(vectors).reshape(-1, 3), deep=True))
    return grid, slicer.util.vtkMatrixFromArray(affine(grid_to_ras[:3, :3] / spacing))
