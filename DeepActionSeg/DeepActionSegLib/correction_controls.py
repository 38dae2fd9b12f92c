"""Adding, moving and removing correction points."""

from collections.abc import Iterator

from deepaction.organs import spoken
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.hiding import HiddenPointLists
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from DeepActionSegLib.logic import DeepActionSegLogic

_HIDDEN = HiddenPointLists()  # outlives a panel, so that after Reload the new one can show the points again


class CorrectionControls:
    def __init__(self, logic: DeepActionSegLogic, activity: Activity) -> None:
        self._logic, self._activity = logic, activity
        self._followed: object = None  # the points when the surface last followed them
        self._drags = markups.DragWatcher()
        button, command = controls.button, activity.command
        tip = "Then click on the true boundary in a slice view."
        self._add = button("Add points", tip, command(self._toggle_adding), checkable=True)
        self._remove_last = button("Remove last", "Undo the last correction.", command(lambda: self._remove(1)))
        self._remove_all = button("Remove all", "Undo every correction.", command(lambda: self._remove(None)))
        self._hint, self._count = controls.label("Hint"), controls.label("Points")
        self.widget = controls.form(
            self._hint, controls.row(self._add, self._remove_last, self._remove_all), self._count
        )

    def events(self) -> Iterator[tuple[Node | None, int]]:
        return markups.point_events(self._logic.points)

    def follow_user(self) -> None:
        """Act on changed points, once: a failure is not reported over and over."""
        node = self._logic.points
        points = [tuple(point) for point in markups.placed_points(node).values()]
        self._drags.watch(node)
        if not self._drags.dragging and (node, points) != self._followed:
            self._followed = node, points
            self._activity.perform(self._logic.apply_corrections)

    def show(self) -> None:
        logic = self._logic
        count = len(markups.placed_points(logic.points))
        if not logic.history and (result := logic.result):
            count = len(result.corrections)
        organ = spoken(logic.organ)
        self._hint.text = f"Where the {organ}'s outline is wrong, click on the true boundary. Drag a point to move it."
        self._add.checked = markups.is_placing(logic.points)
        self._remove_last.enabled = self._remove_all.enabled = count > 0
        waiting = ", to be applied when the episode ends" if count and logic.history and not logic.end_reason else ""
        self._count.text = f"{count} {'point' if count == 1 else 'points'}{waiting}"
        self._set_visible(logic.volume is not None and logic.scan.is_shown)

    def hide(self) -> None:
        """Elsewhere the points would be in the way of a brush."""
        self._set_visible(False)
        self._drags.watch()

    def start_adding(self) -> None:
        node = self._logic.points_to_edit()
        self._logic.scan.show_frame()
        views.show_volume(self._logic.volume)
        self._logic.history.position = len(self._logic.history) - 1  # what a click will change
        markups.start_placing(node, many=True)

    def _set_visible(self, visible: bool) -> None:
        points = self._logic.points
        _HIDDEN.set(None if visible else points)
        if not visible:
            markups.stop_placing(points)
        elif points is not None:
            points.SetDisplayVisibility(True)  # the first release saved them hidden

    def _toggle_adding(self) -> None:
        if markups.is_placing(self._logic.points):
            markups.stop_placing(self._logic.points)
        else:
            self.start_adding()

    def _remove(self, how_many: int | None) -> None:
        node = self._logic.points_to_edit()
        for index in list(reversed(markups.placed_points(node)))[:how_many]:
            node.RemoveNthControlPoint(index)
