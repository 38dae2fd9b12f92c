"""The results in the panel, and their place in the views."""

from collections.abc import Hashable, Iterator, Mapping

import slicer
import vtk

from deepaction.slicer_support import hiding
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from DeepActionSegLib import alignment, result_text
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import Measurements, OrganSegment

_PARTED = "The volume or the segmentation has been transformed without the other. Check that they still match."
_OUTDATED = (
    "The volume has changed since it was segmented, as when a transform is hardened. The earlier segment is kept, "
    "but can no longer be corrected here. Segmenting again adds a new one."
)


class ResultDisplay:
    def __init__(self, logic: DeepActionSegLogic) -> None:
        self._logic = logic
        # Measuring reads every voxel, so it is done only after a change.
        self._measured: dict[OrganSegment, tuple[Hashable, Measurements]] = {}
        self._headline = controls.emphasise(controls.label("Result"), 1.1)
        self._headline.toolTip = "± is the mean distance from the true boundary that the agent expects."
        self._details, self._remark = controls.label("Details"), controls.label("Remark")
        self.widget = controls.form(self._headline, self._details, self._remark)

    def events(self) -> Iterator[tuple[Node | None, int]]:
        kind = slicer.vtkSegmentation
        for event in kind.SourceRepresentationModified, kind.SegmentModified, kind.SegmentRemoved, kind.SegmentAdded:
            yield self._logic.output, event
        if self._logic.volume is not None:
            yield self._logic.scan.browser, vtk.vtkCommand.ModifiedEvent

    def show(self, results: Mapping[str, OrganSegment]) -> None:
        logic = self._logic
        self._measured = {result: self._measure(result) for result in results.values()}
        measured, not_found = {result: kept[1] for result, kept in self._measured.items()}, logic.not_found
        texts = result_text.describe(measured, not_found, logic.scan) if measured or not_found else ("", "")
        self._headline.text, self._details.text = texts
        if any(alignment.has_parted(result, logic.scan) for result in results.values()):
            self.remark(_PARTED)
        elif logic.history and not logic.scan.is_shown:
            self.remark(f"This result belongs to {logic.scan.frame_title}. Another frame is shown.")
        else:
            outdated = (
                not results and logic.output and logic.volume and alignment.is_outdated(logic.output, logic.volume)
            )
            self.remark(_OUTDATED if outdated else "")

    def has_uncertainty(self, result: OrganSegment) -> bool:
        """The agent's word holds only for the voxels that it wrote. `result` is one of those last shown."""
        return self._measured[result][1].expected_surface_error_mm is not None

    def remark(self, text: str) -> None:
        self._remark.text = text
        for label in self._headline, self._details, self._remark:
            label.visible = bool(label.text)

    def make_way(self, results: Mapping[str, OrganSegment], watching: bool, coloured: list[OrganSegment]) -> None:
        """The segments would cover the steps, or the colours of the uncertainty."""
        logic, history = self._logic, self._logic.history
        at_the_end = bool(logic.end_reason) and history.position == len(history) - 1
        in_3d = [result.segment_id for result in (results.values() if watching else coloured)]
        stepping = results.get(logic.organ) if watching and not at_the_end else None
        hiding.hide_segments(logic.parameters, logic.output, in_3d, [stepping.segment_id] if stepping else [])

    def hide(self) -> None:
        hiding.hide_segments(self._logic.parameters)

    def _measure(self, result: OrganSegment) -> tuple[Hashable, Measurements]:
        parents = (node.GetParentTransformNode() for node in (result.node, self._logic.volume) if node)
        state = result.state, tuple(parent and (parent, parent.GetTransformToWorldMTime()) for parent in parents)
        kept = self._measured.get(result)
        return kept if kept and kept[0] == state else (state, result.measure(self._logic.scan))
