"""Stepping with a value network: the Q-values of each step, and the choice of the next action."""

from collections.abc import Hashable
from functools import partial

import qt

from deepaction.episode import Proposal
from deepaction.slicer_support.panel import step_display
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.step_charts import Values, action_colour, action_title
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from deepaction.slicer_support.panel.widgets import Widget, connect_button
from DeepActionSegLib.logic import DeepActionSegLogic


class QValueControls(SteppingControls):
    START_HINT = "Place the template, or press Step."
    Q_MIN_REASON = "no gain reached Q_min"
    AXIS = "Q (mm)"
    TABLE_CAPTION = "Steps taken, each with the Q-values that it was chosen by:"
    VALUES_TIP = "Q is the gain in mm that the agent expects from each action. The one taken is marked."

    def __init__(self, frame: Widget, logic: DeepActionSegLogic, commands: CommandRunner) -> None:
        super().__init__(frame, logic, commands)
        self._computed: tuple[Hashable, Proposal] | None = None  # with the logic's `step_key`
        self._offered: Proposal | None = None  # the proposal that the buttons show
        self._previewed: str | None = None
        self._buttons: dict[str, Widget] = {}
        self.ui.next_frame.visible = True
        connect_button(self.ui.take_button, commands.slot(lambda: logic.step(self._previewed)), "DialogApplyButton")

    def _compute_details(self) -> None:
        self._computed = self._logic.step_key, self._logic.next_proposal()

    def _show_details(self, title: str) -> Values:
        steps, position = self._logic.history.steps, self._logic.history.position
        proposal = self._computed[1] if self._computed and self._computed[0] == self._logic.step_key else None
        self._offer(proposal)
        step, takes_over = steps[position], bool(proposal and proposal.state.level > steps[position].state.level)
        self.ui.next_label.text = (
            f"Next step ({position + 1}){', where the fine mesh takes over' * takes_over}. "
            "★ has the highest Q; click an action to preview it."
        )
        if proposal and (self._previewed or not position):
            heading = f"Next step ({position + 1}): Q in mm"
            self._overlay.show(heading, proposal.q_values, self._previewed or proposal.best)
        else:
            heading = f"Last step ({position}): Q in mm" if step.q_values else title
            self._overlay.show(heading, step.q_values, step.action)
        return [step.q_values for step in steps]

    def _clear_views(self) -> None:
        self._offer(None)
        super()._clear_views()

    def _offer(self, proposal: Proposal | None) -> None:
        """Show a button with its Q-value for each action that could come next."""
        if proposal is not self._offered:
            self._offered, self._previewed = proposal, None
            step_display.hide_preview(self._logic.parameters)
        for action in proposal.moves if proposal else ():
            if action not in self._buttons:
                self._buttons[action] = self._add_button(action)
        for action, button in self._buttons.items():
            button.enabled = proposal is not None and action in proposal.moves
            button.checked = action == self._previewed
            q = proposal.q_values.get(action) if proposal else None
            star = "★ " if proposal and action == proposal.best else ""
            button.text = f"{star}{action_title(action)}\n{'' if q is None else f'Q {q:z.2f}'}"
        self.ui.take_button.enabled = self._previewed is not None

    def _add_button(self, action: str) -> Widget:
        button = qt.QPushButton(action_title(action))
        button.objectName, button.checkable, button.toolTip = f"{action}_button", True, "Preview it."
        connect_button(button, self._commands.slot(partial(self._toggle_preview, action)))
        self.ui.actions_frame.layout().addWidget(button)
        return button

    def _toggle_preview(self, action: str) -> None:
        logic = self._logic
        self._previewed = None if action == self._previewed else action
        if self._offered is None or self._previewed is None:
            step_display.hide_preview(logic.parameters)
        else:
            mesh = logic.preview(action)
            step_display.show_preview(logic.parameters, logic.history, mesh, action_colour(action))
