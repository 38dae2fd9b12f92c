"""The table and the plot of Q, or of other values, over the steps."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import qt

from deepaction.episode import Step
from deepaction.slicer_support.panel.widgets import Table, Widget

Values = Sequence[Mapping[str, float]]  # for each step, by name

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    "translation": (86, 180, 233),
    "scaling": (230, 159, 0),
    "rotation": (204, 121, 167),
    "non_rigid": (0, 158, 115),
    "expected_error": (213, 94, 0),
    "mean_move": (0, 114, 178),
}
_HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 150, 36, 26, 10, 20
_SHARPNESS = 2  # pixels drawn for each one of the layout, for high-resolution screens


def action_title(action: str) -> str:
    return action.replace("non_", "non-").replace("_", " ").capitalize()


def action_colour(action: str) -> tuple[int, int, int]:
    return _COLOURS.get(action, (150, 150, 150))


class StepTable(Table):
    def __init__(self, table: Widget, on_choice: Callable[[int], None]) -> None:
        super().__init__(table, lines=7)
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
        names = _value_names(values)
        self.set_shape(["Action", *map(action_title, names)], len(steps))
        for column in range(min(2, 1 + len(names))):  # the longest texts are in these
            self.widget.horizontalHeader().setSectionResizeMode(column, qt.QHeaderView.ResizeToContents)
        fine = {n for n, step in enumerate(steps) if step.state.level}
        self.widget.setVerticalHeaderLabels([f"{row}{' fine' * (row in fine)}" for row in range(self.widget.rowCount)])
        for row, step in enumerate(steps):
            if names != self._names or self._steps[row : row + 1] != [step]:
                self.set_cell(row, 0, action_title(step.action))
                for column, name in enumerate(names, 1):
                    text = f"{values[row][name]:z.2f}" if name in values[row] else ""
                    self.set_cell(row, column, text, action_colour(name) if name == step.action else None)
        self._steps, self._names = steps, names


class StepPlot:
    """Drawn inside the panel, so that the user's layout of views stays as it is."""

    def __init__(self, label: Widget, axis: str) -> None:
        self.widget, self._axis = label, axis
        self.widget.setFixedHeight(_HEIGHT)
        self._content: object = None

    def show(self, steps: list[Step], values: Values, position: int, q_min: float) -> None:
        width = max(self.widget.width, 200)
        if (content := (steps, position, q_min, width)) != self._content:
            self._content = content
            picture = qt.QPixmap(width * _SHARPNESS, _HEIGHT * _SHARPNESS)
            picture.fill(self.widget.palette.color(qt.QPalette.Base))
            painter = qt.QPainter()
            painter.begin(picture)
            try:
                painter.setRenderHint(qt.QPainter.Antialiasing)
                painter.scale(_SHARPNESS, _SHARPNESS)
                self._draw(painter, width, steps, values, position, q_min)
            finally:
                painter.end()
            self.widget.setPixmap(picture)

    def _draw(
        self, painter: qt.QPainter, width: int, steps: list[Step], values: Values, position: int, q_min: float
    ) -> None:
        every = [q_min, 0, *(q for row in values for q in row.values())]
        low, high, last = min(every), max(*every, 0.1), max(len(steps) - 1, 1)

        def height_of(q: float) -> float:
            return _TOP + (high - q) / (high - low) * (_HEIGHT - _TOP - _BOTTOM)

        def at(index: float, q: float) -> qt.QPointF:
            return qt.QPointF(_LEFT + index / last * (width - _LEFT - _RIGHT), height_of(q))

        def use_pen(colour: qt.QColor, thickness: float = 1, style: int = qt.Qt.SolidLine) -> None:
            pen = qt.QPen(colour)
            pen.setWidthF(thickness)
            pen.setStyle(style)
            painter.setPen(pen)

        font = qt.QFont(self.widget.font)
        font.setPixelSize(11)
        painter.setFont(font)
        ink, faint = self.widget.palette.color(qt.QPalette.Text), qt.QColor(128, 128, 128, 70)
        use_pen(faint, 7)
        painter.drawLine(at(position, low), at(position, high))
        ticks, actions = _ticks(low, high), _value_names(values)
        keys = {action: 64 + column * (width - 64) / len(actions) for column, action in enumerate(actions)}
        use_pen(faint)
        for q in ticks:
            painter.drawLine(at(0, q), at(last, q))
        use_pen(ink)
        for q in ticks:
            painter.drawText(qt.QPointF(4, height_of(q) + 4), f"{q:g}")
        for action, key_x in keys.items():
            painter.drawText(qt.QPointF(key_x + 7, 14), action_title(action))
        for index in range(0, last + 1, 1 + last // 12):
            painter.drawText(qt.QPointF(at(index, 0).x() - 4, _HEIGHT - 5), str(index))
        painter.drawText(qt.QPointF(4, 14), self._axis)
        use_pen(ink, 1, qt.Qt.DashLine)
        painter.drawLine(at(0, q_min), at(last, q_min))
        if first_fine := next((n for n, step in enumerate(steps) if step.state.level), 0):
            top = at(first_fine - 0.5, high)
            painter.drawText(qt.QPointF(top.x() + 3, top.y() + 10), "Fine")
            use_pen(ink, 1, qt.Qt.DotLine)
            painter.drawLine(top, at(first_fine - 0.5, low))

        for action, key_x in keys.items():
            colour = qt.QColor(*action_colour(action))
            points = {n: at(n, row[action]) for n, row in enumerate(values) if action in row}
            use_pen(colour, 1.6)
            painter.setBrush(qt.QBrush(colour))
            for start, end in pairwise(points.values()):
                painter.drawLine(start, end)
            marked = [point for n, point in points.items() if steps[n].action == action or not steps[n].q_values]
            for dot in [qt.QPointF(key_x, 10), *marked]:
                painter.drawEllipse(dot, 2.6, 2.6)


def _ticks(low: float, high: float) -> list[float]:
    """A few round values in the range."""
    decade = 10.0 ** np.floor(np.log10((high - low) / 4))
    spacing = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor * 5 >= high - low)
    return [float(n * spacing) for n in range(int(np.ceil(low / spacing)), int(np.floor(high / spacing)) + 1)]


def _value_names(values: Values) -> list[str]:
    return list(dict.fromkeys(name for row in values for name in row))
