"""The Q-values as bars in a corner of every 3D view."""

from collections.abc import Mapping
from typing import Any

import vtk

from deepaction.slicer_support.panel.step_charts import action_colour, action_title
from deepaction.slicer_support.views import three_d_views

# In pixels at 72 dots per inch, from the view's top left corner.
_WIDTH, _LINE, _MARGIN = 236, 18, 8
_NAME_X, _BAR_X, _BAR_WIDTH = 24, 104, 80
_WHITE, _GREY = (255, 255, 255), (195, 195, 205)


class ValueOverlay:
    def __init__(self) -> None:
        self._content: object = None
        self._drawn: list[tuple[Any, list[vtk.vtkActor2D]]] = []

    def show(self, title: str, q_values: Mapping[str, float], chosen: str | None) -> None:
        views = three_d_views()
        if (content := (title, dict(q_values), chosen, len(views))) == self._content:
            return
        self.hide()
        self._content = content
        for view in views:
            window = view.renderWindow()
            renderer = window.GetRenderers().GetFirstRenderer()
            actors = _actors(title, q_values, chosen, window.GetDPI() / 72)
            for actor in actors:
                renderer.AddViewProp(actor)
            self._drawn.append((renderer, actors))
            view.scheduleRender()

    def hide(self) -> None:
        for renderer, actors in self._drawn:
            for actor in actors:
                renderer.RemoveViewProp(actor)
        for view in three_d_views() if self._drawn else []:
            view.scheduleRender()
        self._content, self._drawn = None, []


def _actors(title: str, q_values: Mapping[str, float], chosen: str | None, scale: float) -> list[vtk.vtkActor2D]:
    height = _LINE * (len(q_values) + 1) + 10
    placed = [(_box(_WIDTH * scale, height * scale, (20, 22, 34), 0.78), 0.0, height / 2)]
    placed.append((_text(title, _WHITE, bold=True), 8, 14))
    low, high = min([0, *q_values.values()]), max([0, *q_values.values()])
    pixels_per_mm = _BAR_WIDTH / max(high - low, 1e-6)
    for line, (action, q) in enumerate(q_values.items(), 1):
        y, taken = 14 + line * _LINE, action == chosen
        colour = _WHITE if taken else _GREY
        value = _text(f"{q:z.2f}", colour, bold=taken)
        value.GetTextProperty().SetJustificationToRight()
        bar = _box(max(abs(q) * pixels_per_mm, 1) * scale, 10 * scale, action_colour(action))
        placed += [(_text(action_title(action), colour, bold=taken), _NAME_X, y), (value, _WIDTH - 8, y)]
        placed.append((bar, _BAR_X + (min(q, 0) - low) * pixels_per_mm, y))
        if taken:
            placed.append((_shape([(0, -5 * scale), (9 * scale, 0), (0, 5 * scale)], _WHITE), 9, y))
    corner = vtk.vtkCoordinate()
    corner.SetCoordinateSystemToNormalizedViewport()
    corner.SetValue(0, 1)
    for actor, right, down in placed:
        actor.PickableOff()
        actor.GetPositionCoordinate().SetReferenceCoordinate(corner)
        actor.SetPosition((_MARGIN + right) * scale, -(_MARGIN + down) * scale)
    return [actor for actor, _, _ in placed]


def _text(text: str, colour: tuple[int, int, int], bold: bool) -> vtk.vtkTextActor:
    actor = vtk.vtkTextActor()
    actor.SetInput(text)
    style = actor.GetTextProperty()
    style.SetFontSize(13)
    style.SetBold(bold)
    style.SetColor(*(channel / 255 for channel in colour))
    style.SetVerticalJustificationToCentered()
    return actor


def _box(width: float, height: float, colour: tuple[int, int, int], opacity: float = 1) -> vtk.vtkActor2D:
    """Anchored at the middle of its left side."""
    actor = _shape([(0, -height / 2), (width, -height / 2), (width, height / 2), (0, height / 2)], colour)
    actor.GetProperty().SetOpacity(opacity)
    return actor


def _shape(corners: list[tuple[float, float]], colour: tuple[int, int, int]) -> vtk.vtkActor2D:
    points, polygon, outline = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkPolyData()
    polygon.InsertNextCell(len(corners), [points.InsertNextPoint(x, y, 0) for x, y in corners])
    outline.SetPoints(points)
    outline.SetPolys(polygon)
    mapper, actor = vtk.vtkPolyDataMapper2D(), vtk.vtkActor2D()
    mapper.SetInputData(outline)
    actor.SetMapper(mapper)
    actor.GetProperty().SetColor(*(channel / 255 for channel in colour))
    return actor
