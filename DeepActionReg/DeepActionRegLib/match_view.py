"""The views in which to judge the match: the MRI's edges on the grey ultrasound, and a checkerboard."""

import numpy as np
import slicer
import vtk
from scipy import ndimage
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Node, add_node, put_under, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode
from DeepActionRegLib import overlay
from DeepActionRegLib.image_pair import ImagePair
from DeepActionRegLib.shift_display import drawing, show_in_slices_only

COLOUR, EDGES, CHECKERBOARD = "Colour", "Edges", "Checkerboard"
_GREY_SWEEP, _EDGE_MODEL = "GreySweep", "MRIEdges"
_SQUARE_MM = 10
_SMOOTHING_MM = 1.2
_EDGE_SHARE = 0.4  # of the voxels around the sweep, those with the steepest slope


class MatchView:
    """An unsaved grey copy takes the sweep's place in the slices, so the user's own node keeps its look."""

    def __init__(self) -> None:
        self.mode = COLOUR
        self._copied: object = None
        self._outlined: object = None

    def show(self, parameters: Parameters, pair: ImagePair, corrected: Node | None) -> None:
        """Follows the slices: it draws only while they show the sweep over the MRI, as it was or `corrected`."""
        mri, grey, in_front = views.shown_volume(), parameters.reference(_GREY_SWEEP), views.shown_volume("foreground")
        shows_pair = (
            None not in (mri, in_front) and mri in (pair.mri.node, corrected) and in_front in (pair.sweep.node, grey)
        )
        if self.mode == COLOUR or not shows_pair:
            self.hide(parameters, pair.sweep.node)
            return
        grey = self._grey_sweep(parameters, pair.sweep)
        if in_front is not grey:
            slicer.util.setSliceViewerLayers(foreground=grey, foregroundOpacity=1)
        if self.mode == EDGES:
            self._outline(parameters, pair, ScanNode(mri))
        else:
            parameters.remove(_EDGE_MODEL)

    def hide(self, parameters: Parameters, sweep: Node | None) -> None:
        """Give the sweep its place back."""
        if (grey := parameters.reference(_GREY_SWEEP)) and views.shown_volume("foreground") is grey:
            overlay.show(views.shown_volume(), sweep)
        for role in _GREY_SWEEP, _EDGE_MODEL:
            parameters.remove(role)
        self._copied = self._outlined = None

    def _grey_sweep(self, parameters: Parameters, sweep: ScanNode) -> Node:
        if (node := parameters.reference(_GREY_SWEEP)) is None:
            node = add_node("vtkMRMLScalarVolumeNode", "DeepAction grey ultrasound", temporary=True)
            parameters.set_reference(_GREY_SWEEP, node)
        share_transform(node, sweep.node)
        if self._copied != (source := (node, self.mode, sweep.fingerprint)):
            self._copied, volume = source, sweep.volume
            node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(volume.ijk_to_ras))
            chequered = self.mode == CHECKERBOARD
            slicer.util.updateVolumeFromArray(node, volume.array * _squares(volume) if chequered else volume.array)
            overlay.show_only_echoes(node, volume, (0, 98))
            node.GetDisplayNode().SetInterpolate(not chequered)  # or each square would get a dark rim
        return node

    def _outline(self, parameters: Parameters, pair: ImagePair, mri: ScanNode) -> None:
        model = drawing(parameters, _EDGE_MODEL, "DeepAction MRI edges", (1, 0.35, 0.15))
        put_under(model, pair.frame)
        if self._outlined != (source := (model, mri.node.GetImageData().GetMTime(), pair.signature)):
            self._outlined = source
            model.SetAndObservePolyData(edge_surface(mri.volume, pair.sweep_reader()()))
            show_in_slices_only(model.GetDisplayNode())


def _squares(volume: Volume) -> np.ndarray:
    """(K, J, I): true in every other cube of a lattice along RAS."""
    k, j, i = np.ix_(*(np.arange(n, dtype=np.float32) for n in volume.array.shape))
    cubes = sum(np.floor((a * i + b * j + c * k + d) / _SQUARE_MM) for a, b, c, d in volume.ijk_to_ras[:3].tolist())
    return np.asarray(cubes % 2 == 0)


def edge_surface(mri: Volume, sweep: Volume) -> vtk.vtkPolyData:
    """The MRI's Marr-Hildreth edges where both images have data, as a surface that any slice cuts as thin lines."""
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
