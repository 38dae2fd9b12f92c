"""The options frame of the Segment Editor effect."""

from typing import Any

from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.settings_controls import device_text
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import result_text
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_controls import OrganBoxes


class EffectOptions:
    def __init__(self, effect: Any) -> None:
        self._effect = effect
        self._logic = DeepActionSegLogic()
        self._logic.ask_about_edits = result_text.ask_about_edits
        self.activity = Activity(self.show)
        tip = "Segment the ticked organs in the source volume. Undo takes them back."
        self._organs = OrganBoxes(self._logic, self.activity, self._segment, tip)
        top = controls.form(self._organs.widget, self._organs.button)
        self.activity.locked = [top]
        self._result = controls.label("Result")
        notice = controls.label("Notice", controls.RESEARCH_USE)
        self.widget = controls.form(top, self.activity.widget, self._result, notice)

    def show(self) -> None:
        self._organs.show()

    def _segment(self) -> None:
        editor = self._effect.parameterSetNode()
        volume, output = editor.GetSourceVolumeNode(), editor.GetSegmentationNode()
        self._result.text = ""
        scan = Scan.shown_by(volume)
        written, not_found = self._logic.segment_without_history(
            volume, output, lambda: self._effect.saveStateForUndo(), editor.GetSelectedSegmentID()
        )
        editor.SetSelectedSegmentID(next(iter(written.values())).segment_id)
        measured = {result: result.measure(scan) for result in written.values()}
        self._result.text = "\n".join((*result_text.describe(measured, not_found, scan), device_text(self._logic)))
