"""The result in the panel: its summary, and the switch between before and after."""

from functools import partial

import numpy as np
import qt

from deepaction.slicer_support import views
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.result_labels import ResultLabels
from DeepActionRegLib import overlay
from DeepActionRegLib.estimate import Estimate
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.result_nodes import copy_look

_OTHER_IMAGES = (
    "The correction in the scene is not for the chosen images as they lie now. Click Correct brain shift to replace it."
)
_OTHER_LANDMARKS = "The corrected landmarks are not those chosen now. Click Correct brain shift to update them."
_OTHER_STEPS = "The correction in the scene is from an earlier run. It is replaced when these steps end."


class ResultDisplay:
    def __init__(self, logic: DeepActionRegLogic, activity: Activity, labels: ResultLabels) -> None:
        self._logic, self._labels = logic, labels
        before, after = (activity.command(partial(self.switch, corrected)) for corrected in (False, True))
        self._before = controls.button("Before", "Show the MRI as it was", before, checkable=True, keys="Alt+PgUp")
        self._after = controls.button("After", "Show the corrected MRI", after, checkable=True, keys="Alt+PgDown")
        self._blend = qt.QSlider(qt.Qt.Horizontal)
        self._blend.objectName, self._blend.maximum = "Blend", 100
        self._blend.toolTip = "How strongly the ultrasound shows over the MRI."
        self._blend.connect("valueChanged(int)", lambda percent: overlay.set_opacity(percent / 100))
        self.widget = controls.row(self._before, self._after, qt.QLabel("  Ultrasound:"), self._blend)

    @property
    def shows_before(self) -> bool:
        return self._logic.results.volume is not None and views.shown_volume() is self._logic.inputs["MRI"]

    def switch(self, corrected: bool) -> None:
        mri, sweep, warped = self._logic.inputs["MRI"], self._logic.inputs["Ultrasound"], self._logic.results.volume
        if mri is not None and sweep is not None and self._logic.inputs.signature:
            if corrected and warped:
                copy_look(mri, warped)
            overlay.colour(self._logic.inputs.pair.sweep)
            overlay.show(warped if corrected and warped else mri, sweep)

    def show(self) -> None:
        logic, current = self._logic, self._logic.current
        if current:
            self._labels.show(*_summary(current.estimate), self._remark())
        else:
            self._labels.show(remark=_OTHER_IMAGES if logic.correction else "")
        self.widget.visible = current is not None
        self._after.enabled = logic.results.volume is not None
        self._before.checked = views.shown_volume() is logic.inputs["MRI"]
        self._after.checked = self._after.enabled and views.shown_volume() is logic.results.volume
        controls.set_quietly(self._blend, "value", round(100 * overlay.opacity()))

    def _remark(self) -> str:
        if self._logic.history and not self._logic.adjustable:
            return _OTHER_STEPS
        return _OTHER_LANDMARKS if self._logic.landmarks_changed else ""


def _summary(estimate: Estimate) -> tuple[str, str]:
    lines = []
    if count := len(estimate.labels):
        lines.append(
            f"{count} landmark{'s' * (count != 1)}. Expected error: mean {np.mean(estimate.expected_error_mm):.1f} mm, "
            f"largest {np.max(estimate.expected_error_mm):.1f} mm."
        )
        lines.append("That holds for simulated pairs; real errors can be larger.")
    if outside := int(estimate.extrapolated.sum()):
        lines.append(f"{outside} extrapolated (pink): outside the sweep or the MRI, where nothing was matched.")
    lines.append(f"Confidence of the match: {estimate.confidence:.1f}. Below 1 it is refused.")
    return f"Brain shift: {estimate.sweep_shift_mm:.1f} mm on average in the sweep", "\n".join(lines)
