"""A segment, and what DeepAction has recorded of it."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import slicer

from deepaction.episode import CORRECTION, ReplayEntry, State
from deepaction.errors import InputError
from deepaction.files.segments import terminology
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume
from deepaction.organs import CHECK_THIS, ORGANS, PARTIAL, flag_suffix
from deepaction.segmentation.measurements import Measurements, craniocaudal_mm, volume_range_ml
from deepaction.slicer_support.nodes import LABELMAP, Node
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import labelmaps, records
from DeepActionSegLib.correction import Correction

EARLIER = "earlier result"  # the flag of a segment whose organ a later run did not find
_SUFFIX = re.compile(rf" \((({PARTIAL}|{CHECK_THIS}|{EARLIER})(, )?)+\)$")
_BY_CODES = {tuple(terminology(organ).split("~")[2:4]): name for name, organ in ORGANS.items()}  # type and side


@dataclass(frozen=True)
class SegmentFigures(Measurements):
    """The volume and the length are in the world, so a parent transform may change them."""

    name: str  # without its flags
    flags: tuple[str, ...]
    corrected: bool
    edited: bool  # by hand, since DeepAction wrote it
    expected_surface_error_mm: float | None  # unknown once it is edited, like the volume's range

    @property
    def remarks(self) -> tuple[str, ...]:
        return self.flags + ("corrected",) * self.corrected + ("edited",) * self.edited


@dataclass(frozen=True)
class OrganSegment:
    """One segment of a segmentation node: a result, which the agent made here, or any other."""

    node: Node
    segment_id: str

    @classmethod
    def all_in(cls, node: Node) -> list["OrganSegment"]:
        """The results."""
        return [each for each in cls.every(node) if each.is_result]

    @classmethod
    def every(cls, node: Node | None) -> list["OrganSegment"]:
        return [cls(node, segment_id) for segment_id in node.GetSegmentation().GetSegmentIDs()] if node else []

    @classmethod
    def of_scan(cls, node: Node | None, scan: ScanNode) -> dict[str, "OrganSegment"]:
        """The segments of `node` that hold an organ of this very image, by organ and in the order of the labels."""
        segments = cls.all_in(node) if node is not None else []
        fingerprint = scan.fingerprint if segments else None
        ours = sorted((each for each in segments if each.record["scan"] == fingerprint), key=lambda each: each.label)
        return {each.record["organ"]: each for each in ours}

    def is_on(self, scan: ScanNode) -> bool:
        """Whether its record is of this very image."""
        return self.record.get("scan") == scan.fingerprint

    def is_of(self, volume: Node) -> bool:
        """Whether the volume, in whichever frame, still holds the image that this was made on."""
        try:
            return ScanNode(volume, self.record["frame"]).fingerprint == self.record["scan"]
        except InputError:
            return False

    @property
    def segment(self) -> Any:
        return self.node.GetSegmentation().GetSegment(self.segment_id)

    @property
    def record(self) -> Mapping[str, Any]:
        """What was stored with the segment: see docs/slicer-testing.md. A duplicate does not get its original's."""
        record = records.read(self.node, self.segment)
        return record if record.get("segment") == self.segment_id else {}

    @property
    def is_result(self) -> bool:
        """Whether the agent made it here."""
        return "organ" in self.record

    @property
    def organ(self) -> str | None:
        """As recorded or, for a segment from elsewhere, by its terminology, its name or its ID."""
        by_id = self.segment_id if self.segment_id in ORGANS else None
        return self.record.get("organ") or self.coded_organ or self.named_organ or by_id

    @property
    def coded_organ(self) -> str | None:
        """The organ that its terminology gives."""
        return _BY_CODES.get(tuple(self.segment.GetTerminology().split("~")[2:4]))

    @property
    def named_organ(self) -> str | None:
        return _named(self.segment.GetName())

    def update_record(self, **values: Any) -> None:
        """Flags also go into the segment's name, and so wherever it is exported."""
        if "flags" in values:
            values["suffix"] = flag_suffix(values["flags"])
            self.segment.SetName(self.plain_name + values["suffix"])
        records.write(self.node, self.segment, {**self.record, "segment": self.segment_id, **values})

    @property
    def start(self) -> State:
        """A result's mesh before its corrections."""
        record = self.record
        mesh, _ = records.unpack_mesh(record["mesh"], columns=3)
        return State(mesh.vertices, mesh.faces, record["level"])

    @property
    def later_actions(self) -> list[ReplayEntry]:
        """Those that the agent took after `start`. Only format 1 has any: it logged them with the boundary points."""
        return [ReplayEntry(*entry) for entry in self.record.get("moves", ()) if entry[0] != CORRECTION]

    @property
    def surface(self) -> tuple[Mesh, np.ndarray] | None:
        """The result's mesh in the scan's coordinates, and each vertex's expected error in mm. Old scenes lack it."""
        text = self.record.get("surface")
        return records.unpack_mesh(text) if text else None

    @property
    def label(self) -> int:
        """The organ's value in the engine's labelmaps."""
        return self.record.get("label", 1)

    @property
    def flags(self) -> tuple[str, ...]:
        """As recorded or, for a segment from a file, as its name has them."""
        return tuple(self.record.get("flags", filter(None, self._suffix.strip(" ()").split(", "))))

    @property
    def _suffix(self) -> str:
        found = _SUFFIX.search(self.segment.GetName())
        return self.record.get("suffix", found[0] if found else "")

    @property
    def is_earlier(self) -> bool:
        return EARLIER in self.flags

    @property
    def plain_name(self) -> str:
        return self.segment.GetName().replace(self._suffix, "")

    @property
    def corrections(self) -> list[Correction]:
        """In the order in which they were made."""
        record = self.record
        of_format_1 = [{"kind": CORRECTION, "position": at} for _, _, at in record.get("moves", ()) if at]
        return [*map(Correction, record.get("corrections", of_format_1))]

    @property
    def undone(self) -> list[Correction]:
        """The corrections that can be redone, the next one first."""
        return [*map(Correction, self.record.get("undone", ()))]

    @property
    def grid(self) -> np.ndarray:
        """The IJK-to-RAS matrix of its voxels or, if it is empty, of the segmentation's."""
        grid = mask.ijk_to_ras if (mask := self.mask) else labelmaps.grid_of(self.node)
        assert grid is not None
        return grid

    @property
    def labelmap(self) -> Any:
        return self.segment.GetRepresentation(LABELMAP)

    @property
    def state(self) -> Hashable:
        """Changes with its voxels, name and record."""
        return self, self.segment.GetMTime(), self.labelmap and self.labelmap.GetMTime()

    @property
    def mask(self) -> Volume | None:
        return labelmaps.read_mask(self.labelmap, self.segment.GetLabelValue())

    def mask_on(self, scan: ScanNode) -> Volume | None:
        """The voxels on a crop of the scan's grid, through any transforms. None if the scan holds none of them."""
        mask = self.mask
        return mask and labelmaps.on_scan(mask, self.node, scan)

    @property
    def checksum(self) -> str:
        """Of its voxels. Empty if it has none."""
        return labelmaps.read_checksum(self.labelmap, self.segment.GetLabelValue())

    @property
    def is_edited(self) -> bool:
        """Whether its voxels differ from those that DeepAction last wrote or was told of."""
        return "checksum" in self.record and self.checksum != self.record["checksum"]

    def measure(self, scan: ScanNode) -> SegmentFigures:
        """The figures of the voxels as they are now, on the image `scan`."""
        mask, record, flags, edited = self.mask, self.record, self.flags, self.is_edited
        expected = record if mask and not edited and self.is_on(scan) else {}
        on_scan = mask and labelmaps.on_scan(mask, self.node, scan)
        figures = Measurements.of(on_scan, scan.volume) if on_scan else Measurements(0, None, np.nan, np.nan, 0)
        if mask and (mask is not on_scan or self.node.GetParentTransformNode()):
            length_mm = craniocaudal_mm(labelmaps.in_world(mask, self.node))
            figures = replace(figures, volume_ml=labelmaps.volume_ml(mask, self.node), craniocaudal_mm=length_mm)
        figures = replace(figures, volume_range_ml=volume_range_ml(figures.volume_ml, expected.get("dice"), flags))
        return SegmentFigures(
            **vars(figures),
            name=self.plain_name,
            flags=flags,
            corrected=bool(self.corrections),
            edited=edited,
            expected_surface_error_mm=expected.get("error"),
        )


