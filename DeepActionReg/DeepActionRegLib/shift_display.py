"""What the open module draws in the views: arrows, error bounds, a step's landmarks and the sweep's shape."""

from collections.abc import Callable, Sequence

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Node, add_drawing, put_under, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode
from DeepActionRegLib import landmark_nodes
from DeepActionRegLib.estimate import Estimate

_ARROWS, _STEP_POINTS, _SWEEP = "Arrows", "StepLandmarks", "SweepShape"
_CHOSEN_ARROW, _BOUNDS, _CHOSEN_BOUND = "ChosenArrow", "ErrorBounds", "ChosenBound"
_YELLOW, _CYAN = (1, 0.9, 0.1), np.divide(landmark_nodes.FOUND, 255).tolist()
_SHAFT_RADIUS_MM, _TIP_MM, _SHORTEST_ARROW_MM = 0.6, 3.0, 0.3
_SHAPE_VOXELS = 40  # along each axis


class ShiftDisplay:
    """Its nodes are not saved."""

    def __init__(self) -> None:
        self._sources: dict[str, object] = {}

    def show_arrows(self, parameters: Parameters, estimate: Estimate | None, frame: Node | None, chosen: int) -> None:
        """All in 3D. The chosen landmark's is also projected onto the slices, which go through that landmark."""
        ends = estimate.arrows if estimate else np.empty((0, 2, 3))
        one = ends[chosen : chosen + 1] if estimate and estimate.labels else ends[:0]
        self._draw(parameters, _ARROWS, "DeepAction shifts", _YELLOW, ends, _arrows, frame)
        if display := self._draw(parameters, _CHOSEN_ARROW, "DeepAction chosen shift", _YELLOW, one, _arrows, frame):
            show_in_slices_only(display)
            display.SetSliceDisplayModeToProjection()

    def show_bounds(self, parameters: Parameters, estimate: Estimate | None, frame: Node | None, chosen: int) -> None:
        """A sphere around each corrected landmark in 3D, and a circle around the chosen one in the slices."""
        spheres = np.column_stack([estimate.points, estimate.error_bound_mm]) if estimate else np.empty((0, 4))
        one = spheres[chosen : chosen + 1]
        if display := self._draw(parameters, _BOUNDS, "DeepAction error bounds", _CYAN, spheres, _spheres, frame):
            display.SetOpacity(0.14)
        if display := self._draw(parameters, _CHOSEN_BOUND, "DeepAction chosen bound", _CYAN, one, _spheres, frame):
            show_in_slices_only(display)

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

    def show_sweep(self, parameters: Parameters, sweep: ScanNode | None) -> None:
        if sweep is None:
            parameters.remove(_SWEEP)
            return
        model = drawing(parameters, _SWEEP, "DeepAction sweep", (1, 0.75, 0.5))
        if self._is_new(_SWEEP, (model, sweep.fingerprint)):
            model.SetAndObservePolyData(_shape_of(sweep.volume))
            model.GetDisplayNode().SetOpacity(0.12)
        share_transform(model, sweep.node)

    def hide(self, parameters: Parameters) -> None:
        for role in _ARROWS, _CHOSEN_ARROW, _BOUNDS, _CHOSEN_BOUND, _STEP_POINTS, _SWEEP:
            parameters.remove(role)
        self._sources = {}

    def _is_new(self, role: str, source: object) -> bool:
        before, self._sources[role] = self._sources.get(role), source
        return before != source

    def _draw(
        self,
        parameters: Parameters,
        role: str,
        name: str,
        colour: Sequence[float],
        values: np.ndarray,
        surface_of: Callable[[np.ndarray], vtk.vtkPolyData],
        frame: Node | None,
    ) -> Node | None:
        """Draw the values, or remove the model if there are none. Returns the display node if it has changed."""
        if not len(values):
            parameters.remove(role)
            return None
        model = drawing(parameters, role, name, colour)
        put_under(model, frame)
        if not self._is_new(role, (model, values.tobytes())):
            return None
        model.SetAndObservePolyData(surface_of(values))
        return model.GetDisplayNode()


def drawing(parameters: Parameters, role: str, name: str, colour: Sequence[float]) -> Node:
    """The temporary model in this role, made if there is none."""
    if (model := parameters.reference(role)) is None:
        model = add_drawing(name)
        model.GetDisplayNode().SetColor(*colour)
        model.GetDisplayNode().SetAmbient(0.4)
        parameters.set_reference(role, model)
    return model


def show_in_slices_only(display: Node) -> None:
    display.Visibility3DOff()
    display.Visibility2DOn()
    display.SetSliceIntersectionThickness(2)


def look_at_arrows(ends: np.ndarray) -> None:
    """Fill the 3D views with (N, 2, 3) arrows in the world. A view that looks along them turns to their side."""
    shift = (ends[:, 1] - ends[:, 0]).mean(axis=0)
    for node in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        camera = node.GetCamera()
        if abs(shift @ camera.GetDirectionOfProjection()) > 0.7 * np.linalg.norm(shift):
            camera.OrthogonalizeViewUp()
            camera.Azimuth(90)
    points = ends.reshape(-1, 3)
    views.centre_cameras(np.vstack([points - _TIP_MM, points + _TIP_MM]))


def _arrows(ends: np.ndarray) -> vtk.vtkPolyData:
    """From (N, 2, 3) tails and tips. Their length is true to scale, and a short one is as thick as a long one."""
    arrows = vtk.vtkAppendPolyData()
    arrows.AddInputData(vtk.vtkPolyData())
    for tail, tip in ends:
        if (length := np.linalg.norm(tip - tail)) < _SHORTEST_ARROW_MM:
            continue
        arrow, glyph = vtk.vtkArrowSource(), _glyphs(tail[None], (tip - tail)[None])
        arrow.SetShaftRadius(_SHAFT_RADIUS_MM / length)
        arrow.SetTipRadius(2.5 * _SHAFT_RADIUS_MM / length)
        arrow.SetTipLength(min(0.6, _TIP_MM / length))
        arrow.SetShaftResolution(12)
        arrow.SetTipResolution(12)
        glyph.SetSourceConnection(arrow.GetOutputPort())
        arrows.AddInputConnection(glyph.GetOutputPort())
    arrows.Update()
    return arrows.GetOutput()


def _spheres(spheres: np.ndarray) -> vtk.vtkPolyData:
    """From (N, 4) centres and radii."""
    sphere, glyphs = vtk.vtkSphereSource(), _glyphs(spheres[:, :3], spheres[:, 3:] * (1, 0, 0))
    sphere.SetRadius(1)
    sphere.SetThetaResolution(28)
    sphere.SetPhiResolution(21)
    glyphs.SetSourceConnection(sphere.GetOutputPort())
    glyphs.Update()
    return glyphs.GetOutput()


def _glyphs(points: np.ndarray, vectors: np.ndarray) -> vtk.vtkGlyph3D:
    """Puts its source at each point, turned along the vector and scaled by its length."""
    cloud, glyphs = vtk.vtkPolyData(), vtk.vtkGlyph3D()
    cloud.SetPoints(vtk.vtkPoints())
    cloud.GetPoints().SetData(numpy_to_vtk(np.ascontiguousarray(points), deep=True))
    cloud.GetPointData().SetVectors(numpy_to_vtk(vectors, deep=True))
    glyphs.SetInputData(cloud)
    glyphs.SetScaleModeToScaleByVector()
    return glyphs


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
