"""The buttons and timeline that step through an episode, and everything that shows its steps."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Protocol

import qt
import slicer

from deepaction.errors import DeepActionError
from deepaction.slicer_support import step_display
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.controls import Widget
from deepaction.slicer_support.panel.wording import action_title, ending
from deepaction.slicer_support.stepping_logic import SteppingLogic
from deepaction.slicer_support.torch_setup import torch_installed

_PLAY_INTERVAL_MS = 400


class StepDetails(Protocol):
    """What a module shows of the steps below the timeline, and in the views."""

    widget: Widget
    start_hint: str
    spent: str  # why the agent ended an episode of its own accord

    def look(self) -> None:
        """Compute what there is to show of the selected step."""

    def show(self, title: str) -> None: ...

    def clear(self) -> None: ...


class SteppingControls:
    def __init__(self, logic: SteppingLogic, activity: Activity, details: StepDetails) -> None:
        self._logic, self._activity, self._details = logic, activity, details
        self._looked_from: Hashable = None
        self._in_toolbar: Node | None = None  # the browser that was last handed to the Sequences toolbar
        self._timer = qt.QTimer()
        self._timer.setInterval(_PLAY_INTERVAL_MS)
        self._timer.connect("timeout()", self._play_one)

        button, command = controls.button, activity.command
        self._reset = button("Reset", "Drop all steps, back to the placement", command(logic.reset), keys="Alt+Home")
        self._back = button("Back", "Show the step before", command(logic.back), keys="Alt+Left")
        self._play = button("Play", "Step on and on, or pause", self._toggle_play, keys="Alt+Down")
        self._step = button("Step", "Take the next action", command(logic.step), keys="Alt+Right")
        self._run = button("Run to end", "Take all remaining actions", command(logic.run_to_end), keys="Alt+End")
        self._stop = button("Stop here", "Make the step shown the result.", command(logic.stop_here))
        self._timeline = qt.QSlider(qt.Qt.Horizontal)
        self._timeline.objectName, self._timeline.pageStep = "Timeline", 1
        self._timeline.setTickPosition(qt.QSlider.TicksBelow)
        self._timeline.connect("valueChanged(int)", self._go_to)
        self._position, self._ending = controls.label("Position"), controls.label("Ending")
        self.widget = controls.form(
            controls.row(self._reset, self._back, self._play, self._step, self._run),
            controls.row(self._timeline, self._stop),
            self._position,
            self._ending,
            details.widget,
        )

    def look_ahead(self) -> None:
        """Work out the details, once for each step shown."""
        logic = self._logic

        def look() -> None:
            # A saved episode can be looked through without its model. Taking a step will name what is missing.
            with suppress(DeepActionError):
                self._details.look()

        if logic.history and logic.viewpoint != self._looked_from and torch_installed():
            self._looked_from = logic.viewpoint
            self._activity.perform(look, announce=False)

    def show(self) -> None:
        """Bring the controls and the views up to date."""
        logic, history = self._logic, self._logic.history
        steps, position = history.steps, history.position
        self._reset.enabled = len(steps) > 1
        self._back.enabled = position > 0
        self._step.enabled = self._run.enabled = logic.can_step
        self._play.enabled = logic.can_step or len(steps) > 1
        self._stop.enabled = bool(steps) and (position < len(steps) - 1 or not logic.end_reason)
        self._timeline.enabled = len(steps) > 1
        controls.set_quietly(self._timeline, "maximum", max(len(steps) - 1, 0))
        controls.set_quietly(self._timeline, "value", position)
        self._ending.text = ending(steps, logic.end_reason, self._details.spent)
        self._ending.visible, self._details.widget.visible = bool(logic.end_reason), bool(steps)
        if not steps:
            self._position.text = self._details.start_hint
            self._clear_views()
            return
        step = steps[position]
        title = f"Step {position} of {len(steps) - 1}: {action_title(step.action).lower()}"
        self._position.text = f"{title}, moved up to {step.moved_mm.max():.1f} mm" if position else title
        step_display.show_step(history)
        if history.browser is not self._in_toolbar:  # once, so that the user can close the toolbar or choose another
            self._in_toolbar = history.browser
            slicer.modules.sequences.showSequenceBrowser(history.browser)
        self._details.show(title)

    def hide(self) -> None:
        """Stop playing, and take the steps out of the views."""
        self.pause()
        self._clear_views()

    def pause(self) -> None:
        self._timer.stop()
        self._play.text = "Play"

    def _clear_views(self) -> None:
        self._looked_from = self._in_toolbar = None
        self._details.clear()
        step_display.hide_step(self._logic.history)

    def _go_to(self, index: int) -> None:
        self._logic.history.position = index

    def _toggle_play(self) -> None:
        if self._timer.isActive():
            self.pause()
            return
        self._timer.start()
        self._play.text = "Pause"
        if self._logic.can_step:
            self._play_one()
        else:
            self._go_to(0)

    def _play_one(self) -> None:
        if not self._activity.busy and not (self._activity.perform(self._logic.step) and self._logic.can_step):
            self.pause()
