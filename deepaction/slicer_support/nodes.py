"""Adding, removing, observing and transforming MRML nodes, and the images in which segments are kept."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from deepaction.geometry.transform import affine

Node: TypeAlias = Any  # a vtkMRMLNode; Slicer ships no type information
Events: TypeAlias = Iterable[tuple[Any, int]]  # pairs of a VTK object and an event

LABELMAP, SURFACE = "Binary labelmap", "Closed surface"  # Slicer's names for a segment's representations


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
    """A temporary model for display only: clicked or dragged points do not snap to it."""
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
    """Set a node's parent transform. None is the world."""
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


def points_between(points: np.ndarray, source: Node | None, target: Node | None = None) -> np.ndarray:
    """(N, 3) points from the coordinates of `source` to those of `target`, through transforms. None is the world."""
    parents = (node.GetParentTransformNode() if node else None for node in (source, target))
    return transformed(points, transform_between(*parents))


def transform_between(source: Node | None, target: Node | None) -> vtk.vtkGeneralTransform:
    """From the coordinates below one transform node to those below another. None is the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def transformed(points: np.ndarray, transform: vtk.vtkAbstractTransform) -> np.ndarray:
    """(N, 3) points under a VTK transform."""
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_to_vtk(np.ascontiguousarray(points, float), deep=True))
    after.SetDataTypeToDouble()
    transform.TransformPoints(before, after)
    return vtk_to_numpy(after.GetData())


def observe_only(observer: slicer.util.VTKObservationMixin, events: Events, method: Callable[..., None]) -> None:
    """Replace all of an observer's observations. Pairs whose object is None are skipped."""
    observer.removeObservers()  # not by method, which would keep deleted nodes in memory
    for source, event in dict.fromkeys(events):
        if source is not None:
            observer.addObserver(source, event, method)


def oriented_image(voxels: np.ndarray, grid: np.ndarray, start: ArrayLike = (0, 0, 0)) -> vtk.vtkImageData:
    """Voxels from the index `start` on, in the grid with this IJK-to-RAS matrix. It takes over their memory."""
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(grid))
    image.SetExtent(np.column_stack([start, np.add(start, voxels.shape[::-1]) - 1]).ravel().tolist())
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel()))
    return image


def contents_of(image: vtk.vtkImageData) -> tuple[np.ndarray, np.ndarray]:
    """A [k, j, i] view on the voxels, and its IJK-to-RAS matrix."""
    grid = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(grid)
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    return voxels, slicer.util.arrayFromVTKMatrix(grid) @ affine(offset=image.GetExtent()[::2])
