"""Adding, moving and removing correction points."""

from functools import partial

from deepaction.organs import spoken
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.hiding import HiddenPointLists
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button
from DeepActionSegLib import RESOURCES
from DeepActionSegLib.logic import DeepActionSegLogic


class CorrectionControls:
    def __init__(self, ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner) -> None:
        self._ui, self._logic, self._commands = ui, logic, commands
        self._handled: object = None  # the points when they were last applied
        self._drags, self._hidden = markups.DragObserver(), HiddenPointLists()
        icon = RESOURCES / "Icons" / "DeepActionAddPoints.png"
        connect_button(ui.add_points_button, commands.slot(self._toggle_adding), icon)
        connect_button(ui.remove_last_button, commands.slot(partial(self._remove, 1)), "ArrowBack")
        connect_button(ui.remove_all_button, commands.slot(partial(self._remove, None)), "TrashIcon")

    def handle_views(self) -> None:
        """Apply changed points, once only, so that a failure is not reported over and over."""
        node = self._logic.points
        points = markups.placed_positions(node).tolist()
        self._drags.observe(node)
        if not self._drags.dragging and (node, points) != self._handled:
            self._handled = node, points
            self._commands.run(self._logic.apply_corrections)

    def show(self) -> None:
        ui, logic, history = self._ui, self._logic, self._logic.history
        count = len(markups.placed_points(logic.points))
        if not history and (result := logic.result):
            count = len(result.corrections)
        ui.hint_label.text = (
            f"Where the {spoken(logic.organ)}'s outline is wrong, click on the true boundary. Drag a point to move it."
        )
        ui.add_points_button.checked = markups.is_placing(logic.points)
        ui.remove_last_button.enabled = ui.remove_all_button.enabled = count > 0
        waiting = ", to be applied when the episode ends" if count and history and not history.end_reason else ""
        ui.points_label.text = f"{count} {'point' if count == 1 else 'points'}{waiting}"
        self._show_points_of(logic.organ if logic.volume is not None and logic.scan.is_shown else None)

    def hide(self) -> None:
        """In other modules the points would be in the way of a brush."""
        self._show_points_of(None)
        self._drags.observe()

    def cleanup(self) -> None:
        self._hidden.set()

    def start_adding(self) -> None:
        node = self._logic.points_to_edit()
        self._logic.scan.show_frame()
        views.show_volume(self._logic.volume)
        self._logic.history.position = len(self._logic.history) - 1  # what a click will change
        markups.start_placing(node, many=True)

    def _show_points_of(self, shown_organ: str | None) -> None:
        episodes = self._logic.episodes
        hidden = [episodes[organ].points for organ in episodes.organs if organ != shown_organ]
        self._hidden.set(*hidden)
        for node in hidden:
            markups.stop_placing(node)

    def _toggle_adding(self) -> None:
        if markups.is_placing(self._logic.points):
            markups.stop_placing(self._logic.points)
        else:
            self.start_adding()

    def _remove(self, how_many: int | None) -> None:
        node = self._logic.points_to_edit()
        for index in list(reversed(markups.placed_points(node)))[:how_many]:
            node.RemoveNthControlPoint(index)
