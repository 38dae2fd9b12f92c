"""What the module and the Segment Editor effect say about results, and when the views hide them."""

from collections.abc import Mapping

import slicer
import vtk

from deepaction.organs import CHECK_THIS, PARTIAL, spoken
from deepaction.slicer_support.hiding import HiddenSegments
from deepaction.slicer_support.nodes import Events, Node
from deepaction.slicer_support.panel.widgets import ask
from DeepActionSegLib import alignment
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import EARLIER, OrganSegment
from DeepActionSegLib.report import Report
from DeepActionSegLib.segment_writer import Edits

_FLAG_MEANINGS = {
    PARTIAL: "Partial: the organ goes on beyond the scan, and the figures are of the part inside.",
    CHECK_THIS: "Check this: the agent is unsure of the result. Go through the slices before you use it.",
    EARLIER: "Earlier result: the last run did not find this organ. Delete the segment if the organ is not there.",
}
_MISALIGNED = "The volume or the segmentation has been transformed without the other. Check that they still match."
_OUTDATED = (
    "The volume has changed since it was segmented, as when a transform is hardened. The earlier segment is kept, "
    "and segmenting again adds a new one."
)


class ResultDisplay:
    def __init__(self, logic: DeepActionSegLogic) -> None:
        self._logic, self._hidden = logic, HiddenSegments()

    def events(self) -> Events:
        yield from segment_events(self._logic.output)
        if self._logic.volume is not None:
            yield self._logic.scan.browser, vtk.vtkCommand.ModifiedEvent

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

    def warning(self, results: Mapping[str, OrganSegment]) -> str:
        logic = self._logic
        if any(alignment.is_misaligned(result, logic.scan) for result in results.values()):
            return _MISALIGNED
        if logic.history and not logic.scan.is_shown:
            return f"This result belongs to {logic.scan.frame_title}. Another frame is shown."
        if not results and logic.output and logic.volume and alignment.is_outdated(logic.output, logic.volume):
            return _OUTDATED
        return ""


def segment_events(node: Node | None) -> Events:
    """The events for a change of a segmentation's segments, their voxels or their surfaces."""
    kind = slicer.vtkSegmentation
    for event in kind.SourceRepresentationModified, kind.SegmentModified, kind.SegmentRemoved, kind.SegmentAdded:
        yield node, event
    yield node, kind.ContainedRepresentationNamesModified


def expected_error(report: Report | None, segment: OrganSegment | None) -> str:
    """A sentence on one segment's expected error, if that is known."""
    figures = report.figures.get(segment) if report and segment else None
    if figures is None or figures.expected_surface_error_mm is None:
        return ""
    outline = "before your corrections, the outline was" if figures.corrected else "the outline is"
    return (
        f"{figures.name}: {outline} expected to be off by {figures.expected_surface_error_mm:.1f} mm on average. "
        "Single places can be off by much more."
    )


def details(report: Report | None) -> str:
    """What the results' flags mean, and what was assumed about the scan."""
    figures = report.figures if report else {}
    meanings = (_FLAG_MEANINGS.get(flag, "") for each in figures.values() for flag in each.flags)
    notices = (notice for segment in figures for notice in segment.record.get("notices", ()))
    return "\n".join(filter(None, dict.fromkeys((*meanings, *notices))))


def made_with(result: OrganSegment | None) -> str:
    """A sentence on the modality and the model that a result was made with."""
    record = result.record if result else {}
    if not {"model", "modality"} <= record.keys():
        return ""
    kind = "a CT" if record["modality"] == "CT" else "an MRI"
    return f"The scan was taken for {kind}, and the model “{record['model']}” segmented the {spoken(record['organ'])}."


def ask_about_edits(segment: OrganSegment) -> Edits:
    name = segment.segment.GetName()
    if segment.is_result:
        question, at_stake = f"You have edited “{name}” since DeepAction made it.", "your edits"
    else:
        question, at_stake = f"“{name}” already holds the {spoken(segment.organ or '')}.", "its voxels"
    explanation = f"Keep both puts the new result in a new segment. Replace discards {at_stake}."
    answer = ask(question, explanation, "Keep both", "Replace", second_discards=True)
    return Edits.KEEP if answer == "Keep both" else Edits.REPLACE
