"""The images in which a segmentation keeps its labelmaps."""

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from deepaction.geometry.transform import affine

LABELMAP, SURFACE = "Binary labelmap", "Closed surface"  # Slicer's names for a segment's representations


def oriented_image(voxels: np.ndarray, grid: np.ndarray, start: ArrayLike = (0, 0, 0)) -> vtk.vtkImageData:
    """Voxels from the index `start` on, in the grid with this IJK-to-RAS matrix. It takes over their memory."""
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(grid))
    image.SetExtent(np.column_stack([start, np.add(start, voxels.shape[::-1]) - 1]).ravel().tolist())
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel()))
    return image


def contents_of(image: vtk.vtkImageData) -> tuple[np.ndarray, np.ndarray]:
    """A [k, j, i] view on the voxels, and its IJK-to-RAS matrix."""
    grid = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(grid)
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    return voxels, slicer.util.arrayFromVTKMatrix(grid) @ affine(offset=image.GetExtent()[::2])
