"""The table of Q, or of other values, over the steps."""

from collections.abc import Callable, Mapping, Sequence

from deepaction.episode import Step
from deepaction.slicer_support.panel.table import Table
from deepaction.slicer_support.panel.wording import action_colour, action_title

Values = Sequence[Mapping[str, float]]  # for each step, by name


def value_names(values: Values) -> list[str]:
    return list(dict.fromkeys(name for row in values for name in row))


class StepTable(Table):
    def __init__(self, tip: str, on_choice: Callable[[int], None], lines: int = 7) -> None:
        super().__init__("Steps", tip, lines)
        self.widget.connect("currentCellChanged(int,int,int,int)", lambda row: on_choice(row))
        self._steps: list[Step] = []
        self._names: list[str] = []

    def show(self, steps: list[Step], values: Values, position: int) -> None:
        table = self.widget
        was_blocked = table.blockSignals(True)
        if steps != self._steps:
            self._fill(steps, values)
        if steps:
            table.setCurrentCell(position, 0)
        table.blockSignals(was_blocked)

    def _fill(self, steps: list[Step], values: Values) -> None:
        names = value_names(values)
        self.lay_out(["Action", *map(action_title, names)], len(steps))
        self.widget.setVerticalHeaderLabels([str(row) for row in range(self.widget.rowCount)])
        for row, step in enumerate(steps):
            if names != self._names or self._steps[row : row + 1] != [step]:
                self.put(row, 0, action_title(step.action))
                for column, name in enumerate(names, 1):
                    text = f"{values[row][name]:z.2f}" if name in values[row] else ""
                    self.put(row, column, text, action_colour(name) if name == step.action else None)
        self._steps, self._names = steps, names
