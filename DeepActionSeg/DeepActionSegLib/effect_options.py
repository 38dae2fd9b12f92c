"""The options frame of the Segment Editor effect. Its layout is Resources/UI/DeepActionEffect.ui."""

from functools import cache
from typing import Any

import qt
import slicer
import vtk

from deepaction.errors import InputError, OrganNotFound
from deepaction.slicer_support.nodes import observe_only
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import load_ui, set_text
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import RESOURCES, segment_writer
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_boxes import OrganBoxes
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.report import Reporter
from DeepActionSegLib.result_display import ask_about_edits, details, segment_events
from DeepActionSegLib.result_table import ResultTable


class EffectOptions(slicer.util.VTKObservationMixin):
    """It shares the module's organs and settings, but adds no node and leaves the module's episodes alone."""

    def __init__(self, effect: Any) -> None:
        super().__init__()
        self._effect, self._logic, self._reporter = effect, DeepActionSegLogic(), Reporter()
        self._not_found: tuple[str, tuple[str, ...]] = "", ()  # by the last run, with its scan's fingerprint
        self._is_active = False
        self.widget, self._ui = load_ui(RESOURCES / "UI" / "DeepActionEffect.ui")
        self.commands = CommandRunner(self._ui.progress_frame, self.show)
        self.commands.locked = [self._ui.inputs_frame]
        self._organs = OrganBoxes(self._ui, self._logic, self.commands, self._segment)
        self._table = ResultTable(self._ui.table_frame, self.commands, self._select)
        self._table.ui.show_3d_button.visible = self._table.ui.editor_button.visible = False  # the editor has its own
        self._timer = qt.QTimer()  # waits for the end of a burst of events
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.show)

    def show(self) -> None:
        editor = self._effect.parameterSetNode()
        output = editor.GetSegmentationNode()
        try:
            scan = ScanNode.shown_by(editor.GetSourceVolumeNode())
            not_found = self._not_found[1] if self._not_found[0] == scan.fingerprint else ()
            report = self._reporter.report(scan, list(OrganSegment.of_scan(output, scan).values()), not_found)
        except InputError:  # there is no image to measure
            report = None
        self._organs.show()
        self._table.show(report, OrganSegment(output, editor.GetSelectedSegmentID()))
        set_text(self._ui.result_label, details(report))
        events = [(editor, vtk.vtkCommand.ModifiedEvent), *segment_events(output)] if self._is_active else []
        observe_only(self, events, lambda *_: self._timer.start(0))

    def enter(self) -> None:
        self._is_active = True
        self.show()

    def leave(self) -> None:
        self._is_active = False
        self.commands.cancel()
        self._timer.stop()
        self.removeObservers()

    def _select(self, choice: OrganSegment | str) -> None:
        if not isinstance(choice, str):
            self._effect.parameterSetNode().SetSelectedSegmentID(choice.segment_id)

    def _segment(self) -> None:
        editor, logic = self._effect.parameterSetNode(), self._logic
        scan, output = ScanNode.shown_by(editor.GetSourceVolumeNode()), editor.GetSegmentationNode()
        segment_writer.require_labelmap(output)
        save_for_undo = cache(lambda: self._effect.saveStateForUndo())  # once, so that one Undo takes it all back
        try:
            found = logic.run_engine(scan, logic.organs)
        except OrganNotFound:
            segment_writer.mark_as_earlier(output, scan, logic.organs, save_for_undo)
            self._not_found = scan.fingerprint, tuple(logic.organs)
            raise
        selected = editor.GetSelectedSegmentID()
        written = segment_writer.write_organs(output, scan, found, ask_about_edits, save_for_undo, selected)
        editor.SetSelectedSegmentID(next(iter(written.values())).segment_id)
        self._not_found = scan.fingerprint, found.not_found
        logic.correct_again(list(written.values()), scan)
