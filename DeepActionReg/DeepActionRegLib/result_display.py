"""The result in the panel: its summary, and the switch between before and after."""

from collections.abc import Callable
from functools import partial

import qt

from deepaction.slicer_support import views
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.result_labels import ResultLabels
from DeepActionRegLib import overlay
from DeepActionRegLib.estimate import Estimate
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.match_view import CHECKERBOARD, COLOUR, EDGES, MatchView
from DeepActionRegLib.result_nodes import copy_look

_OTHER_IMAGES = (
    "The correction in the scene is not for the chosen images as they lie now. Click Correct brain shift to replace it."
)
_OTHER_LANDMARKS = "The corrected landmarks are not those chosen now. Click Correct brain shift to update them."
_OTHER_STEPS = "The correction in the scene is from an earlier run. It is replaced when these steps end."
_VIEWS = {
    COLOUR: "The ultrasound in amber over the MRI.",
    EDGES: "The MRI's edges over the grey ultrasound. They should run along both sides of its bright sulci.",
    CHECKERBOARD: "Squares of both images in turn. Sulci should run on from one square into the next.",
}


class ResultDisplay:
    def __init__(
        self, logic: DeepActionRegLogic, activity: Activity, labels: ResultLabels, on_change: Callable[[], None]
    ) -> None:
        self._logic, self._labels, self._view = logic, labels, MatchView()
        before, after = (activity.command(partial(self.switch, corrected)) for corrected in (False, True))
        self._before = controls.button("Before", "Show the MRI as it was", before, checkable=True, keys="Alt+PgUp")
        self._after = controls.button("After", "Show the corrected MRI", after, checkable=True, keys="Alt+PgDown")
        self._blend = qt.QSlider(qt.Qt.Horizontal)
        self._blend.objectName, self._blend.maximum = "Blend", 100
        self._blend.toolTip = "How strongly the ultrasound shows over the MRI."
        self._blend.connect("valueChanged(int)", lambda percent: overlay.set_opacity(percent / 100))
        self._modes = {
            mode: controls.button(mode, tip, activity.command(partial(self._choose_view, mode)), checkable=True)
            for mode, tip in _VIEWS.items()
        }
        self.spheres = controls.check_box("Spheres", "Draw each landmark's error bound.", lambda _: on_change())
        self.spheres.checked = True
        self.widget = controls.form(
            controls.row(self._before, self._after, qt.QLabel("  Ultrasound:"), self._blend),
            controls.row(*self._modes.values(), self.spheres),
        )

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
            self._show_view()

    def hide(self) -> None:
        self._view.hide(self._logic.parameters, self._logic.inputs["Ultrasound"])

    def _choose_view(self, mode: str) -> None:
        self._view.mode = mode
        self.switch(corrected=not self.shows_before)

    def _show_view(self) -> None:
        logic = self._logic
        if logic.current:
            self._view.show(logic.parameters, logic.inputs.pair, logic.results.volume)
        else:
            self.hide()

    def show(self) -> None:
        logic, current = self._logic, self._logic.current
        if current:
            self._labels.show(*_summary(current.estimate), self._remark())
        else:
            self._labels.show(remark=_OTHER_IMAGES if logic.correction else "")
        self.widget.visible = current is not None
        self._show_view()
        for mode, button in self._modes.items():
            button.checked = mode == self._view.mode
        self._after.enabled = logic.results.volume is not None
        self._before.checked = views.shown_volume() is logic.inputs["MRI"]
        self._after.checked = self._after.enabled and views.shown_volume() is logic.results.volume
        controls.set_quietly(self._blend, "value", round(100 * overlay.opacity()))

    def _remark(self) -> str:
        if self._logic.history and not self._logic.adjustable:
            return _OTHER_STEPS
        return _OTHER_LANDMARKS if self._logic.landmarks_changed else ""


def _summary(estimate: Estimate) -> tuple[str, str]:
    bound, *lines = estimate.summary()
    if count := len(estimate.labels):
        lines.insert(0, f"{count} landmark{'s' * (count != 1)}. 19 times in 20, the true place lies within the bound.")
    if outside := int(estimate.extrapolated.sum()):
        lines.append(f"{outside} extrapolated (pink): outside the sweep or the MRI, where nothing was matched.")
    return bound, "\n".join(lines)
