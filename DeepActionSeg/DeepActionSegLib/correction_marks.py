"""A segment's corrections in the views: its clicks as points that can be dragged, its strokes, and what changed."""

from collections.abc import Sequence

import numpy as np
import qt
import slicer
import vtk

from deepaction.episode import CORRECTION, EXCLUDE, INCLUDE
from deepaction.geometry.mask_surface import surface_of_mask
from deepaction.geometry.volume import Volume
from deepaction.slicer_support import markups, surfaces
from deepaction.slicer_support.nodes import Events, Node, add_drawing, add_node, oriented_image, share_transform
from deepaction.slicer_support.parameters import Parameters
from DeepActionSegLib.correction import Correction

# Green and red differ in brightness too, for readers who cannot tell their hues apart.
COLOURS = {INCLUDE: (0.35, 1.0, 0.45), EXCLUDE: (1.0, 0.15, 0.15), CORRECTION: (1.0, 1.0, 1.0)}
_HIGHLIGHT, _HIGHLIGHT_COLOUR, _HIGHLIGHT_MS = "Highlight", (1.0, 0.9, 0.1), 1200


class CorrectionMarks:
    """Its nodes are drawn from the segment's record, and are not saved."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self._drags = parameters, markups.DragObserver()
        self.shown: Sequence[Correction] = ()

    def events(self) -> Events:
        for kind in COLOURS:
            yield from markups.point_events(self._clicks(kind))

    def show(self, corrections: Sequence[Correction], volume: Node) -> None:
        if self._drags.dragging:
            return
        for kind in COLOURS:
            clicks = {n: each for n, each in enumerate(corrections) if each.kind == kind and each.is_click}
            self._show_clicks(kind, clicks)
            now, before = (
                [each for each in those if each.kind == kind and not each.is_click]
                for those in (corrections, self.shown)
            )
            if now != before or not self._strokes(kind):
                self._show_strokes(kind, now)
            for node in self._clicks(kind), self._strokes(kind):
                share_transform(node, volume)
        self.shown = corrections
        self._drags.observe(*map(self._clicks, COLOURS))

    def hide(self) -> None:
        self.shown = ()
        self._drags.observe()
        for kind in COLOURS:
            self._parameters.scoped(kind).remove("Clicks")
            self._parameters.scoped(kind).remove("Strokes")

    def moved_by_user(self) -> dict[int, np.ndarray | None]:
        """The new position of each click that was dragged, by its number in `shown`. None if deleted."""
        moved: dict[int, np.ndarray | None] = {}
        for number, each in enumerate(() if self._drags.dragging else self.shown):
            if each.is_click and (node := self._clicks(each.kind)):
                index = node.GetControlPointIndexByLabel(str(number))
                position = np.array(node.GetNthControlPointPosition(index)) if index >= 0 else None
                if position is None or not np.allclose(position, each.points[0], rtol=0, atol=1e-3):
                    moved[number] = position
        return moved

    def _clicks(self, kind: str) -> Node | None:
        return self._parameters.scoped(kind).reference("Clicks")

    def _strokes(self, kind: str) -> Node | None:
        return self._parameters.scoped(kind).reference("Strokes")

    def _show_clicks(self, kind: str, clicks: dict[int, Correction]) -> None:
        if (node := self._clicks(kind)) is None:
            if not clicks:
                return
            node = add_node("vtkMRMLMarkupsFiducialNode", f"DeepAction {kind} clicks", temporary=True)
            display = node.GetDisplayNode()
            display.SetSelectedColor(*COLOURS[kind])
            display.SetGlyphScale(2)
            display.PointLabelsVisibilityOff()
            self._parameters.scoped(kind).set_reference("Clicks", node)
        wanted = {str(number): each.points[0].tolist() for number, each in clicks.items()}
        if wanted != {node.GetNthControlPointLabel(n): at.tolist() for n, at in markups.placed_points(node).items()}:
            with slicer.util.NodeModify(node):
                node.RemoveAllControlPoints()
                for number, position in wanted.items():
                    node.AddControlPoint(*position, number)

    def _show_strokes(self, kind: str, strokes: Sequence[Correction]) -> None:
        self._parameters.scoped(kind).remove("Strokes")
        if strokes:
            together = vtk.vtkAppendPolyData()
            for voxels in filter(None, (each.stroke for each in strokes)):
                together.AddInputData(_faces_of(voxels))
            together.Update()
            model = _add_outline(f"DeepAction {kind} strokes", together.GetOutput(), COLOURS[kind])
            self._parameters.scoped(kind).set_reference("Strokes", model)


class Highlight:
    """Outlines the voxels that a correction changed, for a moment."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self._timer = parameters, qt.QTimer()
        self._segmentation: Node | None = None
        self._timer.setInterval(_HIGHLIGHT_MS)
        self._timer.connect("timeout()", self.hide)

    def show(self, voxels: Volume, segmentation: Node) -> None:
        self.hide()
        if voxels.array.any():
            model = _add_outline("DeepAction change", surfaces.surface_of(surface_of_mask(voxels)), _HIGHLIGHT_COLOUR)
            model.GetDisplayNode().SetSliceIntersectionThickness(3)
            share_transform(model, segmentation)
            self._parameters.set_reference(_HIGHLIGHT, model)
            self._segmentation = segmentation
            self._timer.start()

    def hide_unless_on(self, segmentation: Node | None) -> None:
        if segmentation is not self._segmentation:
            self.hide()

    def hide(self) -> None:
        self._timer.stop()
        self._segmentation = None
        if self._parameters.reference(_HIGHLIGHT):
            self._parameters.remove(_HIGHLIGHT)


def _add_outline(name: str, surface: vtk.vtkPolyData, colour: Sequence[float]) -> Node:
    model = add_drawing(name)
    model.SetAndObservePolyData(surface)
    surfaces.outline(model.GetDisplayNode())
    model.GetDisplayNode().SetColor(*colour)
    return model


def _faces_of(voxels: Volume) -> vtk.vtkPolyData:
    """The voxels as boxes, since smoothing would leave nothing of a stroke that is one voxel wide."""
    boxes, place, to_ras = vtk.vtkSurfaceNets3D(), vtk.vtkTransformPolyDataFilter(), vtk.vtkTransform()
    boxes.SetInputData(oriented_image(np.pad(voxels.array, 1), np.eye(4), (-1, -1, -1)))
    boxes.SetValue(0, 1)
    boxes.SmoothingOff()
    to_ras.SetMatrix(voxels.ijk_to_ras.ravel())
    place.SetInputConnection(boxes.GetOutputPort())
    place.SetTransform(to_ras)
    place.Update()
    return place.GetOutput()
