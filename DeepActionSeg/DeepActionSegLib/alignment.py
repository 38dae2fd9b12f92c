"""Keeps a segmentation under its volume's transform, and tells when the two may no longer match."""

import numpy as np
import slicer

from deepaction.slicer_support.nodes import Node, points_between, share_transform
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib.organ_segment import OrganSegment, is_made_on

_VOLUME, _SHARED = "DeepActionVolume", "DeepActionSharedTransform"
_SAME_MM = 0.1


def link(segmentation: Node, volume: Node) -> None:
    """From now on `follow_volumes` puts the segmentation under the volume's transform."""
    segmentation.SetNodeReferenceID(_VOLUME, volume.GetID())
    _follow(segmentation, volume)


def linked() -> list[tuple[Node, Node]]:
    """Each segmentation that DeepAction made, with its volume."""
    nodes = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    return [(node, volume) for node in nodes if (volume := node.GetNodeReference(_VOLUME))]


def follow_volumes() -> None:
    """Put each linked segmentation under its volume's present transform."""
    for node, volume in linked():
        own, wanted = node.GetParentTransformNode(), volume.GetParentTransformNode()
        shared = node.GetNodeReference(_SHARED)
        # It stays where the user has put it, and also when the volume was hardened, since that has not moved.
        if wanted is not shared and (own is wanted or (own is shared and _holds_result_of(node, volume))):
            _follow(node, volume)


def is_outdated(segmentation: Node, volume: Node) -> bool:
    """Whether it holds results for this volume, all from before its voxels or geometry changed."""
    had_results = is_made_on(segmentation, volume) and bool(OrganSegment.all_in(segmentation))
    return had_results and not _holds_result_of(segmentation, volume)


def places(segmentation: Node, scan: ScanNode) -> list[list[float]]:
    """Where some points of the scan lie in the segmentation's coordinates."""
    points = scan.volume.corners.mean(axis=0) + 100 * np.eye(4, 3)
    return points_between(points, scan.node, segmentation).round(3).tolist()


def stamp(segmentation: Node, scan: ScanNode) -> dict[str, object]:
    """The fields of a record that say which image it is of, and where that lay."""
    return {"scan": scan.fingerprint, "frame": scan.frame, "places": places(segmentation, scan)}


def is_misaligned(result: OrganSegment, scan: ScanNode) -> bool:
    """Whether one of the two was transformed without the other since the result was written."""
    return not are_same(result.record["places"], places(result.node, scan))


def are_same(recorded: list[list[float]], present: list[list[float]]) -> bool:
    return np.allclose(recorded, present, atol=_SAME_MM, rtol=0)


def _holds_result_of(segmentation: Node, volume: Node) -> bool:
    return any(result.is_of(volume) for result in OrganSegment.all_in(segmentation))


def _follow(segmentation: Node, volume: Node) -> None:
    segmentation.SetNodeReferenceID(_SHARED, volume.GetTransformNodeID())
    share_transform(segmentation, volume)
