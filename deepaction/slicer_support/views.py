"""What the slice and 3D views show."""

from typing import Any

import numpy as np
import slicer

from deepaction.slicer_support.nodes import Node

_MARGIN = 1.35  # room around what the 3D view is centred on, for the legend and the Q-values


def three_d_views() -> list[Any]:
    """The widgets. There are none without a main window."""
    manager = slicer.app.layoutManager()
    return [manager.threeDWidget(n).threeDView() for n in range(manager.threeDViewCount)] if manager else []


def slice_views() -> dict[str, Any]:
    """The widgets, by name."""
    manager = slicer.app.layoutManager()
    return {name: manager.sliceWidget(name).sliceView() for name in manager.sliceViewNames()} if manager else {}


def slice_composites() -> list[Node]:
    return slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")


def shown_volume(layer: str = "background") -> Node | None:
    """The grey-value volume in a layer of the red slice view or, failing that, of another."""
    for composite in sorted(slice_composites(), key=lambda composite: composite.GetLayoutName() != "Red"):
        volume = composite.GetNodeReference(f"{layer}Volume")
        if volume is not None and volume.GetClassName() == "vtkMRMLScalarVolumeNode":
            return volume
    return None


def show_volume(volume: Node) -> None:
    if shown_volume() is not volume:
        slicer.util.setSliceViewerLayers(background=volume, fit=True)


def centre_slices(world_points: np.ndarray) -> None:
    slicer.modules.markups.logic().JumpSlicesToLocation(*world_points.mean(axis=0), True)


def zoom_slices(world_points: np.ndarray) -> None:
    """Make the shorter side of each slice view hold the points."""
    width = _MARGIN * np.ptp(world_points, axis=0).max()
    for node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        across, up, depth = node.GetFieldOfView()
        node.SetFieldOfView(*np.multiply((across, up), width / min(across, up)), depth)


def centre_cameras(world_points: np.ndarray) -> None:
    """Fill the 3D views with the points, from the direction that each has."""
    centre = (world_points.min(axis=0) + world_points.max(axis=0)) / 2
    radius = _MARGIN * np.linalg.norm(world_points - centre, axis=1).max()
    for node in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        direction = np.array(node.GetCamera().GetDirectionOfProjection())
        node.SetPosition(*centre - direction * radius / np.sin(np.radians(node.GetViewAngle() / 2)))
        node.SetFocalPoint(*centre)
        node.SetParallelScale(radius)
    for view in slicer.util.getNodesByClass("vtkMRMLViewNode"):
        view.InvokeEvent(view.ResetFocalPointRequestedEvent)  # brings the box and its labels along
    for node in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        node.ResetClippingRange()
