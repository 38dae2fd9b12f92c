"""Transforms in the scene. A node's frame leaves out any correction, so that one correction never builds on another."""

from itertools import product

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from deepaction.errors import InputError
from deepaction.geometry.transform import affine
from deepaction.slicer_support.nodes import Node, transform_between, transformed

_MARK = "DeepAction.Correction"
_SAME_MM = 0.03  # files round positions, and inverting a warp is not exact


def mark_as_correction(transform: Node) -> None:
    transform.SetAttribute(_MARK, "1")


def is_correction(transform: Node | None) -> bool:
    return transform is not None and transform.GetAttribute(_MARK) is not None


def frame_of(node: Node) -> Node | None:
    """The parent transform that a node has of its own. None is the world."""
    frame = node.GetParentTransformNode()
    while is_correction(frame):
        frame = frame.GetParentTransformNode()
    above = frame
    while above is not None:
        if is_correction(above):
            raise InputError(
                f"{node.GetName()} lies under {frame.GetName()}, which lies under the correction "
                f"{above.GetName()}. Take it out from there first, in the Data module's transform hierarchy."
            )
        above = above.GetParentTransformNode()
    return frame


def into_frame(node: Node, frame: Node | None) -> vtk.vtkGeneralTransform:
    """From a node's own coordinates to those below the transform node `frame`."""
    return transform_between(frame_of(node), frame)


def points_to_world(points: np.ndarray, frame: Node | None) -> np.ndarray:
    return transformed(points, transform_between(frame, None))


def sample_points(transform: vtk.vtkAbstractTransform, corners: np.ndarray) -> np.ndarray:
    """Where a transform takes 27 points in the box of these corners: enough to notice that it has changed."""
    axes = np.linspace(corners.min(axis=0), corners.max(axis=0), 3).T
    return transformed(np.array(list(product(*axes))), transform)


def same_places(a: np.ndarray | list, b: np.ndarray | list) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=0, atol=_SAME_MM)


def vector_grid(vectors: np.ndarray, grid_to_ras: np.ndarray) -> tuple[vtk.vtkImageData, vtk.vtkMatrix4x4]:
    """(K, J, I, 3) RAS vectors as grid and B-spline transforms take them: an image, and the direction of its axes."""
    spacing = np.linalg.norm(grid_to_ras[:3, :3], axis=0)
    grid = vtk.vtkImageData()
    grid.SetDimensions(*vectors.shape[2::-1])
    grid.SetOrigin(*grid_to_ras[:3, 3])
    grid.SetSpacing(*spacing)
    grid.GetPointData().SetScalars(numpy_to_vtk(np.ascontiguousarray(vectors).reshape(-1, 3), deep=True))
    return grid, slicer.util.vtkMatrixFromArray(affine(grid_to_ras[:3, :3] / spacing))
