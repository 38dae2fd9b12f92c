"""Stepping with the point agent. It has no Q-values, so its expected error takes their place."""

from collections.abc import Hashable

from deepaction.episode import PLACEMENT, Step
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.step_charts import Values
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from deepaction.slicer_support.panel.widgets import Widget
from DeepActionRegLib.estimate import Estimate
from DeepActionRegLib.logic import DeepActionRegLogic


class StepErrorControls(SteppingControls):
    START_HINT = "Press Step to find the best rigid fit, where the agent begins."
    Q_MIN_REASON = "the next step would be shorter than the least step"
    AXIS = "mm"
    VALUES_TIP = "Means in mm over the agent's support points. The episode ends when a move is below the dashed line."

    _logic: DeepActionRegLogic

    def __init__(self, frame: Widget, logic: DeepActionRegLogic, commands: CommandRunner) -> None:
        super().__init__(frame, logic, commands)
        self._computed: tuple[Hashable, Estimate] | None = None  # with the logic's `step_key`

    @property
    def shows_result(self) -> bool:
        """Whether the selected step is the one that the result was made from."""
        history = self._logic.history
        return history.position == len(history) - 1 and self._logic.adjustable is not None

    @property
    def estimate(self) -> Estimate | None:
        """The landmarks at the selected step, once they are computed."""
        return self._computed[1] if self._computed and self._computed[0] == self._logic.step_key else None

    def _compute_details(self) -> None:
        if not self.shows_result:
            self._computed = self._logic.step_key, self._logic.step_estimate()

    def _show_details(self, title: str) -> Values:
        history, errors = self._logic.history, self._logic.step_errors_mm()
        self._overlay.show(f"Step {history.position}: expected error {errors[history.position]:.1f} mm", {}, None)
        return list(map(_values, history.steps, errors))


def _values(step: Step, error_mm: float) -> dict[str, float]:
    move = {} if step.action == PLACEMENT else {"mean_move": float(step.moved_mm.mean())}
    return {"expected_error": error_mm, **move}
