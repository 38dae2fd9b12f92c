"""The MRI's edges as a surface, which any slice cuts as thin lines."""

import numpy as np
import vtk
from scipy import ndimage
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume

_SMOOTHING_MM = 1.2
_EDGE_SHARE = 0.4  # of the voxels around the sweep, those with the steepest slope


def edge_surface(mri: Volume, sweep: Volume) -> vtk.vtkPolyData:
    """Marr and Hildreth's edges, the zero crossings of the Laplacian, where both images have data."""
    origin, size = sweep.corners.min(axis=0), np.ptp(sweep.corners, axis=0).astype(int) + 2
    ras = origin + np.moveaxis(np.indices(size[::-1], np.float32)[::-1], 0, -1)
    image, echoes = (np.nan_to_num(_sampled(volume, ras, order)) for volume, order in ((mri, 1), (sweep, 0)))
    shown = (echoes > 0) & ndimage.binary_erosion(image != 0, iterations=2)
    if not shown.any() or not np.ptp(image[shown]):
        return vtk.vtkPolyData()
    total, share = (ndimage.gaussian_filter(layer, _SMOOTHING_MM, output=np.float32) for layer in (image, image != 0))
    smooth = total / (share + 1e-6)  # the end of the MRI's data is no edge
    slope = np.linalg.norm(np.gradient(smooth), axis=0) * shown

    grid = vtk.vtkImageData()
    grid.SetDimensions(*size)
    grid.SetOrigin(*origin)
    grid.GetPointData().SetScalars(numpy_to_vtk(ndimage.laplace(smooth).ravel(), deep=True))
    crossings, steep = vtk.vtkFlyingEdges3D(), vtk.vtkClipPolyData()
    crossings.SetInputData(grid)
    crossings.SetValue(0, 0)
    crossings.ComputeNormalsOff()
    crossings.Update()
    surface = crossings.GetOutput()
    ijk = vtk_to_numpy(surface.GetPoints().GetData()) - origin
    surface.GetPointData().SetScalars(numpy_to_vtk(ndimage.map_coordinates(slope, ijk.T[::-1], order=1), deep=True))
    steep.SetInputData(surface)
    usual, steepest = np.quantile(slope[shown], (1 - _EDGE_SHARE, 0.99))
    steep.SetValue(max(usual, 0.1 * steepest))  # where most is flat, noise must not count as edges
    steep.Update()
    return steep.GetOutput()


def _sampled(volume: Volume, ras: np.ndarray, order: int) -> np.ndarray:
    ijk = np.moveaxis(transform_points(volume.ras_to_ijk, ras), -1, 0)
    return ndimage.map_coordinates(volume.array, ijk[::-1], np.float32, order)
