"""What the module and the Segment Editor effect say about results, and when the views hide them."""

import math
from collections.abc import Hashable, Mapping, Sequence

import slicer
import vtk

from deepaction.organs import CHECK_THIS, PARTIAL, title_of
from deepaction.slicer_support.hiding import HiddenSegments
from deepaction.slicer_support.nodes import Events
from deepaction.slicer_support.panel.widgets import ask
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import alignment
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import EARLIER, Measurements, OrganSegment
from DeepActionSegLib.segment_writer import Edits

_FLAG_MEANINGS = {
    PARTIAL: "Partial: the organ goes on beyond the scan, and the volume is of the part inside.",
    CHECK_THIS: "Check this: the agent is unsure of the result. Go through the slices before you use it.",
    EARLIER: "Earlier result: the last run did not find this organ. Delete the segment if the organ is not there.",
}
_MISALIGNED = "The volume or the segmentation has been transformed without the other. Check that they still match."
_OUTDATED = (
    "The volume has changed since it was segmented, as when a transform is hardened. The earlier segment is kept, "
    "but can no longer be corrected here. Segmenting again adds a new one."
)


class ResultDisplay:
    def __init__(self, logic: DeepActionSegLogic) -> None:
        self._logic, self._hidden = logic, HiddenSegments()
        # Measuring reads every voxel, so it is done only after a change.
        self._measured: dict[OrganSegment, tuple[Hashable, Measurements]] = {}

    def events(self) -> Events:
        kind = slicer.vtkSegmentation
        for event in kind.SourceRepresentationModified, kind.SegmentModified, kind.SegmentRemoved, kind.SegmentAdded:
            yield self._logic.output, event
        if self._logic.volume is not None:
            yield self._logic.scan.browser, vtk.vtkCommand.ModifiedEvent

    def texts(self, results: Mapping[str, OrganSegment]) -> tuple[str, str, str]:
        """The headlines, the details and a warning."""
        logic = self._logic
        self._measured = {result: self._measure(result) for result in results.values()}
        measured, not_found = {result: kept[1] for result, kept in self._measured.items()}, logic.not_found
        texts = describe(measured, not_found, logic.scan) if measured or not_found else ("", "")
        return *texts, self._remark(results)

    def has_uncertainty(self, result: OrganSegment) -> bool:
        """False once the segment is edited by hand. `result` is one of those last given to `texts`."""
        return self._measured[result][1].expected_surface_error_mm is not None

    def hide_covering_segments(
        self, results: Mapping[str, OrganSegment], watching: bool, coloured: list[OrganSegment]
    ) -> None:
        """Hide the segments that would cover the steps, or the colours of the uncertainty."""
        logic, history = self._logic, self._logic.history
        at_the_end = bool(history.end_reason) and history.position == len(history) - 1
        in_3d = [result.segment_id for result in (results.values() if watching else coloured)]
        stepping = results.get(logic.organ) if watching and not at_the_end else None
        self._hidden.set(logic.output, in_3d, [stepping.segment_id] if stepping else [])

    def hide(self) -> None:
        self._hidden.set()

    def _remark(self, results: Mapping[str, OrganSegment]) -> str:
        logic = self._logic
        if any(alignment.is_misaligned(result, logic.scan) for result in results.values()):
            return _MISALIGNED
        if logic.history and not logic.scan.is_shown:
            return f"This result belongs to {logic.scan.frame_title}. Another frame is shown."
        if not results and logic.output and logic.volume and alignment.is_outdated(logic.output, logic.volume):
            return _OUTDATED
        return ""

    def _measure(self, result: OrganSegment) -> tuple[Hashable, Measurements]:
        parents = (node.GetParentTransformNode() for node in (result.node, self._logic.volume) if node)
        state = result.state, tuple(parent and (parent, parent.GetTransformToWorldMTime()) for parent in parents)
        kept = self._measured.get(result)
        return kept if kept and kept[0] == state else (state, result.measure(self._logic.scan))


def describe(results: Mapping[OrganSegment, Measurements], not_found: Sequence[str], scan: ScanNode) -> tuple[str, str]:
    """A headline for each organ, and the details."""
    headlines = [*map(_headline, results.values()), *(f"{title_of(organ)}: not found" for organ in not_found)]
    flags = dict.fromkeys(flag for measured in results.values() for flag in measured.flags)
    records = [result.record for result in results]
    models = dict.fromkeys(record["model"] for record in records if "model" in record)
    modalities = dict.fromkeys(record["modality"].replace("MR", "MRI") for record in records if "modality" in record)
    details = (
        _intensities(list(results.values()), scan),
        f"Scan: {' or '.join(modalities)}. Model: {' + '.join(models)}" if models else "",
        *(_FLAG_MEANINGS.get(flag, "") for flag in flags),
        *dict.fromkeys(notice for record in records for notice in record.get("notices", ())),
    )
    return "\n".join(headlines), "\n".join(filter(None, details))


def ask_about_edits(name: str) -> Edits:
    question = f"You have edited “{name}” since DeepAction made it."
    explanation = "Keep both puts the new result in a new segment. Replace discards your edits."
    answer = ask(question, explanation, "Keep both", "Replace", second_discards=True)
    return Edits.KEEP if answer == "Keep both" else Edits.REPLACE


def _headline(measured: Measurements) -> str:
    error = measured.expected_surface_error_mm
    remarks = ", ".join(measured.flags + ("edited by hand",) * measured.edited)
    surface = "" if error is None else f", surface ±{error:.1f} mm"
    return f"{measured.name}: {measured.volume_ml:.0f} ml{surface}" + (f" ({remarks})" if remarks else "")


def _intensities(measured: Sequence[Measurements], scan: ScanNode) -> str:
    """In the order of the headlines."""
    if all(math.isnan(each.mean_intensity) for each in measured):
        return ""
    units = scan.node.GetVoxelValueUnits()
    unit = " HU" if units is not None and units.GetCodeValue() == "[hnsf'U]" else ""
    means = ("none" if math.isnan(each.mean_intensity) else f"{each.mean_intensity:.0f}{unit}" for each in measured)
    return f"Mean intensity: {', '.join(means)}"
