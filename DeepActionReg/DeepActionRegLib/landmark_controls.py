"""The table of shifts and errors, and the moves made by hand."""

from collections.abc import Callable, Iterator

import numpy as np
import qt
import slicer

from deepaction.errors import InputError
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.table import Table
from DeepActionRegLib.estimate import Estimate, in_force
from DeepActionRegLib.frames import to_world
from DeepActionRegLib.landmark_nodes import EXTRAPOLATED
from DeepActionRegLib.logic import DeepActionRegLogic

_HINT = "Drag a corrected landmark to where it belongs, and the rest follow."


class LandmarkControls:
    def __init__(self, logic: DeepActionRegLogic, activity: Activity, on_choice: Callable[[], None]) -> None:
        self._logic, self._activity, self._on_choice = logic, activity, on_choice
        self._drags = markups.DragWatcher()
        self._followed: object = None  # the landmarks when the result last followed them
        self._places = np.empty((0, 3))  # of the table's rows, in the world
        self._table = Table("Shifts", "Click a row to centre the slices on its landmark.", lines=10)
        self._table.widget.horizontalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        self._table.widget.verticalHeader().hide()
        self._table.widget.horizontalHeader().stretchLastSection = True
        self._table.widget.connect("currentCellChanged(int,int,int,int)", lambda row: self._go_to(row))
        self._table.widget.connect("cellClicked(int,int)", lambda row: self._go_to(row))
        self._errors, self._moves = controls.label("Errors"), controls.label("Moves")
        button, command = controls.button, activity.command
        self._undo = button("Undo move", "Take back the last drag.", command(lambda: logic.undo_moves(1)))
        self._undo_all = button("Undo all moves", "Take back every drag.", command(logic.undo_moves))
        self.buttons = self._undo, self._undo_all
        self.rows = self._table.widget, self._errors, self._moves

    @property
    def chosen(self) -> int:
        """The row that was last clicked, or -1."""
        return self._table.widget.currentRow()

    def events(self) -> Iterator[tuple[Node | None, int]]:
        logic = self._logic
        for node in logic.results.points, logic.inputs["Landmarks"], logic.inputs["Reference"]:
            yield from markups.point_events(node)
        yield markups.interaction_node(), slicer.vtkMRMLInteractionNode.InteractionModeChangedEvent

    def follow_user(self) -> None:
        """Act on changed points once the mouse has let go, and once only: a failure is not reported over and over."""
        logic = self._logic
        self._drags.watch(logic.results.points, logic.inputs["Landmarks"])
        if self._drags.dragging:
            return
        if logic.dragged:
            self._activity.perform(logic.follow_drag)
        state, followed = logic.inputs.landmark_state, self._followed
        self._followed = state
        if state != followed and logic.adjustable and logic.landmarks_changed:
            self._activity.perform(logic.follow_landmarks)

    def show(self, estimate: Estimate | None, frame: Node | None, shows_found: bool) -> None:
        adjustable = self._logic.adjustable
        self._lock(adjustable is None)
        count = len(in_force(adjustable.moves)) if adjustable else 0
        self._undo.enabled = self._undo_all.enabled = count > 0
        self._moves.text = f"{count} moved by hand. {_HINT}" if count else _HINT
        self._moves.visible = adjustable is not None and bool(count or adjustable.estimate.labels)
        if estimate and estimate.labels:
            self._places = to_world(estimate.points if shows_found else estimate.given, frame)
        self._errors.text = self._list(estimate, frame) if estimate and estimate.labels else ""
        self._table.widget.visible = bool(estimate and estimate.labels)
        self._errors.visible = bool(self._errors.text)

    def hide(self) -> None:
        """In other modules nothing would follow a drag."""
        self._lock(True)
        self._drags.watch()

    def _lock(self, locked: bool) -> None:
        if (node := self._logic.results.points) is not None:
            node.SetLocked(locked)

    def _list(self, estimate: Estimate, frame: Node | None) -> str:
        """Fill the table, and return a line on the errors."""
        columns = {"Error\nbound": estimate.error_bound_mm, "Shift": estimate.shift_mm}
        columns["Expected\nerror"], summary = estimate.expected_error_mm, ""
        try:
            if (errors := self._logic.inputs.errors_mm(estimate, frame)) is not None:
                columns |= {"Error\nbefore": errors[0], "Error\nafter": errors[1]}
                before, after = np.nanmean(errors, axis=1)
                summary = f"Mean error against the reference: {before:.1f} mm before, {after:.1f} mm after."
        except InputError as error:
            summary = str(error)
        self._table.lay_out(["Landmark", *(f"{name}\n(mm)" for name in columns), "Note"], len(estimate.labels))
        for row, (label, remark) in enumerate(zip(estimate.labels, estimate.remarks, strict=True)):
            figures = ["" if np.isnan(values[row]) else f"{values[row]:.1f}" for values in columns.values()]
            for column, text in enumerate([label or str(row + 1), *figures, remark]):
                self._table.put(row, column, text, EXTRAPOLATED if estimate.extrapolated[row] else None)
        return summary

    def _go_to(self, row: int) -> None:
        if 0 <= row < len(self._places):
            views.centre_slices(self._places[[row]])
            self._on_choice()
