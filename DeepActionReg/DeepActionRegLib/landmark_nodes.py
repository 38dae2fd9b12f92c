"""Point lists in the scene: reading them, filling them, and pairing them with a reference."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import slicer

from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks, read_landmarks
from deepaction.slicer_support.markups import placed_points
from deepaction.slicer_support.nodes import Node, add_node, transformed
from DeepActionRegLib.transforms import into_frame, same_places

Colour = tuple[int, int, int]
FOUND, EXTRAPOLATED, GIVEN, REFERENCE = (70, 235, 255), (255, 110, 220), (255, 255, 255), (110, 255, 110)
SOURCE_FILE = "DeepAction.File"
_TAG_COLUMNS = "DeepAction.TagColumns"  # a .tag file's points in the MRI and in the ultrasound, as JSON
_TAG_COLUMN = "DeepAction.TagColumn"  # which of the two the list holds: "0" or "1"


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
    other = read_landmarks(path, coordinates, second_volume=not on_ultrasound)
    if not np.array_equal(other.points, landmarks.points):
        columns = (other, landmarks) if on_ultrasound else (landmarks, other)
        node.SetAttribute(_TAG_COLUMNS, json.dumps([column.points.tolist() for column in columns]))
        node.SetAttribute(_TAG_COLUMN, str(int(on_ultrasound)))
    fill(node, landmarks)
    return node


def holds_other_column(node: Node | None, *, on_ultrasound: bool) -> bool:
    """Whether the list was read from a .tag file's points in the other image."""
    return node is not None and node.GetAttribute(_TAG_COLUMN) == str(int(not on_ultrasound))


def swap_columns(nodes: Sequence[Node]) -> None:
    """Give lists from two-volume .tag files their points in the other image: all of them, or none."""
    swaps = []
    for node in nodes:
        columns, held = json.loads(node.GetAttribute(_TAG_COLUMNS)), int(node.GetAttribute(_TAG_COLUMN))
        if not same_places(list(placed_points(node).values()), columns[held]):
            raise InputError(
                f"{node.GetName()} was changed after it was read from a .tag file with two volumes, so it cannot "
                "be exchanged for the other volume's points. Choose None, then the side, and load it again."
            )
        labels = [node.GetNthControlPointLabel(index) for index in placed_points(node)]
        swaps.append((node, Landmarks(np.array(columns[1 - held]), labels), 1 - held))
    for node, landmarks, column in swaps:
        node.SetAttribute(_TAG_COLUMN, str(column))
        fill(node, landmarks)


def reference_points(labels: Sequence[str], reference: Landmarks) -> np.ndarray:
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
