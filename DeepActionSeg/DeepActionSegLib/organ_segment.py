"""A segment that DeepAction has written, and what it remembers in its tags."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume
from deepaction.organs import flag_suffix
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.oriented_images import LABELMAP
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import labelmaps, measuring
from DeepActionSegLib.origin import Move, Origin
from DeepActionSegLib.packing import pack_mesh, unpack_mesh

TAG = "DeepAction"
_MESH_TAG, _SURFACE_TAG = "DeepActionMesh", "DeepActionSurface"  # apart from the notes, which are read far more often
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
        """A duplicate has the tags of its original, but another ID: it is the user's."""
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
    def surface(self) -> tuple[Mesh, np.ndarray] | None:
        """The result's mesh in the scan's coordinates, and each vertex's expected error in mm. Old scenes lack it."""
        text = self._tag(_SURFACE_TAG)
        return unpack_mesh(text) if text else None

    def note_surface(self, mesh: Mesh, expected_error_mm: np.ndarray) -> None:
        self.segment.SetTag(_SURFACE_TAG, pack_mesh(mesh, expected_error_mm))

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

    def set_flags(self, flags: Sequence[str]) -> None:
        """In the name too, so that they go wherever the segment is exported."""
        suffix = flag_suffix(flags)
        self.segment.SetName(self.plain_name + suffix)
        self.note(flags=flags, suffix=suffix)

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
        for tag in TAG, _MESH_TAG, _SURFACE_TAG:
            self.segment.RemoveTag(tag)

    def measure(self, scan: Scan) -> Measurements:
        """Of the voxels as they are now."""
        mask, name, flags = self.mask, self.plain_name, self.flags
        if mask is None:
            return Measurements(name, 0, np.nan, flags, True, None)
        volume, mean = measuring.volume_ml(mask, self.node), measuring.mean_intensity(mask, self.node, scan)
        edited = self.differs_from_written(mask)
        return Measurements(name, volume, mean, flags, edited, None if edited else self.notes.get("error"))

    def _tag(self, name: str) -> str:
        text = vtk.reference("")
        return str(text) if self.segment.GetTag(name, text) else ""


def is_made_on(segmentation: Node, volume: Node) -> bool:
    return segmentation.GetNodeReference(segmentation.GetReferenceImageGeometryReferenceRole()) is volume


def segmentation_holding(scan: Scan) -> Node | None:
    """The newest segmentation made on this volume that has a result for it."""
    for node in reversed(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")):
        if is_made_on(node, scan.node) and OrganSegment.of_scan(node, scan):
            return node
    return None
