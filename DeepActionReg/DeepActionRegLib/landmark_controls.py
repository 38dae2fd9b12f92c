"""The table of shifts and errors, and the moves made by hand."""

from collections.abc import Callable

import numpy as np
import qt
import slicer

from deepaction.errors import InputError
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Events, Node
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Table, Ui, connect_button, set_text
from DeepActionRegLib.estimate import Estimate, latest_moves
from DeepActionRegLib.landmark_nodes import EXTRAPOLATED
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.transforms import points_to_world

_HINT = "Drag a corrected landmark to where it belongs, and the rest follow."


class LandmarkControls:
    def __init__(
        self, ui: Ui, logic: DeepActionRegLogic, commands: CommandRunner, on_choice: Callable[[], None]
    ) -> None:
        self._ui, self._logic, self._commands, self._on_choice = ui, logic, commands, on_choice
        self._drags = markups.DragObserver()
        self._followed: object = None  # the landmarks when the result last followed them
        self._places = np.empty((0, 3))  # of the table's rows, in the world
        self._table = Table(ui.shifts_table, lines=10)
        ui.shifts_table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        ui.shifts_table.horizontalHeader().stretchLastSection = True
        ui.shifts_table.verticalHeader().hide()
        ui.shifts_table.connect("currentCellChanged(int,int,int,int)", lambda row: self._go_to(row))
        ui.shifts_table.connect("cellClicked(int,int)", lambda row: self._go_to(row))
        connect_button(ui.undo_move_button, commands.slot(lambda: logic.undo_moves(1)), "ArrowBack")
        connect_button(ui.undo_all_moves_button, commands.slot(logic.undo_moves), "BrowserReload")

    @property
    def chosen(self) -> int:
        """The row that was last clicked, or -1."""
        return self._table.widget.currentRow()

    def events(self) -> Events:
        logic = self._logic
        for node in logic.results.points, logic.inputs["Landmarks"], logic.inputs["Reference"]:
            yield from markups.point_events(node)
        yield markups.interaction_node(), slicer.vtkMRMLInteractionNode.InteractionModeChangedEvent

    def handle_views(self) -> None:
        """Act on changed points once the mouse has let go, and once only: a failure is not reported over and over."""
        logic = self._logic
        self._drags.observe(logic.results.points, logic.inputs["Landmarks"])
        if self._drags.dragging:
            return
        if logic.dragged:
            self._commands.run(logic.follow_drag)
        state, followed = logic.inputs.landmark_state, self._followed
        self._followed = state
        if state != followed and logic.adjustable and logic.landmarks_changed:
            self._commands.run(logic.follow_landmarks)

    def show(self, estimate: Estimate | None, frame: Node | None, shows_found: bool) -> None:
        adjustable = self._logic.adjustable
        self._lock(adjustable is None)
        count = len(latest_moves(adjustable.moves)) if adjustable else 0
        self._ui.undo_move_button.enabled = self._ui.undo_all_moves_button.enabled = count > 0
        self._ui.moves_label.text = f"{count} moved by hand. {_HINT}" if count else _HINT
        self._ui.moves_label.visible = adjustable is not None and bool(count or adjustable.estimate.labels)
        if estimate and estimate.labels:
            self._places = points_to_world(estimate.points if shows_found else estimate.given, frame)
        set_text(self._ui.errors_label, self._fill_table(estimate, frame) if estimate and estimate.labels else "")
        self._table.widget.visible = bool(estimate and estimate.labels)

    def hide(self) -> None:
        """In other modules nothing would follow a drag."""
        self._lock(True)
        self._drags.observe()

    def _lock(self, locked: bool) -> None:
        if (node := self._logic.results.points) is not None:
            node.SetLocked(locked)

    def _fill_table(self, estimate: Estimate, frame: Node | None) -> str:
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
        self._table.set_shape(["Landmark", *(f"{name}\n(mm)" for name in columns), "Note"], len(estimate.labels))
        for row, (label, remark) in enumerate(zip(estimate.labels, estimate.remarks, strict=True)):
            figures = ["" if np.isnan(values[row]) else f"{values[row]:.1f}" for values in columns.values()]
            for column, text in enumerate([label or str(row + 1), *figures, remark]):
                self._table.set_cell(row, column, text, EXTRAPOLATED if estimate.extrapolated[row] else None)
        return summary

    def _go_to(self, row: int) -> None:
        if 0 <= row < len(self._places):
            views.centre_slices(self._places[[row]])
            self._on_choice()
