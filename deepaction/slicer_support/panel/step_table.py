"""The table of Q over the steps."""

from collections.abc import Callable, Sequence

import qt

from deepaction.agent.episode import Step
from deepaction.slicer_support.panel.controls import Widget
from deepaction.slicer_support.panel.wording import action_colour, action_title


def valued_actions(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(action for step in steps for action in step.q_values))


class StepTable:
    def __init__(self, on_choice: Callable[[int], None]) -> None:
        self.widget = table = qt.QTableWidget()
        table.objectName = "Steps"
        table.toolTip = "Q is the gain in mm that the agent expects from each action. The one taken is marked."
        table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        table.horizontalHeader().highlightSections = False
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 5)
        table.setFixedHeight(7 * (table.fontMetrics().height() + 5) + 10)
        table.connect("currentCellChanged(int,int,int,int)", lambda row: on_choice(row))
        self._steps: list[Step] = []
        # Cells are kept and reused: whether Qt or Python owns them differs between versions of PythonQt.
        self._cells: dict[tuple[int, int], Widget] = {}

    def show(self, steps: list[Step], position: int) -> None:
        table = self.widget
        was_blocked = table.blockSignals(True)
        if steps != self._steps:
            self._fill(steps)
        if steps:
            table.setCurrentCell(position, 0)
        table.blockSignals(was_blocked)

    def _fill(self, steps: list[Step]) -> None:
        table, actions = self.widget, valued_actions(steps)
        table.rowCount = max(table.rowCount, len(steps))
        table.columnCount = max(table.columnCount, 1 + len(actions))
        table.setHorizontalHeaderLabels(["Action", *map(action_title, actions)])
        table.setVerticalHeaderLabels([str(row) for row in range(table.rowCount)])
        for row in range(table.rowCount):
            table.setRowHidden(row, row >= len(steps))
        for row, step in enumerate(steps):
            if self._steps[row : row + 1] != [step]:
                self._cell(row, 0).setText(action_title(step.action))
                for column, action in enumerate(actions, 1):
                    cell, taken = self._cell(row, column), action == step.action
                    cell.setText(f"{step.q_values[action]:z.2f}" if action in step.q_values else "")
                    cell.setBackground(qt.QBrush(qt.QColor(*action_colour(action), 110 if taken else 0)))
        self._steps = steps

    def _cell(self, row: int, column: int) -> Widget:
        if (row, column) not in self._cells:
            self._cells[row, column] = cell = qt.QTableWidgetItem()
            cell.setTextAlignment(qt.Qt.AlignCenter)
            self.widget.setItem(row, column, cell)
        return self._cells[row, column]
