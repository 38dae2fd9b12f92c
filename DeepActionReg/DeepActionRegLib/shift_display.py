"""What the open module draws in the views: shift arrows, a step's landmarks and the shape of the sweep."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node, add_drawing, put_under, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import Scan
from DeepActionRegLib import landmark_nodes
from DeepActionRegLib.estimate import Estimate

_DRAWN = _ARROWS, _STEP_POINTS, _SWEEP = "Arrows", "StepLandmarks", "SweepShape"
_SHAPE_VOXELS = 40  # along each axis


class ShiftDisplay:
    """Its nodes are not saved."""

    def __init__(self) -> None:
        self._sources: dict[str, object] = {}

    def show_arrows(self, parameters: Parameters, estimate: Estimate | None, frame: Node | None) -> None:
        if estimate is None:
            parameters.remove(_ARROWS)
            return
        model = self._model(parameters, _ARROWS, "DeepAction shifts", (1, 0.9, 0.2))
        if self._is_new(_ARROWS, (model, estimate.arrows.tobytes())):
            model.SetAndObservePolyData(_arrows(estimate.arrows))
        put_under(model, frame)

    def show_step_points(self, parameters: Parameters, estimate: Estimate | None, frame: Node | None) -> None:
        if estimate is None:
            parameters.remove(_STEP_POINTS)
            return
        if (node := parameters.reference(_STEP_POINTS)) is None:
            node = landmark_nodes.new_point_list("DeepAction step", landmark_nodes.FOUND, temporary=True)
            node.SetLocked(True)
            parameters.set_reference(_STEP_POINTS, node)
        put_under(node, frame)
        if self._is_new(_STEP_POINTS, (node, estimate)):
            landmark_nodes.fill(node, estimate.found, estimate.extrapolated.tolist())

    def show_sweep(self, parameters: Parameters, sweep: Scan | None) -> None:
        if sweep is None:
            parameters.remove(_SWEEP)
            return
        model = self._model(parameters, _SWEEP, "DeepAction sweep", (1, 0.75, 0.5))
        if self._is_new(_SWEEP, (model, sweep.fingerprint)):
            model.SetAndObservePolyData(_shape_of(sweep.volume))
            model.GetDisplayNode().SetOpacity(0.12)
        share_transform(model, sweep.node)

    def hide(self, parameters: Parameters) -> None:
        for role in _DRAWN:
            parameters.remove(role)
        self._sources = {}

    def _is_new(self, role: str, source: object) -> bool:
        before, self._sources[role] = self._sources.get(role), source
        return before != source

    def _model(self, parameters: Parameters, role: str, name: str, colour: tuple[float, float, float]) -> Node:
        if (model := parameters.reference(role)) is None:
            model = add_drawing(name)
            model.GetDisplayNode().SetColor(*colour)
            model.GetDisplayNode().SetAmbient(0.25)
            parameters.set_reference(role, model)
        return model


def _arrows(ends: np.ndarray) -> vtk.vtkPolyData:
    """True to scale."""
    tails, cloud = vtk.vtkPoints(), vtk.vtkPolyData()
    tails.SetData(numpy_to_vtk(np.ascontiguousarray(ends[:, 0]), deep=True))
    cloud.SetPoints(tails)
    cloud.GetPointData().SetVectors(numpy_to_vtk(ends[:, 1] - ends[:, 0], deep=True))
    arrow, glyphs = vtk.vtkArrowSource(), vtk.vtkGlyph3D()
    arrow.SetShaftRadius(0.055)
    arrow.SetTipRadius(0.16)
    arrow.SetShaftResolution(12)
    arrow.SetTipResolution(12)
    glyphs.SetSourceConnection(arrow.GetOutputPort())
    glyphs.SetInputData(cloud)
    glyphs.SetScaleModeToScaleByVector()
    glyphs.Update()
    return glyphs.GetOutput()


def _shape_of(sweep: Volume) -> vtk.vtkPolyData:
    """A coarse surface around the voxels that hold data."""
    steps = 1 + sweep.size // _SHAPE_VOXELS
    filled = np.pad(sweep.array[:: steps[2], :: steps[1], :: steps[0]] > 0, 2).astype(np.float32)
    image = vtk.vtkImageData()
    image.SetDimensions(*filled.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(filled.ravel(), deep=True))
    blur, contour, placed = vtk.vtkImageGaussianSmooth(), vtk.vtkFlyingEdges3D(), vtk.vtkTransformPolyDataFilter()
    blur.SetInputData(image)
    blur.SetStandardDeviations(1, 1, 1)
    contour.SetInputConnection(blur.GetOutputPort())
    contour.SetValue(0, 0.5)
    contour.ComputeScalarsOff()
    to_ras = vtk.vtkTransform()
    to_ras.SetMatrix(slicer.util.vtkMatrixFromArray(sweep.ijk_to_ras @ affine(np.diag(steps), -2 * steps)))
    placed.SetInputConnection(contour.GetOutputPort())
    placed.SetTransform(to_ras)
    placed.Update()
    return placed.GetOutput()
