"""Corrects any segment in place. Its voxels and its record are all that is needed, so a saved scene can go on."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import slicer

from deepaction.episode import Edit, State
from deepaction.geometry.crops import crop_around
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.runner import EpisodeSource, Runner
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import alignment, engine_calls, records, segment_edits
from DeepActionSegLib.correction import Correction, state_after
from DeepActionSegLib.modality import chosen_modality
from DeepActionSegLib.organ_segment import OrganSegment


class Correcting:
    def __init__(self, runner: Runner, source_for: Callable[[ScanNode, str], EpisodeSource | None]) -> None:
        """`source_for` gives an organ's agent, or None if the present model does not know the organ."""
        self._runner, self._source_for = runner, source_for

    def prepare(self, segment: OrganSegment, scan: ScanNode) -> None:
        """Read the scan and the models now, so that the first correction is as quick as the others."""
        source, start = self._start(segment, scan)
        self._runner.call_on_episode(source, [], engine_calls.prepare, start)

    def make(
        self, segment: OrganSegment, scan: ScanNode, correction: Correction, undone: Sequence[Correction] = ()
    ) -> Volume:
        """Add a correction, after which `undone` can be redone. Returns the changed voxels, on the segment's grid."""
        if correction.is_made:
            segment_edits.require_in_place(segment, scan, correction)
            return segment_edits.make(segment, scan, correction, correction.edits, undone)
        (source, start), before = self._start(segment, scan), _signature(segment, scan)
        state = state_after(start, segment.corrections if segment.is_on(scan) else (), scan.volume)
        points = correction.points
        mask = segment.mask_on(scan) or crop_around(points[:1], scan.volume)
        edit, after = self._runner.call_on_episode(
            source, [], engine_calls.corrected, state, mask, correction.kind, points
        )
        if _signature(segment, scan) != before:
            raise Cancelled
        if not segment.is_on(scan):
            records.detach(segment.segment)
            segment.update_record(**alignment.stamp(segment.node, scan))
        edit = segment_edits.on_segment(edit, mask, correction, segment, scan)
        return segment_edits.make(segment, scan, correction.moving(state, after), [edit], undone)

    def fill(
        self, segment: OrganSegment, scan: ScanNode, correction: Correction, mask: Volume, undone: Sequence[Correction]
    ) -> Volume:
        """As `make`, for the Include that a whole organ was found from. `mask` is on the scan's grid."""
        edit = segment_edits.on_segment(Edit(mask, True), mask, correction, segment, scan)
        return segment_edits.make(segment, scan, correction, [edit], undone)

    def _start(self, segment: OrganSegment, scan: ScanNode) -> tuple[EpisodeSource, State | None]:
        """The agent and its mesh for a result, and the refiner alone for any other segment."""
        record = segment.record if segment.is_on(scan) else {}
        if "organ" in record and (source := self._source_for(scan, record["organ"])):
            return source, segment.start
        modality = chosen_modality(scan.node)
        key = scan.fingerprint, scan.node.GetImageData().GetMTime(), modality
        return EpisodeSource(key, partial(engine_calls.open_without_mesh, scan.volume, modality)), None


def _signature(segment: OrganSegment, scan: ScanNode) -> Hashable:
    """Changes if the segment or the scan is edited or removed while the engine works."""
    is_there = all(map(slicer.mrmlScene.IsNodePresent, (segment.node, scan.node))) and segment.segment
    return (segment.state, scan.fingerprint) if is_there else None
