"""Keeps an episode's pins equal to the points that the user has placed."""

from collections.abc import Mapping, Sequence

import numpy as np
import vtk

from deepaction.episode import CORRECTION, Episode, Step
from deepaction.errors import InputError
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node, add_node, file_beside, share_transform
from DeepActionSegLib.origin import Move, replay

_SAME_MM = 1e-3  # files round positions


def new_points(name: str, volume: Node) -> Node:
    node = add_node("vtkMRMLMarkupsFiducialNode", name)
    share_transform(node, volume)
    file_beside(node, volume)
    node.SetControlPointLabelFormat("%d")
    display = node.GetDisplayNode()
    display.SetSelectedColor(0.2, 1.0, 0.4)
    display.SetGlyphScale(2)
    display.PointLabelsVisibilityOff()
    return node


def positions_in(steps: list[Step]) -> np.ndarray:
    return np.reshape([step.state.pins[-1].position for step in steps if step.action == CORRECTION], (-1, 3))


def differences(positions: np.ndarray, points: Mapping[int, np.ndarray]) -> tuple[list[int], list[int]]:
    """The numbers of the corrections that have lost their point, and of the points that have no correction."""
    lost, new = [], dict(points)
    for number, position in enumerate(positions):
        match = next((index for index, point in new.items() if np.linalg.norm(point - position) < _SAME_MM), None)
        if match is None:
            lost.append(number)
        else:
            del new[match]
    return lost, list(new)


def set_points(node: Node, positions: np.ndarray) -> None:
    """Make these the placed points. The one that follows the mouse stays."""
    lost, new = differences(positions, placed_points(node))
    for index in reversed(new):
        node.RemoveNthControlPoint(index)
    for number in lost:
        node.InsertControlPoint(number, vtk.vtkVector3d(*positions[number]))


def remove_points(node: Node | None, positions: Sequence[np.ndarray]) -> None:
    for index, point in reversed(placed_points(node).items()):
        if node and any(np.array_equal(point, position) for position in positions):
            node.RemoveNthControlPoint(index)


def follow_points(episode: Episode, points: Mapping[int, np.ndarray], progress: Progress) -> dict[int, InputError]:
    """Undo and make corrections as needed. Returns why each point that could not be used was refused."""
    steps = episode.steps
    lost, new = differences(positions_in(steps), points)
    if lost:
        corrected = [n for n, step in enumerate(steps) if step.action == CORRECTION]
        undone = [corrected[number] for number in lost]
        episode.steps = steps[: undone[0]]
        replay(episode, [Move.of(steps[n]) for n in range(undone[0], len(steps)) if n not in undone], progress)
    refused = {}
    for index in new:
        progress.report("Correcting…")
        try:
            episode.pin(points[index])
        except InputError as error:
            refused[index] = error
    return refused
