"""Showing the uncertainty, and going to the least certain spots."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import points_between
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from DeepActionSegLib import uncertainty
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import OrganSegment

_WANTED = "ShowUncertainty"


class UncertaintyControls:
    def __init__(self, logic: DeepActionSegLogic, activity: Activity, start_correcting: Callable[[], None]) -> None:
        self._logic, self._start_correcting = logic, start_correcting
        self._coloured: list[Hashable] = []  # the states of the results that have been coloured
        self._visited: tuple[Hashable, int] = None, 0  # the state of a result, and how many of its spots were shown
        tip = "Colour the surface by how far the agent expects it to be from the true boundary."
        self._box = controls.check_box(
            "Show uncertainty", tip, lambda wanted: activity.perform(partial(logic.parameters.set, _WANTED, wanted))
        )
        tip = "Go there, ready for a click on the true boundary. Press it again for the next spot."
        self._button = controls.button("Least certain spot", tip, activity.command(self._go_to_next_spot))
        self.widget = controls.row(self._box, self._button)

    def show(self, results: Mapping[str, OrganSegment], watching: bool) -> list[OrganSegment]:
        """`results` are those whose uncertainty is known. Returns the ones that now have colours in their place."""
        logic, parameters = self._logic, self._logic.parameters
        current = results.get(logic.organ)
        self.widget.visible, self._button.enabled = bool(results), current is not None
        self._box.checked, self._box.enabled = parameters.get(_WANTED, False), not watching
        if not (current and current.state == self._visited[0] and markups.is_placing(logic.points)):
            uncertainty.hide_marker(parameters)
            self._visited = None, 0

        coloured = list(results.values()) if self._box.checked and not watching else []
        if (states := [result.state for result in coloured]) != self._coloured or not coloured:
            self._coloured = states
            uncertainty.hide_colours(parameters)
        if coloured:
            uncertainty.show_colours(parameters, coloured, logic.scan)
        return coloured

    def hide(self) -> None:
        uncertainty.hide_marker(self._logic.parameters)
        uncertainty.hide_colours(self._logic.parameters)

    def _go_to_next_spot(self) -> None:
        logic = self._logic
        self._start_correcting()
        if (result := logic.result) and (spots := list(uncertainty.doubtful_spots(result, logic.scan))):
            seen = self._visited[1] if self._visited[0] == result.state else 0
            self._visited, spot = (result.state, seen + 1), spots[seen % len(spots)]
            uncertainty.show_marker(logic.parameters, spot, logic.volume)
            views.centre_slices(points_between(spot[None], logic.volume))
