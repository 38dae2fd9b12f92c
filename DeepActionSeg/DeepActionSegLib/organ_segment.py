"""A segment that DeepAction has written, and what it remembers in its tags."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import labelmaps
from DeepActionSegLib.origin import Move, Origin

TAG = "DeepAction"
_MESH_TAG = "DeepActionMesh"  # apart from the notes, which are read far more often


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
    def all_in(cls, node: Node) -> list["OrganSegment"]:
        """A duplicate has the tags of its original, but another ID: it is the user's."""
        segments = (cls(node, segment_id) for segment_id in node.GetSegmentation().GetSegmentIDs())
        return [each for each in segments if each.notes.get("segment") == each.segment_id]

    @classmethod
    def find(cls, node: Node | None, scan: Scan, organ: str) -> "OrganSegment | None":
        """The segment of `node` that holds this organ of this very image."""
        if node is None:
            return None
        wanted = scan.fingerprint, organ
        return next((each for each in cls.all_in(node) if (each.notes["scan"], each.notes["organ"]) == wanted), None)

    def is_of(self, volume: Node) -> bool:
        """Whether the volume, in whichever frame, still holds the image that this was made on."""
        try:
            return Scan(volume, self.notes["frame"]).fingerprint == self.notes["scan"]
        except InputError:
            return False

    @property
    def segment(self) -> Any:
        return self.node.GetSegmentation().GetSegment(self.segment_id)

    @property
    def notes(self) -> dict[str, Any]:
        return json.loads(self._tag(TAG) or "{}")

    def note(self, **notes: Any) -> None:
        # In a .seg.nrrd file a bar ends a tag.
        self.segment.SetTag(TAG, json.dumps(self.notes | notes).replace("|", r"\u007c"))

    @property
    def origin(self) -> Origin:
        """Kept here, it outlasts the episode."""
        return Origin(self._tag(_MESH_TAG), self.notes["level"], [Move(*move) for move in self.notes["moves"]])

    def note_origin(self, origin: Origin) -> None:
        self.segment.SetTag(_MESH_TAG, origin.vertices)
        self.note(level=origin.level, moves=origin.moves)

    @property
    def corrections(self) -> np.ndarray:
        """(N, 3) points in the scan's coordinates."""
        return np.reshape([move.position for move in self.origin.moves if move.position], (-1, 3))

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
        for tag in TAG, _MESH_TAG:
            self.segment.RemoveTag(tag)

    def measure(self, scan: Scan) -> Measurements:
        """Of the voxels as they are now."""
        mask, name, flags = self.mask, self.segment.GetName(), tuple(self.notes.get("flags", ()))
        if mask is None:
            return Measurements(name, 0, np.nan, flags, True)
        volume, mean = labelmaps.volume_ml(mask, self.node), labelmaps.mean_intensity(mask, self.node, scan)
        return Measurements(name, volume, mean, flags, self.differs_from_written(mask))

    def _tag(self, name: str) -> str:
        text = vtk.reference("")
        return str(text) if self.segment.GetTag(name, text) else ""


def is_made_on(segmentation: Node, volume: Node) -> bool:
    return segmentation.GetNodeReference(segmentation.GetReferenceImageGeometryReferenceRole()) is volume


def segmentation_holding(scan: Scan, organ: str) -> Node | None:
    """The newest segmentation made on this volume that has the organ."""
    for node in reversed(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")):
        if is_made_on(node, scan.node) and OrganSegment.find(node, scan, organ):
            return node
    return None
