"""Point lists in the scene: reading them, filling them, and pairing them with a reference."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import slicer

from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks, read_landmarks
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node, add_node, transformed
from DeepActionRegLib.frames import into_frame

Colour = tuple[int, int, int]
FOUND, EXTRAPOLATED, GIVEN, REFERENCE = (70, 235, 255), (255, 110, 220), (255, 255, 255), (110, 255, 110)
SOURCE_FILE = "DeepAction.File"


def landmarks_in(node: Node | None, frame: Node | None) -> Landmarks:
    """The placed points, in the coordinates below the transform node `frame`."""
    placed = placed_points(node)
    if node is None or not placed:
        return Landmarks(np.empty((0, 3)), [])
    points = transformed(np.array(list(placed.values())), into_frame(node, frame))
    return Landmarks(points, [node.GetNthControlPointLabel(index) for index in placed])


def new_point_list(name: str, colour: Colour, *, temporary: bool = False) -> Node:
    node = add_node("vtkMRMLMarkupsFiducialNode", name, temporary=temporary)
    display = node.GetDisplayNode()
    display.SetSelectedColor(*np.divide(colour, 255))
    display.SetColor(*np.divide(EXTRAPOLATED, 255))
    display.SetGlyphScale(1.8)
    display.SetTextScale(2.6)
    return node


def fill(node: Node, landmarks: Landmarks, marked: Sequence[bool] = (), notes: Sequence[str] = ()) -> None:
    """Marked points become unselected, which gives them the second colour."""
    with slicer.util.NodeModify(node):
        if node.GetNumberOfControlPoints() != len(landmarks.points):
            node.SetFixedNumberOfControlPoints(False)
            node.RemoveAllControlPoints()
            for point in landmarks.points:
                node.AddControlPoint(*point)
        for index, (point, label) in enumerate(zip(landmarks.points, landmarks.labels, strict=True)):
            node.SetNthControlPointPosition(index, *point)
            node.SetNthControlPointLabel(index, label)
        for index, mark in enumerate(marked):
            node.SetNthControlPointSelected(index, not mark)
        for index, note in enumerate(notes):
            node.SetNthControlPointDescription(index, note)


def load_point_list(path: str, coordinates: str | None, colour: Colour, *, on_ultrasound: bool) -> Node:
    """In world coordinates, as Slicer loads any file. Of a .tag file's two volumes the second is the ultrasound."""
    landmarks = read_landmarks(path, coordinates, second_volume=on_ultrasound)
    node = new_point_list(slicer.mrmlScene.GenerateUniqueName(Path(path).stem.removesuffix(".mrk")), colour)
    node.SetAttribute(SOURCE_FILE, str(path))
    fill(node, landmarks)
    return node


def partners(labels: Sequence[str], reference: Landmarks) -> np.ndarray:
    """(N, 3): each landmark's reference point, or NaN. They pair by label where that is possible, else by order."""
    distinct = all(len(set(names)) == len(names) for names in (labels, reference.labels))
    shared = set(labels) & set(reference.labels)
    if distinct and shared:
        by_label = dict(zip(reference.labels, reference.points, strict=True))
        return np.array([by_label.get(label, [np.nan] * 3) for label in labels])
    if len(labels) != len(reference.labels):
        raise InputError(
            f"The reference has {len(reference.labels)} points for {len(labels)} landmarks. "
            "Give partners the same label, or give as many points in the same order."
        )
    return reference.points
