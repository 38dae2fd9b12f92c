"""Clicks, strokes and lassos in the slice views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import qt
import slicer
import vtk
from PIL import Image, ImageDraw

from deepaction.geometry.transform import transform_points
from deepaction.slicer_support import views

_CLICK_PIXELS = 4  # a hand moves this far in a click
_LASSO_GAP = 0.3  # of its size; a stroke that ends this near its start is closed
_MAX_SAMPLES = 1400  # along each side of a drawing
_PRESSES = "LeftButtonPressEvent", "LeftButtonDoubleClickEvent"  # a quick second click is no wish to enlarge the view


@dataclass(frozen=True, eq=False)
class Drawing:
    """The way of the mouse while its button was down."""

    pixels: np.ndarray  # (N, 2)
    xy_to_world: np.ndarray

    @property
    def is_lasso(self) -> bool:
        size = np.ptp(self.pixels, axis=0).max()
        return bool(size > _CLICK_PIXELS and np.linalg.norm(self.pixels[-1] - self.pixels[0]) < _LASSO_GAP * size)

    @property
    def start(self) -> np.ndarray:
        """(1, 3) in the world."""
        return self._in_world(self.pixels[:1])

    def points(self, step_mm: float) -> np.ndarray:
        """(N, 3) in the world: the click, or points this far apart along the stroke or all over the lasso."""
        low, size = self.pixels.min(axis=0), np.ptp(self.pixels, axis=0)
        if size.max() <= _CLICK_PIXELS:
            return self.start
        step = max(step_mm / np.linalg.norm(self.xy_to_world[:3, 0]), size.max() / _MAX_SAMPLES)
        canvas = Image.new("1", tuple((size / step + 2).astype(int).tolist()))
        pen, path = ImageDraw.Draw(canvas), np.rint((self.pixels - low) / step).ravel().tolist()
        (pen.polygon if self.is_lasso else pen.line)(path, fill=1)
        return self._in_world(low + step * np.argwhere(np.asarray(canvas))[:, ::-1])

    def _in_world(self, pixels: np.ndarray) -> np.ndarray:
        return transform_points(self.xy_to_world, np.insert(pixels, 2, 0, axis=1))


class SliceDrawing:
    """Takes the left mouse button in the slice views, as the Segment Editor's effects do. The rest stays Slicer's."""

    def __init__(self, on_drawn: Callable[[Drawing], None]) -> None:
        self._on_drawn = on_drawn
        self._views: dict[str, Any] = {}
        self._observations: list[tuple[vtk.vtkRenderWindowInteractor, int]] = []
        self._pixels: list[tuple[int, int]] = []
        self._renderer: vtk.vtkRenderer | None = None  # of the view that is being drawn in
        self._trace = vtk.vtkActor2D()
        self._trace.SetMapper(vtk.vtkPolyDataMapper2D())
        self._trace.GetProperty().SetLineWidth(2)

    def start(self, colour: Sequence[float]) -> None:
        """Call it again after a change of layout, which may bring new views."""
        self._trace.GetProperty().SetColor(*colour)
        for name, view in views.slice_views().items():
            if name not in self._views:
                self._views[name], interactor = view, view.renderWindow().GetInteractor()
                view.setViewCursor(qt.QCursor(qt.Qt.CrossCursor))
                view.setDefaultViewCursor(qt.QCursor(qt.Qt.CrossCursor))
                for event in *_PRESSES, "MouseMoveEvent", "LeftButtonReleaseEvent":
                    handler = partial(self._handle, name, len(self._observations))
                    self._observations.append((interactor, interactor.AddObserver(event, handler, 1.0)))

    def stop(self) -> None:
        self._end_trace()
        for interactor, tag in self._observations:
            interactor.RemoveObserver(tag)
        for name, view in views.slice_views().items():
            if name in self._views:
                view.setDefaultViewCursor(qt.QCursor())
                view.unsetViewCursor()
        self._views, self._observations = {}, []

    def _handle(self, name: str, number: int, interactor: vtk.vtkRenderWindowInteractor, event: str) -> None:
        if event in _PRESSES and not (interactor.GetShiftKey() or interactor.GetControlKey() or interactor.GetAltKey()):
            self._end_trace()
            self._renderer = interactor.GetRenderWindow().GetRenderers().GetFirstRenderer()
            self._renderer.AddViewProp(self._trace)
        if self._renderer is None or self._renderer.GetRenderWindow() is not interactor.GetRenderWindow():
            return
        interactor.GetCommand(self._observations[number][1]).AbortFlagOn()
        self._pixels.append(interactor.GetEventPosition())
        xy_to_world = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode").GetXYToRAS()
        drawing = Drawing(np.array(self._pixels, float), slicer.util.arrayFromVTKMatrix(xy_to_world))
        if event == "LeftButtonReleaseEvent":
            self._end_trace()
            self._on_drawn(drawing)
        else:
            self._show_trace(drawing)
        self._views[name].scheduleRender()

    def _show_trace(self, drawing: Drawing) -> None:
        line = vtk.vtkPolyLineSource()
        line.SetNumberOfPoints(len(drawing.pixels))
        for number, pixel in enumerate(drawing.pixels):
            line.SetPoint(number, *pixel, 0)
        line.SetClosed(drawing.is_lasso)
        self._trace.GetMapper().SetInputConnection(line.GetOutputPort())

    def _end_trace(self) -> None:
        if self._renderer is not None:
            self._renderer.RemoveViewProp(self._trace)
        self._renderer, self._pixels = None, []
