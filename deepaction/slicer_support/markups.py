"""Points that the user clicks."""

import numpy as np
import slicer

from deepaction.slicer_support.nodes import Events, Node


def placed_points(node: Node | None) -> dict[int, np.ndarray]:
    """By index, in the node's own coordinates. Leaves out the point that follows the mouse before a click."""
    if node is None:
        return {}
    indices = range(node.GetNumberOfControlPoints())
    placed = [n for n in indices if node.GetNthControlPointPositionStatus(n) == node.PositionDefined]
    return {n: np.array(node.GetNthControlPointPosition(n)) for n in placed}


def placed_positions(node: Node | None) -> np.ndarray:
    """(N, 3): the values of `placed_points`."""
    return np.reshape([*placed_points(node).values()], (-1, 3))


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


class DragObserver(slicer.util.VTKObservationMixin):
    """Knows whether the user is in the middle of dragging a point."""

    def __init__(self) -> None:
        super().__init__()
        self.dragging = False

    def observe(self, *nodes: Node | None) -> None:
        """Observe these point lists, and no others."""
        self.removeObservers()
        self.dragging = self.dragging and any(nodes)
        for node in filter(None, nodes):
            self.addObserver(node, node.PointStartInteractionEvent, self._on_start)
            self.addObserver(node, node.PointEndInteractionEvent, self._on_end)

    def _on_start(self, *_: object) -> None:
        self.dragging = True

    def _on_end(self, *_: object) -> None:
        self.dragging = False


def point_events(node: Node | None) -> Events:
    """The events for an added, moved or removed point."""
    kind = slicer.vtkMRMLMarkupsNode
    for event in kind.PointPositionDefinedEvent, kind.PointPositionUndefinedEvent, kind.PointRemovedEvent:
        yield node, event
    yield node, kind.PointEndInteractionEvent
    if not is_placing(node):  # or every move of the mouse would count
        yield node, kind.PointModifiedEvent
