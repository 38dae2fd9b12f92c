"""The plot of Q, or of other values, over the steps."""

from itertools import pairwise

import numpy as np
import qt

from deepaction.episode import Step
from deepaction.slicer_support.panel.step_table import Values, value_names
from deepaction.slicer_support.panel.wording import action_colour, action_title

_HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 150, 36, 26, 10, 20
_SHARPNESS = 2  # pixels drawn for each one of the layout, for high-resolution screens


class StepPlot:
    """Drawn inside the panel, so that the user's layout of views stays as it is."""

    def __init__(self, axis: str, tip: str) -> None:
        self._axis = axis
        self.widget = qt.QLabel()
        self.widget.objectName, self.widget.scaledContents = "Plot", True
        self.widget.toolTip = tip
        self.widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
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
        ticks, actions = _ticks(low, high), value_names(values)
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
