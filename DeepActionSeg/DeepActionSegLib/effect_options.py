"""The options frame of the Segment Editor effect. Its layout is Resources/UI/DeepActionEffect.ui."""

from functools import cache
from typing import Any

from deepaction.errors import OrganNotFound
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import load_ui
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import RESOURCES, segment_writer
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_boxes import OrganBoxes
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.result_display import ask_about_edits, describe


class EffectOptions:
    """It shares the module's organs and settings, but adds no node and leaves the module's episodes alone."""

    def __init__(self, effect: Any) -> None:
        self._effect, self._logic = effect, DeepActionSegLogic()
        self.widget, self._ui = load_ui(RESOURCES / "UI" / "DeepActionEffect.ui")
        self.commands = CommandRunner(self._ui.progress_frame, self.show)
        self.commands.locked = [self._ui.inputs_frame]
        self._organs = OrganBoxes(self._ui, self._logic, self.commands, self._segment)

    def show(self) -> None:
        self._organs.show()

    def _segment(self) -> None:
        editor, logic = self._effect.parameterSetNode(), self._logic
        self._ui.result_label.text = ""
        scan, output = ScanNode.shown_by(editor.GetSourceVolumeNode()), editor.GetSegmentationNode()
        segment_writer.require_labelmap(output)
        save_for_undo = cache(lambda: self._effect.saveStateForUndo())  # once, so that one Undo takes it all back
        corrections = {organ: OrganSegment.corrections_of(output, scan, organ) for organ in logic.organs}
        try:
            found = logic.run_engine(scan, corrections)
        except OrganNotFound:
            segment_writer.mark_as_earlier(output, scan, corrections, save_for_undo)
            raise
        selected = editor.GetSelectedSegmentID()
        written = segment_writer.write_organs(output, scan, found, ask_about_edits, save_for_undo, selected)
        editor.SetSelectedSegmentID(next(iter(written.values())).segment_id)
        measured = {result: result.measure(scan) for result in written.values()}
        self._ui.result_label.text = "\n".join((*describe(measured, found.not_found, scan), logic.runner.device_text))
