"""Points that the user clicks."""

import numpy as np
import slicer

from deepaction.slicer_support.nodes import Node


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
