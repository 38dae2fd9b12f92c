"""The next action: every one on offer with its Q-value, to preview as a ghost and to take."""

from functools import partial

from deepaction.episode import Proposal
from deepaction.slicer_support import step_display
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.controls import Widget
from deepaction.slicer_support.panel.wording import action_colour, action_title
from deepaction.slicer_support.stepping_logic import SteppingLogic


class ActionPicker:
    def __init__(self, logic: SteppingLogic, activity: Activity) -> None:
        self._logic, self._activity = logic, activity
        self._outlook: Proposal | None = None
        self._buttons: dict[str, Widget] = {}
        self._row = controls.row()
        self.selected: str | None = None
        tip = "Take the previewed action instead of the agent's choice. It replaces any later steps."
        self._take = controls.button("Take this action", tip, activity.command(lambda: logic.step(self.selected)))
        hint = controls.label("Next", "Next action. ★ is the agent's choice; click any to preview it.")
        self.widget = controls.form(hint, self._row, self._take)

    def show(self, outlook: Proposal | None) -> None:
        if outlook is not self._outlook:
            self._outlook, self.selected = outlook, None
            step_display.hide_ghost(self._logic.history)
        for action in outlook.moves if outlook else ():
            if action not in self._buttons:
                select = self._activity.command(partial(self._select, action))
                self._buttons[action] = controls.button(action_title(action), "Preview it.", select, checkable=True)
                self._row.layout().addWidget(self._buttons[action])
        for action, button in self._buttons.items():
            button.enabled = outlook is not None and action in outlook.moves
            button.checked = action == self.selected
            q = outlook.q_values.get(action) if outlook else None
            star = "★ " if outlook and action == outlook.best else ""
            button.text = f"{star}{action_title(action)}\n{'' if q is None else f'Q {q:z.2f}'}"
        self._take.enabled = self.selected is not None

    def _select(self, action: str) -> None:
        self.selected = None if action == self.selected else action
        if self._outlook is None or self.selected is None:
            step_display.hide_ghost(self._logic.history)
        else:
            step_display.show_ghost(self._logic.history, self._logic.preview(action), action_colour(action))
