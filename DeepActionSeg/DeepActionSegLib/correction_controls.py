"""The tools that correct a segment in the slice views, with undo and redo."""

from collections.abc import Callable
from functools import partial

from deepaction.episode import CORRECTION, EXCLUDE, INCLUDE
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Events, points_between
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, add_shortcut, connect_button
from deepaction.slicer_support.slice_drawing import Drawing, SliceDrawing
from DeepActionSegLib import RESOURCES
from DeepActionSegLib.correction_marks import COLOURS, CorrectionMarks, Highlight
from DeepActionSegLib.logic import DeepActionSegLogic

_HINTS = {
    None: "Choose a tool, and use it in any slice view. Without a tool, drag a point to move it.",
    INCLUDE: "Click on what is missing, draw a stroke over it, or draw a loop around it.",
    EXCLUDE: "Click on what does not belong, draw a stroke over it, or draw a loop around it.",
    CORRECTION: "Where the outline is wrong, click on the true boundary.",
}


class CorrectionControls:
    def __init__(self, ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner, update: Callable[[], None]) -> None:
        """`update` asks the panel for an update, in which `handle_views` is called."""
        self._ui, self._logic, self._commands, self._update = ui, logic, commands, update
        self.tool: str | None = None  # the kind of correction that the mouse makes
        self._waiting: list[tuple[str, Drawing]] = []  # what is drawn during a correction is not lost
        self._drawing = SliceDrawing(self._on_drawn)
        self._marks, self._highlight = CorrectionMarks(logic.parameters), Highlight(logic.parameters)
        self._buttons = {INCLUDE: ui.include_button, EXCLUDE: ui.exclude_button, CORRECTION: ui.boundary_button}
        for number, (kind, button) in enumerate(self._buttons.items(), 1):
            icon = RESOURCES / "Icons" / f"DeepAction{button.text}.png"
            connect_button(button, commands.slot(partial(self._toggle, kind)), icon, str(number))
        self._escape = add_shortcut(ui.correct_frame, "Esc", commands.slot(partial(self.choose, None)))
        undo, redo = (commands.slot(partial(self._highlighted, method)) for method in (logic.undo, logic.redo))
        connect_button(ui.undo_button, undo, "ArrowBack", "Ctrl+Z")
        connect_button(ui.redo_button, redo, "ArrowForward", "Ctrl+Y")
        add_shortcut(ui.redo_button, "Ctrl+Shift+Z", redo)
        connect_button(ui.undo_all_button, commands.slot(logic.undo_all), "MediaSkipBackward")

    def events(self) -> Events:
        return self._marks.events()

    def choose(self, tool: str | None) -> None:
        """Give the slice views' left mouse button to a tool, or back to Slicer."""
        self.tool = None
        self._drawing.stop()
        if tool is not None:
            self._logic.prepare_corrections()
            self._ui.watch_section.collapsed = True  # its mesh would take the segment's place
            self._logic.scan.show_frame()
            views.show_volume(self._logic.volume)
            markups.interaction_node().SwitchToViewTransformMode()
            self.tool = tool
            self._drawing.start(COLOURS[tool])

    def handle_views(self) -> None:
        logic = self._logic
        while self._waiting:
            kind, drawing = self._waiting.pop(0)
            if not self._commands.run(partial(self._highlighted, partial(self._correct, kind, drawing))):
                self._waiting.clear()
        if (moved := self._marks.moved_by_user()) and self._marks.shown == logic.corrections:
            self._commands.run(partial(logic.move_clicks, moved))

    def show(self) -> None:
        ui, logic, interaction = self._ui, self._logic, markups.interaction_node()
        segment, corrections = logic.chosen_segment, logic.corrections
        self._highlight.hide_unless_on(logic.output)
        is_open = not ui.correct_section.collapsed and logic.volume is not None and logic.scan.is_shown
        is_free = ui.watch_section.collapsed and interaction.GetCurrentInteractionMode() == interaction.ViewTransform
        if self.tool and is_open and is_free:
            self._drawing.start(COLOURS[self.tool])
        elif self.tool:
            self.choose(None)
        for kind, button in self._buttons.items():
            button.checked = kind == self.tool
        self._escape.enabled = self.tool is not None
        ui.undo_button.enabled = ui.undo_all_button.enabled = bool(corrections)
        ui.redo_button.enabled = bool(logic.undone)
        ui.hint_label.text = _HINTS[self.tool]
        if logic.organ in logic.not_found and not segment:
            ui.hint_label.text = f"If the {spoken(logic.organ)} is there, choose Include and click in its middle."
        ui.count_label.text = f"{len(corrections) or 'No'} correction{'s' * (len(corrections) != 1)}"
        if is_open:
            self._marks.show(corrections, logic.volume)
        else:
            self._marks.hide()

    def hide(self) -> None:
        self.choose(None)
        self._waiting.clear()
        self._marks.hide()
        self._highlight.hide()

    def _toggle(self, tool: str) -> None:
        self.choose(None if tool == self.tool else tool)

    def _on_drawn(self, drawing: Drawing) -> None:
        if self.tool:
            self._waiting.append((self.tool, drawing))
            self._update()

    def _correct(self, kind: str, drawing: Drawing) -> Volume:
        scan = self._logic.scan
        world = drawing.start if kind == CORRECTION else drawing.points(scan.volume.spacing.min() / 2)
        return self._logic.add_correction(kind, points_between(world, None, scan.node))

    def _highlighted(self, change: Callable[[], Volume | None]) -> None:
        if (voxels := change()) is not None:
            self._highlight.show(voxels, self._logic.output)
