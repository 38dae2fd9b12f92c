"""A segment that DeepAction has written, and what it remembers in its tags."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import labelmaps

TAG = "DeepAction"


@dataclass(frozen=True)
class Measurements:
    name: str
    volume_ml: float
    mean_intensity: float
    flags: tuple[str, ...]
    edited: bool  # by hand, since DeepAction wrote it


@dataclass(frozen=True)
class OrganSegment:
    node: Node
    segment_id: str

    @classmethod
    def find(cls, node: Node | None, scan: Scan, organ: str) -> "OrganSegment | None":
        """The segment of `node` that holds this organ of this very image."""
        if node is None:
            return None
        wanted = scan.fingerprint, organ
        segments = (cls(node, segment_id) for segment_id in node.GetSegmentation().GetSegmentIDs())
        return next(
            (found for found in segments if (found.notes.get("scan"), found.notes.get("organ")) == wanted), None
        )

    @property
    def segment(self) -> Any:
        return self.node.GetSegmentation().GetSegment(self.segment_id)

    @property
    def notes(self) -> dict[str, Any]:
        text = vtk.reference("")
        return json.loads(str(text)) if self.segment.GetTag(TAG, text) else {}

    def note(self, **notes: Any) -> None:
        # In a .seg.nrrd file a bar ends a tag.
        self.segment.SetTag(TAG, json.dumps(self.notes | notes).replace("|", r"\u007c"))

    @property
    def corrections(self) -> np.ndarray:
        """(N, 3) points in the scan's coordinates. Kept here, they outlast the episode."""
        return np.reshape(self.notes.get("corrections", []), (-1, 3))

    @property
    def labelmap(self) -> Any:
        return self.segment.GetRepresentation(labelmaps.LABELMAP)

    @property
    def mask(self) -> Volume | None:
        return labelmaps.read_mask(self.labelmap, self.segment.GetLabelValue())

    def differs_from_written(self, mask: Volume | None) -> bool:
        return mask is not None and labelmaps.checksum(mask) != self.notes.get("checksum")

    def hand_over(self) -> None:
        """From now on it is the user's, and is never written again."""
        self.segment.RemoveTag(TAG)

    def measure(self, scan: Scan) -> Measurements:
        """Of the voxels as they are now."""
        mask, name, flags = self.mask, self.segment.GetName(), tuple(self.notes.get("flags", ()))
        if mask is None:
            return Measurements(name, 0, np.nan, flags, True)
        volume, mean = labelmaps.volume_ml(mask, self.node), labelmaps.mean_intensity(mask, self.node, scan)
        return Measurements(name, volume, mean, flags, self.differs_from_written(mask))

    def show(self, in_3d: bool, in_slices: bool) -> None:
        display = self.node.GetDisplayNode()
        if self.segment is not None and display is not None:
            display.SetSegmentVisibility3D(self.segment_id, in_3d)
            display.SetSegmentVisibility2DFill(self.segment_id, in_slices)
            display.SetSegmentVisibility2DOutline(self.segment_id, in_slices)


def segmentation_holding(scan: Scan, organ: str) -> Node | None:
    """The newest segmentation made on this volume that has the organ."""
    role = slicer.vtkMRMLSegmentationNode.GetReferenceImageGeometryReferenceRole()
    for node in reversed(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")):
        if node.GetNodeReference(role) is scan.node and OrganSegment.find(node, scan, organ):
            return node
    return None
