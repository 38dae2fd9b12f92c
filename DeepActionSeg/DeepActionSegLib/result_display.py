"""The result in the panel, and its place in the 3D view."""

from collections.abc import Iterator

import slicer
import vtk

from deepaction.slicer_support import hiding
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from DeepActionSegLib import alignment, result_text
from DeepActionSegLib.logic import DeepActionSegLogic

_PARTED = "The volume or the segmentation has been transformed without the other. Check that they still match."
_OUTDATED = (
    "The volume has changed since it was segmented, as when a transform is hardened. The earlier segment is kept, "
    "but can no longer be corrected here. Segment liver adds a new one."
)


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
        parents = [node.GetParentTransformNode() for node in (logic.output, logic.volume) if node]
        described = state, [parent and (parent, parent.GetTransformToWorldMTime()) for parent in parents]
        if described != self._described:
            self._described = described
            self._headline.text, self._details.text = result_text.describe(result, logic.scan) if result else ("", "")
        if result and alignment.has_parted(result, logic.scan):
            self.remark(_PARTED)
        elif logic.history and not logic.scan.is_shown:
            self.remark(f"This result belongs to {logic.scan.frame_title}. Another frame is shown.")
        else:
            outdated = (
                not result and logic.output and logic.volume and alignment.is_outdated(logic.output, logic.volume)
            )
            self.remark(_OUTDATED if outdated else "")

    def remark(self, text: str) -> None:
        self._remark.text = text
        for label in self._headline, self._details, self._remark:
            label.visible = bool(label.text)

    def make_way(self, for_steps: bool) -> None:
        """The segment would cover the steps."""
        logic, history = self._logic, self._logic.history
        if for_steps and (result := logic.result):
            at_the_end = bool(logic.end_reason) and history.position == len(history) - 1
            hiding.hide_segment(logic.parameters, result.node, result.segment_id, in_slices=not at_the_end)
        else:
            hiding.hide_segment(logic.parameters, None, None)
