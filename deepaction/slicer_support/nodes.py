"""Adding, filing, following and removing MRML nodes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

Node: TypeAlias = Any  # a vtkMRMLNode; Slicer ships no type information


def add_node(class_name: str, name: str, *, temporary: bool = False) -> Node:
    """A new node, with a display node if it can have one. A temporary one is neither listed nor saved."""
    if temporary:  # it must be hidden before the scene announces it
        node = getattr(slicer, class_name)()
        node.SetName(name)
        node.HideFromEditorsOn()
        slicer.mrmlScene.AddNode(node)
    else:
        node = slicer.mrmlScene.AddNewNodeByClass(class_name, name)
    if node.IsA("vtkMRMLDisplayableNode"):
        node.CreateDefaultDisplayNodes()
    if temporary:
        for part in (node, *_parts(node)):
            part.SaveWithSceneOff()
    return node


def add_drawing(name: str) -> Node:
    """A temporary model that is only to be looked at: a clicked or dragged point does not stick to it."""
    model = add_node("vtkMRMLModelNode", name, temporary=True)
    model.SetSelectable(False)
    return model


def add_colour_ramp(name: str, stops: Sequence[Sequence[int]], size: int = 64) -> Node:
    """A colour table that runs evenly through RGBA stops."""
    colours = slicer.vtkMRMLColorTableNode()
    colours.SetName(name)
    colours.SetTypeToUser()
    colours.SetNumberOfColors(size)
    channels = np.transpose(stops) / 255
    for n, along in enumerate(np.linspace(0, len(stops) - 1, size)):
        colours.SetColor(n, str(n), *(np.interp(along, range(len(stops)), channel) for channel in channels))
    return slicer.mrmlScene.AddNode(colours)


def remove_node(node: Node | None) -> None:
    """Remove a node with its display and storage nodes."""
    if node is not None:
        for part in (node, *_parts(node)):
            if part is not None and slicer.mrmlScene.IsNodePresent(part):
                slicer.mrmlScene.RemoveNode(part)


def _parts(node: Node) -> list[Node]:
    roles = "display", "storage"
    return [node.GetNthNodeReference(role, n) for role in roles for n in range(node.GetNumberOfNodeReferences(role))]


def share_transform(node: Node | None, leader: Node) -> None:
    """Put `node` under the same parent transform as `leader`, so that their own coordinates mean the same."""
    put_under(node, leader.GetParentTransformNode())


def put_under(node: Node | None, transform: Node | None) -> None:
    if node is not None and node.GetParentTransformNode() is not transform:
        node.SetAndObserveTransformNodeID(transform.GetID() if transform else None)


def file_beside(node: Node, leader: Node) -> None:
    """File `node` under the study or folder that holds `leader`."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if leaders_item := hierarchy.GetItemByDataNode(leader):
        parent = hierarchy.GetItemParent(leaders_item)
        if item := hierarchy.GetItemByDataNode(node):
            hierarchy.SetItemParent(item, parent)
        else:
            hierarchy.CreateItem(parent, node)


def points_between(points: np.ndarray, source: Node, target: Node | None = None) -> np.ndarray:
    """(N, 3) points from the coordinates of `source` to those of `target` or the world, through any transforms."""
    parents = source.GetParentTransformNode(), target.GetParentTransformNode() if target else None
    return transformed(points, transform_between(*parents))


def transform_between(source: Node | None, target: Node | None) -> vtk.vtkGeneralTransform:
    """From the coordinates below one transform node to those below another. None is the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def transformed(points: np.ndarray, transform: vtk.vtkAbstractTransform) -> np.ndarray:
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_to_vtk(np.ascontiguousarray(points, float), deep=True))
    after.SetDataTypeToDouble()
    transform.TransformPoints(before, after)
    return vtk_to_numpy(after.GetData())


class Watcher:
    """Calls back on a changing set of VTK events."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._tags: dict[tuple[Node, int], int] = {}

    def watch(self, events: Iterable[tuple[Node | None, int]] = ()) -> None:
        """From now on watch these (object, event) pairs and no others."""
        wanted = {(source, event) for source, event in events if source is not None}
        for source, event in self._tags.keys() - wanted:
            source.RemoveObserver(self._tags.pop((source, event)))
        for source, event in wanted - self._tags.keys():
            self._tags[source, event] = source.AddObserver(event, lambda *_: self._callback())
