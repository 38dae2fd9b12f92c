"""The steps of an agent with a value network: its Q-values, and the choice of the next action."""

from functools import partial

from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.action_picker import ActionPicker
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.step_plot import StepPlot
from deepaction.slicer_support.panel.step_table import StepTable
from deepaction.slicer_support.panel.value_overlay import ValueOverlay
from deepaction.slicer_support.panel.wording import action_title
from deepaction.slicer_support.stepping_logic import SteppingLogic


class ValueDetails:
    start_hint = "Place the template, or press Step."
    spent = "no Q reaches Q_min"

    def __init__(self, logic: SteppingLogic, activity: Activity) -> None:
        self._logic, self._picker, self._overlay = logic, ActionPicker(logic, activity), ValueOverlay()
        tip = "Q is the gain in mm that the agent expects from each action. The one taken is marked."
        self._table = StepTable(tip, partial(setattr, logic.history, "position"))
        self._plot = StepPlot("Q (mm)", "Q in mm over the steps. A dot marks the action taken, the dashed line Q_min.")
        self.widget = controls.form(self._picker.widget, self._table.widget, self._plot.widget)

    def look(self) -> None:
        self._logic.look_ahead()

    def show(self, title: str) -> None:
        steps, position, outlook = self._logic.history.steps, self._logic.history.position, self._logic.outlook
        step, values = steps[position], [step.q_values for step in steps]
        self._picker.show(outlook)
        if outlook and self._picker.selected:
            preview = f"Preview: {action_title(self._picker.selected).lower()}"
            self._overlay.show(f"{preview} (Q in mm)", outlook.q_values, self._picker.selected)
        elif outlook and outlook.q_values and not position:
            self._overlay.show("First action (Q in mm)", outlook.q_values, outlook.best)
        else:
            self._overlay.show(f"Step {position} (Q in mm)" if step.q_values else title, step.q_values, step.action)
        self._table.show(steps, values, position)
        self._plot.widget.visible = any(values)
        self._plot.show(steps, values, position, self._logic.q_min_to_show)

    def clear(self) -> None:
        self._picker.show(None)
        self._overlay.hide()
