"""The results in the panel, and their place in the views."""

from collections.abc import Hashable, Iterator, Mapping

import slicer
import vtk

from deepaction.slicer_support.hiding import HiddenSegments
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel.result_labels import ResultLabels
from DeepActionSegLib import alignment, result_text
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import Measurements, OrganSegment

_PARTED = "The volume or the segmentation has been transformed without the other. Check that they still match."
_OUTDATED = (
    "The volume has changed since it was segmented, as when a transform is hardened. The earlier segment is kept, "
    "but can no longer be corrected here. Segmenting again adds a new one."
)


class ResultDisplay:
    def __init__(self, logic: DeepActionSegLogic, labels: ResultLabels) -> None:
        self._logic, self._labels, self._hidden = logic, labels, HiddenSegments()
        labels.headline.toolTip = "± is the mean distance from the true boundary that the agent expects."
        # Measuring reads every voxel, so it is done only after a change.
        self._measured: dict[OrganSegment, tuple[Hashable, Measurements]] = {}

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
        self._labels.show(*texts, self._remark(results))

    def has_uncertainty(self, result: OrganSegment) -> bool:
        """The agent's word holds only for the voxels that it wrote. `result` is one of those last shown."""
        return self._measured[result][1].expected_surface_error_mm is not None

    def make_way(self, results: Mapping[str, OrganSegment], watching: bool, coloured: list[OrganSegment]) -> None:
        """The segments would cover the steps, or the colours of the uncertainty."""
        logic, history = self._logic, self._logic.history
        at_the_end = bool(logic.end_reason) and history.position == len(history) - 1
        in_3d = [result.segment_id for result in (results.values() if watching else coloured)]
        stepping = results.get(logic.organ) if watching and not at_the_end else None
        self._hidden.set(logic.output, in_3d, [stepping.segment_id] if stepping else [])

    def hide(self) -> None:
        self._hidden.set()

    def _remark(self, results: Mapping[str, OrganSegment]) -> str:
        logic = self._logic
        if any(alignment.has_parted(result, logic.scan) for result in results.values()):
            return _PARTED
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
