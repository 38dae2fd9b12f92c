"""Keeps an episode's pins equal to the points that the user has placed."""

from collections.abc import Mapping

import numpy as np

from deepaction.agent.episode import CORRECTION, Episode, Step
from deepaction.errors import InputError
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.nodes import Node, add_node, file_beside, share_transform

_SAME_MM = 1e-3  # files round positions


def new_points(name: str, volume: Node, positions: np.ndarray) -> Node:
    node = add_node("vtkMRMLMarkupsFiducialNode", name)
    share_transform(node, volume)
    file_beside(node, volume)
    node.SetControlPointLabelFormat("%d")
    display = node.GetDisplayNode()
    display.SetSelectedColor(0.2, 1.0, 0.4)
    display.SetGlyphScale(2)
    display.PointLabelsVisibilityOff()
    for position in positions:
        node.AddControlPoint(*position)
    return node


def differences(steps: list[Step], points: Mapping[int, np.ndarray]) -> tuple[list[int], list[int]]:
    """The numbers of the corrections that have lost their point, and of the points that have no correction."""
    lost, new = [], dict(points)
    for number, pin in enumerate(step.state.pins[-1] for step in steps if step.action == CORRECTION):
        match = next((index for index, point in new.items() if np.linalg.norm(point - pin.position) < _SAME_MM), None)
        if match is None:
            lost.append(number)
        else:
            del new[match]
    return lost, list(new)


def follow_points(episode: Episode, points: Mapping[int, np.ndarray], progress: Progress) -> dict[int, InputError]:
    """Undo and make corrections as needed. Returns why each point that could not be used was refused."""
    lost, new = differences(episode.steps, points)
    refused = {}
    for number in reversed(lost):
        progress.report("Undoing a correction…")
        episode.unpin(number)
    for index in new:
        progress.report("Correcting…")
        try:
            if episode.agent.scan.mm_outside(points[index]) > 0:
                raise InputError("The point lies outside the scan. Click on the organ's boundary.")
            episode.pin(points[index])
        except InputError as error:
            refused[index] = error
    return refused