@lru_cache(maxsize=1024)
def _named(name: str) -> str | None:
    words = sorted(re.findall(r"[^\W_]+", _SUFFIX.sub("", name).lower()))
    return next((organ for organ in ORGANS if sorted(organ.split("_")) == words), None)


def segments_on(node: Node | None, scan: ScanNode) -> list[OrganSegment]:
    """A segmentation's segments, whoever made them, but for those that belong to another frame of the volume.

    Raises:
        InputError: The volume holds no image.
    """
    if segments := OrganSegment.every(node):
        _ = scan.fingerprint  # raises, and is kept
    return [each for each in segments if each.record.get("frame", scan.frame) == scan.frame]


def organ_segments(node: Node | None, scan: ScanNode) -> dict[str, OrganSegment]:
    """The results for this image and, for the other organs, the first segment from elsewhere that holds them."""
    others = (each for each in reversed(segments_on(node, scan)) if not each.is_result)
    return {organ: each for each in others if (organ := each.organ)} | OrganSegment.of_scan(node, scan)


def is_made_on(segmentation: Node, volume: Node) -> bool:
    return segmentation.GetNodeReference(segmentation.GetReferenceImageGeometryReferenceRole()) is volume


def segmentation_holding(scan: ScanNode) -> Node | None:
    """The newest segmentation made on this volume that has a result for it."""
    for node in reversed(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")):
        if is_made_on(node, scan.node) and OrganSegment.of_scan(node, scan):
            return node
    return None
