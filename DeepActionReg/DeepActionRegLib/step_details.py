"""The steps of the point agent. It has no Q-values, so its expected error takes their place."""

from collections.abc import Hashable
from functools import partial

from deepaction.episode import PLACEMENT, Step
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.step_plot import StepPlot
from deepaction.slicer_support.panel.step_table import StepTable
from deepaction.slicer_support.panel.value_overlay import ValueOverlay
from DeepActionRegLib.estimate import Estimate
from DeepActionRegLib.logic import DeepActionRegLogic


class ErrorDetails:
    start_hint = "Press Step to find the best rigid fit, where the agent begins."
    spent = "the steps have died out"

    def __init__(self, logic: DeepActionRegLogic) -> None:
        self._logic, self._overlay = logic, ValueOverlay()
        self._looked: tuple[Hashable, Estimate] | None = None
        tip = "Means in mm over the agent's support points, which lie throughout the sweep."
        self._table = StepTable(tip, partial(setattr, logic.history, "position"), lines=6)
        self._plot = StepPlot("mm", f"{tip} The episode ends when the next move would lie below the dashed line.")
        self.widget = controls.form(self._table.widget, self._plot.widget)

    @property
    def shows_result(self) -> bool:
        history = self._logic.history
        return history.position == len(history) - 1 and self._logic.adjustable is not None

    @property
    def estimate(self) -> Estimate | None:
        """The landmarks at the selected step, once they are known."""
        return self._looked[1] if self._looked and self._looked[0] == self._logic.viewpoint else None

    def look(self) -> None:
        if not self.shows_result:
            self._looked = self._logic.viewpoint, self._logic.step_estimate()

    def show(self, title: str) -> None:
        steps, position = self._logic.history.steps, self._logic.history.position
        values = list(map(_values, steps, self._logic.step_errors_mm()))
        self._overlay.show(f"Step {position}: expected error {values[position]['expected_error']:.1f} mm", {}, None)
        self._table.show(steps, values, position)
        self._plot.show(steps, values, position, self._logic.q_min_to_show)

    def clear(self) -> None:
        self._overlay.hide()


def _values(step: Step, error_mm: float) -> dict[str, float]:
    move = {} if step.action == PLACEMENT else {"mean_move": float(step.moved_mm.mean())}
    return {"expected_error": error_mm, **move}
