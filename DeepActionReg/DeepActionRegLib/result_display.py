"""The result in the panel: its summary, and the switch between before and after."""

from functools import partial

from deepaction.slicer_support import views
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button, set_quietly
from DeepActionRegLib import overlay
from DeepActionRegLib.estimate import Estimate
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.match_view import CHECKERBOARD, COLOUR, EDGES, MatchView
from DeepActionRegLib.result_nodes import copy_display

_OTHER_IMAGES = (
    "The correction in the scene is not for the chosen images as they lie now. Click Correct brain shift to replace it."
)
_OTHER_LANDMARKS = "The corrected landmarks are not those chosen now. Click Correct brain shift to update them."
_OTHER_STEPS = "The correction in the scene is from an earlier run. It is replaced when these steps end."


class ResultDisplay:
    def __init__(self, ui: Ui, logic: DeepActionRegLogic, commands: CommandRunner) -> None:
        self._ui, self._logic, self._view = ui, logic, MatchView()
        self._before, self._after = ui.before_button, ui.after_button
        connect_button(self._before, commands.slot(partial(self.switch, False)), keys="Alt+PgUp")
        connect_button(self._after, commands.slot(partial(self.switch, True)), keys="Alt+PgDown")
        ui.blend_slider.connect("valueChanged(int)", lambda percent: overlay.set_opacity(percent / 100))
        self._modes = {COLOUR: ui.colour_button, EDGES: ui.edges_button, CHECKERBOARD: ui.checkerboard_button}
        for mode, button in self._modes.items():
            connect_button(button, commands.slot(partial(self._choose_view, mode)))

    @property
    def shows_before(self) -> bool:
        return self._logic.results.volume is not None and views.shown_volume() is self._logic.inputs["MRI"]

    def switch(self, corrected: bool) -> None:
        """Show the sweep over the corrected MRI, or over the original."""
        mri, sweep, warped = self._logic.inputs["MRI"], self._logic.inputs["Ultrasound"], self._logic.results.volume
        if mri is not None and sweep is not None and self._logic.inputs.signature:
            if corrected and warped:
                copy_display(mri, warped)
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

    def texts(self) -> tuple[str, str, str]:
        """The headline, the details and a warning."""
        if current := self._logic.current:
            return *_summary(current.estimate), self._remark()
        return "", "", _OTHER_IMAGES if self._logic.correction else ""

    def show(self) -> None:
        logic = self._logic
        self._ui.compare_frame.visible = logic.current is not None
        self._show_view()
        for mode, button in self._modes.items():
            button.checked = mode == self._view.mode
        self._after.enabled = logic.results.volume is not None
        self._before.checked = views.shown_volume() is logic.inputs["MRI"]
        self._after.checked = self._after.enabled and views.shown_volume() is logic.results.volume
        set_quietly(self._ui.blend_slider, "value", round(100 * overlay.opacity()))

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
