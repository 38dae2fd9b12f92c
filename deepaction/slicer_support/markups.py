"""Points that the user clicks."""

from collections.abc import Iterator

import numpy as np
import slicer

from deepaction.slicer_support.nodes import Node, Watcher


def placed_points(node: Node | None) -> dict[int, np.ndarray]:
    """By index, in the node's own coordinates. Leaves out the point that follows the mouse before a click."""
    if node is None:
        return {}
    indices = range(node.GetNumberOfControlPoints())
    placed = [n for n in indices if node.GetNthControlPointPositionStatus(n) == node.PositionDefined]
    return {n: np.array(node.GetNthControlPointPosition(n)) for n in placed}


def interaction_node() -> Node:
    return slicer.app.applicationLogic().GetInteractionNode()


def is_placing(node: Node | None) -> bool:
    """Whether a click in a view adds a point to this node."""
    active = slicer.app.applicationLogic().GetSelectionNode().GetActivePlaceNodeID()
    placing = interaction_node().GetCurrentInteractionMode() == slicer.vtkMRMLInteractionNode.Place
    return placing and node is not None and active == node.GetID()


def start_placing(node: Node, *, many: bool) -> None:
    slicer.modules.markups.logic().SetActiveList(node)
    slicer.modules.markups.logic().StartPlaceMode(many)


def stop_placing(node: Node | None) -> None:
    if is_placing(node):
        interaction_node().SwitchToViewTransformMode()


class DragWatcher:
    """Knows whether the user is in the middle of dragging a point."""

    def __init__(self) -> None:
        self.dragging = False
        self._begins = Watcher(lambda: setattr(self, "dragging", True))
        self._ends = Watcher(lambda: setattr(self, "dragging", False))

    def watch(self, *nodes: Node | None) -> None:
        self.dragging = self.dragging and any(node is not None for node in nodes)
        self._begins.watch((node, slicer.vtkMRMLMarkupsNode.PointStartInteractionEvent) for node in nodes)
        self._ends.watch((node, slicer.vtkMRMLMarkupsNode.PointEndInteractionEvent) for node in nodes)


def point_events(node: Node | None) -> Iterator[tuple[Node | None, int]]:
    """The events that tell of a changed point."""
    kind = slicer.vtkMRMLMarkupsNode
    for event in kind.PointPositionDefinedEvent, kind.PointPositionUndefinedEvent, kind.PointRemovedEvent:
        yield node, event
    yield node, kind.PointEndInteractionEvent
    if not is_placing(node):  # or every move of the mouse would count
        yield node, kind.PointModifiedEvent
