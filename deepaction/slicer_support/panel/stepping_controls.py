"""The buttons and the timeline that step through an episode, with the table and the plot of its steps."""

from collections.abc import Hashable
from contextlib import suppress
from typing import ClassVar

import qt
import slicer

from deepaction.episode import CORRECTION, PLACEMENT, Q_MIN, T_MAX
from deepaction.errors import DeepActionError, InputError
from deepaction.slicer_support.history import RESUMED, STOPPED
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import step_display
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.step_charts import StepPlot, StepTable, Values, action_title
from deepaction.slicer_support.panel.value_overlay import ValueOverlay
from deepaction.slicer_support.panel.widgets import (
    SHARED_UI,
    Widget,
    connect_button,
    load_ui,
    set_icon,
    set_quietly,
    set_text,
)
from deepaction.slicer_support.stepping_logic import SteppingLogic

_PLAY_INTERVAL_MS = 400


class SteppingControls:
    """Each module has a subclass, which says what is shown of a step."""

    START_HINT: ClassVar[str]  # shown while there is no episode
    Q_MIN_REASON: ClassVar[str]  # why the agent ended the episode by itself
    AXIS: ClassVar[str]  # the plot's
    TABLE_CAPTION: ClassVar[str] = ""
    VALUES_TIP: ClassVar[str]  # explains the table and the plot

    def __init__(self, frame: Widget, logic: SteppingLogic, commands: CommandRunner) -> None:
        self._logic, self._commands, self._overlay = logic, commands, ValueOverlay()
        self._details_key: Hashable = None  # the logic's `step_key` when the details were last computed
        self._in_toolbar: Node | None = None  # the browser that was last handed to the Sequences toolbar
        self._timer = qt.QTimer()
        self._timer.setInterval(_PLAY_INTERVAL_MS)
        self._timer.connect("timeout()", self._play_one)

        self.ui = ui = load_ui(SHARED_UI / "Stepping.ui", frame)[1]
        connect_button(ui.reset_button, commands.slot(logic.reset), "MediaSkipBackward", "Alt+Home")
        connect_button(ui.back_button, commands.slot(logic.back), "MediaSeekBackward", "Alt+Left")
        connect_button(ui.play_button, self._toggle_play, "MediaPlay", "Alt+Down")
        connect_button(ui.step_button, commands.slot(logic.step), "MediaSeekForward", "Alt+Right")
        connect_button(ui.run_button, commands.slot(logic.run_to_end), "MediaSkipForward", "Alt+End")
        connect_button(ui.stop_button, commands.slot(logic.stop_here), "MediaStop")
        ui.timeline_slider.connect("valueChanged(int)", self._go_to)
        set_text(ui.steps_caption, self.TABLE_CAPTION)
        ui.steps_table.toolTip = ui.plot_label.toolTip = self.VALUES_TIP
        self._table, self._plot = StepTable(ui.steps_table, self._go_to), StepPlot(ui.plot_label, self.AXIS)

    # What a module implements

    def _compute_details(self) -> None:
        """Run the engine for what is shown of the selected step."""
        raise NotImplementedError

    def _show_details(self, title: str) -> Values:
        """Show the selected step's details, and return each step's values for the table and the plot."""
        raise NotImplementedError

    # For the panel

    def compute_details(self) -> None:
        """Once for each step that is selected."""
        logic = self._logic

        def compute() -> None:
            # A saved episode can be looked through without its model. Taking a step will name what is missing.
            with suppress(DeepActionError):
                self._compute_details()

        if logic.history and logic.step_key != self._details_key:
            self._details_key = logic.step_key
            self._commands.run(compute, notify=False)

    def show(self) -> None:
        """Bring the controls and the views up to date."""
        ui, logic, history = self.ui, self._logic, self._logic.history
        steps, position = history.steps, history.position
        ui.reset_button.enabled = ui.timeline_slider.enabled = len(steps) > 1
        ui.back_button.enabled = position > 0
        ui.step_button.enabled = ui.run_button.enabled = logic.can_step
        ui.play_button.enabled = logic.can_step or len(steps) > 1
        ui.stop_button.enabled = bool(steps) and (position < len(steps) - 1 or not history.end_reason)
        set_quietly(ui.timeline_slider, "maximum", max(len(steps) - 1, 0))
        set_quietly(ui.timeline_slider, "value", position)
        set_text(ui.ending_label, self._ending())
        ui.step_details_frame.visible = bool(steps)
        if not steps:
            ui.position_label.text = self.START_HINT
            self._clear_views()
            return
        step = steps[position]
        title = f"Step {position} of {len(steps) - 1}: {action_title(step.action).lower()}"
        fine = " on the fine mesh" * bool(step.state.level)
        ui.position_label.text = (
            f"{title}{fine}, moved up to {step.moved_mm.max():.1f} mm." if position else f"{title}."
        )
        step_display.show_step(logic.parameters, history)
        if history.browser is not self._in_toolbar:  # once, so that the user can close the toolbar or choose another
            self._in_toolbar = history.browser
            slicer.modules.sequences.showSequenceBrowser(history.browser)
        values = self._show_details(title)
        self._table.show(steps, values, position)
        ui.plot_label.visible = any(values)
        self._plot.show(steps, values, position, self._q_min())

    def hide(self) -> None:
        """Stop playing, and take the steps out of the views."""
        self.pause()
        self._clear_views()

    def pause(self) -> None:
        self._set_playing(False)

    def _ending(self) -> str:
        history = self._logic.history
        if history.end_reason is None:
            return ""
        if history.end_reason == RESUMED:
            return "Restored from the result. The steps that led to it are not kept."
        reason = {Q_MIN: self.Q_MIN_REASON, T_MAX: "t_max allows no more", STOPPED: "you stopped it"}[
            history.end_reason
        ]
        count = sum(step.action not in (PLACEMENT, CORRECTION) for step in history.steps)
        return f"It ended after {count} action{'s' * (count != 1)}, as {reason}."

    def _q_min(self) -> float:
        try:
            return self._logic.settings.current.q_min
        except InputError:  # the scene's model is not on this computer; its steps can still be shown
            return 0

    def _clear_views(self) -> None:
        self._details_key = self._in_toolbar = None
        self._overlay.hide()
        step_display.hide_step(self._logic.parameters)

    def _go_to(self, index: int) -> None:
        self._logic.history.position = index

    def _set_playing(self, playing: bool) -> None:
        if playing != self._timer.isActive():
            (self._timer.start if playing else self._timer.stop)()
            self.ui.play_button.text = "Pause" if playing else "Play"
            set_icon(self.ui.play_button, "MediaPause" if playing else "MediaPlay")

    def _toggle_play(self) -> None:
        self._set_playing(not self._timer.isActive())
        if self._timer.isActive() and self._logic.can_step:
            self._play_one()
        elif self._timer.isActive():
            self._go_to(0)

    def _play_one(self) -> None:
        if not self._commands.busy and not (self._commands.run(self._logic.step) and self._logic.can_step):
            self.pause()
