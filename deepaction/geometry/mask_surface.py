"""The surface of a mask, for what no mesh describes: a segment that was corrected, painted or loaded."""

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

_CELLS = 60_000  # about so many fill a large mask, so that a liver takes no longer than a kidney
_MAX_BLOCK = 6  # voxels a side, whose sum fits a byte
_SMOOTHING_ROUNDS, _PASS_BAND = 12, 0.03


def surface_of_mask(mask: Volume) -> Mesh:
    """A closed, smooth surface in RAS mm around a 0/1 uint8 mask. It has no vertices if the mask is empty."""
    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkWindowedSincPolyDataFilter

    cell_mm = np.cbrt(1000 * np.count_nonzero(mask.array) * mask.voxel_ml / _CELLS)
    block = np.clip(np.round(cell_mm / mask.spacing), 1, _MAX_BLOCK).astype(int)
    counts, image = np.pad(_block_sums(mask.array, block[::-1]), 1), vtkImageData()
    image.SetDimensions(counts.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(counts.astype(np.float32).ravel(), deep=True))
    contour, smoothing = vtkFlyingEdges3D(), vtkWindowedSincPolyDataFilter()
    contour.SetInputData(image)
    contour.SetValue(0, block.prod() / 2 - 0.01)  # a count equal to it would give triangles without area
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    contour.Update()
    if not contour.GetOutput().GetNumberOfPoints():
        return Mesh(np.empty((0, 3)), np.empty((0, 3), int))
    smoothing.SetInputData(contour.GetOutput())
    smoothing.SetNumberOfIterations(_SMOOTHING_ROUNDS)
    smoothing.SetPassBand(_PASS_BAND)
    smoothing.NormalizeCoordinatesOn()
    smoothing.Update()
    surface = smoothing.GetOutput()
    faces = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).astype(int).reshape(-1, 3)
    cell_to_ijk = affine(np.diag(block), (block - 1) / 2 - block)
    return Mesh(vtk_to_numpy(surface.GetPoints().GetData()), faces).transformed(mask.ijk_to_ras @ cell_to_ijk)


def _block_sums(array: np.ndarray, block: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(block):
        parts = [array[(slice(None),) * axis + (slice(start, None, side),)] for start in range(side)]
        array = parts[0].copy()
        for part in parts[1:]:
            array[tuple(map(slice, part.shape))] += part
    return array
