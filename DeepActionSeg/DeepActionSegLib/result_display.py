"""The result in the panel, and its place in the 3D view."""

from collections.abc import Iterator

import slicer
import vtk

from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from DeepActionSegLib import result_text
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import OrganSegment


class ResultDisplay:
    def __init__(self, logic: DeepActionSegLogic) -> None:
        self._logic = logic
        self._described: object = None  # measuring reads every voxel, so it is done only after a change
        self._headline = controls.emphasise(controls.label("Result"), 1.2)
        self._details, self._remark = controls.label("Details"), controls.label("Remark")
        self.widget = controls.form(self._headline, self._details, self._remark)

    def events(self) -> Iterator[tuple[Node | None, int]]:
        kind = slicer.vtkSegmentation
        for event in kind.SourceRepresentationModified, kind.SegmentModified, kind.SegmentRemoved, kind.SegmentAdded:
            yield self._logic.output, event
        if self._logic.volume is not None:
            yield self._logic.scan.browser, vtk.vtkCommand.ModifiedEvent

    def show(self) -> None:
        logic, result = self._logic, self._logic.result
        state = result and (result, result.segment.GetMTime(), result.labelmap and result.labelmap.GetMTime())
        transform = result and result.node.GetParentTransformNode()
        if (described := (state, transform and transform.GetTransformToWorldMTime())) != self._described:
            self._described = described
            self._headline.text, self._details.text = result_text.describe(result, logic.scan) if result else ("", "")
        elsewhere = logic.history and not logic.scan.is_shown
        self.remark(f"This result belongs to {logic.scan.frame_title}. Another frame is shown." if elsewhere else "")

    def remark(self, text: str) -> None:
        self._remark.text = text
        for label in self._headline, self._details, self._remark:
            label.visible = bool(label.text)

    def make_way(self, for_steps: bool) -> None:
        """The segment would cover the steps. What is hidden is noted in the scene, to be shown again later."""
        parameters = self._logic.parameters
        node = parameters.reference("HiddenSegmentation")
        hidden = OrganSegment(node, parameters.get("HiddenSegment", "")) if node else None
        wanted = self._logic.result if for_steps else None
        if wanted:
            history = self._logic.history
            wanted.show(in_3d=False, in_slices=bool(self._logic.end_reason) and history.position == len(history) - 1)
        if wanted != hidden:
            if hidden:
                hidden.show(in_3d=True, in_slices=True)
            parameters.set_reference("HiddenSegmentation", wanted and wanted.node)
            parameters.set("HiddenSegment", wanted and wanted.segment_id)
