"""A segment that DeepAction has written, and what is recorded of it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume
from deepaction.organs import flag_suffix
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.oriented_images import LABELMAP
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import labelmaps, measuring, records
from DeepActionSegLib.origin import Move, Origin
from DeepActionSegLib.packing import unpack_mesh

EARLIER = "earlier result"  # the flag of a segment whose organ a later run did not find


@dataclass(frozen=True)
class Measurements:
    name: str  # less its flags
    volume_ml: float
    mean_intensity: float
    flags: tuple[str, ...]
    edited: bool  # by hand, since DeepAction wrote it
    expected_surface_error_mm: float | None  # unknown once it is edited


@dataclass(frozen=True)
class OrganSegment:
    node: Node
    segment_id: str

    @classmethod
    def all_in(cls, node: Node) -> list["OrganSegment"]:
        """A duplicate has the record of its original, but another ID: it is the user's."""
        segments = (cls(node, segment_id) for segment_id in node.GetSegmentation().GetSegmentIDs())
        return [each for each in segments if each.notes.get("segment") == each.segment_id]

    @classmethod
    def of_scan(cls, node: Node | None, scan: Scan) -> dict[str, "OrganSegment"]:
        """The segments of `node` that hold an organ of this very image, by organ and in the order of the labels."""
        segments = cls.all_in(node) if node is not None else []
        fingerprint = scan.fingerprint if segments else None
        ours = sorted((each for each in segments if each.notes["scan"] == fingerprint), key=lambda each: each.label)
        return {each.notes["organ"]: each for each in ours}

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
    def notes(self) -> Mapping[str, Any]:
        return records.read(self.node, self.segment)

    def note(self, **notes: Any) -> None:
        """Each call stores a whole record. Flags go in the name too, and so wherever the segment is exported."""
        if "flags" in notes:
            notes["suffix"] = flag_suffix(notes["flags"])
            self.segment.SetName(self.plain_name + notes["suffix"])
        records.write(self.node, self.segment, {**self.notes, **notes})

    @property
    def origin(self) -> Origin:
        """Kept here, it outlasts the episode."""
        notes = self.notes
        return Origin(notes["mesh"], notes["level"], [Move(*move) for move in notes["moves"]])

    @property
    def surface(self) -> tuple[Mesh, np.ndarray] | None:
        """The result's mesh in the scan's coordinates, and each vertex's expected error in mm. Old scenes lack it."""
        text = self.notes.get("surface")
        return unpack_mesh(text) if text else None

    @property
    def label(self) -> int:
        """The engine's for this organ."""
        return self.notes.get("label", 1)

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(self.notes.get("flags", ()))

    @property
    def is_earlier(self) -> bool:
        return EARLIER in self.flags

    @property
    def plain_name(self) -> str:
        return self.segment.GetName().replace(self.notes.get("suffix", ""), "")

    @property
    def corrections(self) -> np.ndarray:
        """(N, 3) points in the scan's coordinates."""
        return np.reshape([move.position for move in self.origin.moves if move.position], (-1, 3))

    @property
    def labelmap(self) -> Any:
        return self.segment.GetRepresentation(LABELMAP)

    @property
    def state(self) -> Hashable:
        """Changes with its voxels, name and notes."""
        return self, self.segment.GetMTime(), self.labelmap and self.labelmap.GetMTime()

    @property
    def mask(self) -> Volume | None:
        return labelmaps.read_mask(self.labelmap, self.segment.GetLabelValue())

    def differs_from_written(self, mask: Volume | None) -> bool:
        return mask is not None and labelmaps.checksum(mask) != self.notes.get("checksum")

    def hand_over(self) -> None:
        """From now on it is the user's, and is never written again."""
        records.detach(self.segment)

    def measure(self, scan: Scan) -> Measurements:
        """Of the voxels as they are now."""
        mask, name, flags = self.mask, self.plain_name, self.flags
        if mask is None:
            return Measurements(name, 0, np.nan, flags, True, None)
        volume, mean = measuring.volume_ml(mask, self.node), measuring.mean_intensity(mask, self.node, scan)
        edited = self.differs_from_written(mask)
        return Measurements(name, volume, mean, flags, edited, None if edited else self.notes.get("error"))


def is_made_on(segmentation: Node, volume: Node) -> bool:
    return segmentation.GetNodeReference(segmentation.GetReferenceImageGeometryReferenceRole()) is volume


def segmentation_holding(scan: Scan) -> Node | None:
    """The newest segmentation made on this volume that has a result for it."""
    for node in reversed(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")):
        if is_made_on(node, scan.node) and OrganSegment.of_scan(node, scan):
            return node
    return None
