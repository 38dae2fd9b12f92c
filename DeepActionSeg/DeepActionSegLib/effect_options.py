"""The options frame of the Segment Editor effect."""

from typing import Any

from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.settings_controls import device_text
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib import result_text
from DeepActionSegLib.logic import DeepActionSegLogic


class EffectOptions:
    def __init__(self, effect: Any) -> None:
        self._effect = effect
        self._logic = DeepActionSegLogic()
        self._logic.ask_about_edits = result_text.ask_about_edits
        self.activity = Activity()
        tip = "Segment the liver in the source volume. Undo takes it back."
        button = controls.button("Segment liver", tip, self.activity.command(self._segment))
        self.activity.locked = [button]
        self._result = controls.label("Result")
        notice = controls.label("Notice", controls.RESEARCH_USE)
        self.widget = controls.form(button, self.activity.widget, self._result, notice)

    def _segment(self) -> None:
        editor = self._effect.parameterSetNode()
        volume, output = editor.GetSourceVolumeNode(), editor.GetSegmentationNode()
        self._result.text = ""
        scan = Scan.shown_by(volume)
        written = self._logic.segment_without_history(
            volume, output, lambda: self._effect.saveStateForUndo(), editor.GetSelectedSegmentID()
        )
        editor.SetSelectedSegmentID(written.segment_id)
        self._result.text = "\n".join((*result_text.describe(written, scan), device_text(self._logic)))
