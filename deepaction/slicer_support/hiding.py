"""Hides point lists and segments in the views while a module draws in their place.

Slicer saves display nodes as they are and announces no save, so these classes leave the scene alone and act on the
views' actors.
"""

from collections.abc import Sequence
from typing import Any

import slicer
import vtk

from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Node, observe_only


class _HiddenActors(slicer.util.VTKObservationMixin):
    """Turns actors off before every render, because Slicer turns them on whenever their node changes."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: list[vtk.vtkRenderWindow] = []

    def _is_hidden(self, actor: vtk.vtkProp) -> bool:
        raise NotImplementedError

    def _observe_renders(self, in_views: Sequence[Any]) -> None:
        self._windows = [view.renderWindow() for view in in_views]
        observe_only(self, [(window, vtk.vtkCommand.StartEvent) for window in self._windows], self._turn_off)

    def _turn_off(self, *_: object) -> None:
        for renderer in (renderer for window in self._windows for renderer in window.GetRenderers()):
            for actor in renderer.GetViewProps():
                if actor.GetVisibility() and self._is_hidden(actor):
                    actor.VisibilityOff()


class HiddenPointLists(_HiddenActors):
    """A hidden point cannot be dragged either."""

    def __init__(self) -> None:
        super().__init__()
        self._nodes: set[Node] = set()

    def set(self, *nodes: Node | None) -> None:
        """Hide these, and show again those that were hidden before."""
        before, self._nodes = self._nodes, {node for node in nodes if node is not None}
        self._observe_renders([*views.three_d_views(), *views.slice_views().values()] if self._nodes else [])
        for node in before ^ self._nodes:
            _redraw(node)

    def _is_hidden(self, actor: Any) -> bool:
        return bool(actor.IsA("vtkSlicerMarkupsWidgetRepresentation")) and actor.GetMarkupsNode() in self._nodes


class HiddenSegments(_HiddenActors):
    def __init__(self) -> None:
        super().__init__()
        self._node: Node | None = None
        self._in_3d: Sequence[str] = ()
        self._in_slices: dict[tuple[str, str, str], int] = {}  # (view, display node's ID, segment's ID) -> Slicer's tag

    def set(self, node: Node | None = None, in_3d: Sequence[str] = (), in_slices: Sequence[str] = ()) -> None:
        """Hide these segments of a segmentation, and show again those that were hidden before."""
        before, node = (self._node, self._in_3d), node if in_3d or in_slices else None
        self._node, self._in_3d = node, tuple(in_3d) if node else ()
        self._observe_renders(views.three_d_views() if self._in_3d else [])
        if self._hide_in_slices(node and node.GetDisplayNode(), in_slices) or before != (node, self._in_3d):
            for each in {before[0], node}:
                _redraw(each)

    def _is_hidden(self, actor: Any) -> bool:
        """A segment's actor does not name its segment, but it shares the points of the segment's surface."""
        if self._node is None or not actor.IsA("vtkActor") or (points := _source_points(actor.GetMapper())) is None:
            return False
        display = self._node.GetDisplayNode()
        segments = filter(None, map(self._node.GetSegmentation().GetSegment, self._in_3d if display else ()))
        surfaces = (segment.GetRepresentation(display.GetDisplayRepresentationName3D()) for segment in segments)
        return any(surface and surface.GetPoints() is points for surface in surfaces)

    def _hide_in_slices(self, display: Node | None, segment_ids: Sequence[str]) -> bool:
        """Slice views skip a segment that has a custom renderer. Returns whether anything changed."""
        managers = {
            name: view.displayableManagerByClassName("vtkMRMLSegmentationsDisplayableManager2D")
            for name, view in views.slice_views().items()
        }
        wanted = {(name, display.GetID(), each) for name in managers for each in segment_ids} if display else set()
        changed = wanted ^ self._in_slices.keys()
        for key in changed:
            if key in wanted:
                self._in_slices[key] = managers[key[0]].AddCustomSegmentRenderer(*key[1:])
            elif (tag := self._in_slices.pop(key)) and key[0] in managers:
                managers[key[0]].RemoveCustomSegmentRenderer(tag)
        return bool(changed)


class HiddenSegmentations(slicer.util.VTKObservationMixin):
    """Hides whole segmentations, each until the user clicks its eye or it leaves the scene."""

    def __init__(self) -> None:
        super().__init__()
        self._hidden: dict[Node, HiddenSegments] = {}

    def add(self, node: Node | None) -> None:
        if node is not None and node.GetDisplayNode():
            segment_ids = node.GetSegmentation().GetSegmentIDs()
            self._hidden.setdefault(node, HiddenSegments()).set(node, segment_ids, segment_ids)
            self._update()

    def release(self) -> None:
        for segments in self._hidden.values():
            segments.set()
        self._hidden = {}
        self._update()

    def _update(self, *_: object) -> None:
        scene, before = slicer.mrmlScene, self._hidden
        present = [] if scene.IsClosing() else filter(scene.IsNodePresent, before)
        self._hidden = {node: before[node] for node in present if node.GetDisplayVisibility()}
        for node in before.keys() - self._hidden.keys():
            before[node].set()
        events = [(scene, scene.StartCloseEvent), (scene, scene.NodeRemovedEvent)] if self._hidden else []
        events += [(node.GetDisplayNode(), vtk.vtkCommand.ModifiedEvent) for node in self._hidden]
        observe_only(self, events, self._update)


def _source_points(algorithm: vtk.vtkAlgorithm | None) -> vtk.vtkPoints | None:
    """The points at the start of a pipeline."""
    data = None
    while algorithm and algorithm.GetNumberOfInputPorts() and algorithm.GetNumberOfInputConnections(0):
        algorithm, data = algorithm.GetInputAlgorithm(0, 0), algorithm.GetInputDataObject(0, 0)
    return data.GetPoints() if isinstance(data, vtk.vtkPolyData) else None


def _redraw(node: Node | None) -> None:
    if node is not None and node.GetScene() and (display := node.GetDisplayNode()):
        display.Modified()
