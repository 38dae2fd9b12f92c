"""The results in the panel: their table, the choice of the segment to work on, and the ways to look at them."""

from collections.abc import Callable
from functools import partial

import slicer

from deepaction.errors import InputError
from deepaction.organs import title_of
from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import SURFACE, points_between
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button
from DeepActionSegLib import segment_writer
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import OrganSegment
from DeepActionSegLib.report import Report, Reporter
from DeepActionSegLib.result_table import ResultTable


class ResultControls:
    def __init__(
        self, ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner, on_choice: Callable[[], None]
    ) -> None:
        """`on_choice` is called before another segment or organ is worked on."""
        self._ui, self._logic, self._on_choice, self._reporter = ui, logic, on_choice, Reporter()
        self._choices: dict[OrganSegment | str, str] = {}  # with their titles; an organ's name if it has no segment

        def choose(choice: OrganSegment | str) -> None:
            commands.run(partial(self._work_on, choice))

        self._table = ResultTable(ui.table_frame, commands, choose)
        ui.organ_box.connect("activated(int)", lambda index: choose(list(self._choices)[index]))
        connect_button(self._table.ui.show_3d_button, commands.slot(self._toggle_3d))
        connect_button(self._table.ui.editor_button, commands.slot(self._open_editor))

    def show(self) -> Report | None:
        """Returns what the table shows: the organs, and of the other segments those that the user has worked on."""
        logic, buttons = self._logic, self._table.ui
        segments, organs, chosen = logic.segments, logic.organ_segments, logic.chosen_segment
        listed = [each for each in segments if each in organs.values() or each.record or each == chosen]
        try:
            report = self._reporter.report(logic.scan, listed, logic.not_found)
        except InputError:  # there is no image to measure
            report = None
        self._table.show(report, chosen or logic.organ)
        buttons.show_3d_button.enabled = buttons.editor_button.enabled = bool(segments)
        buttons.show_3d_button.checked = bool(segments and segments[0].segment.GetRepresentation(SURFACE))

        wanted = {*logic.organs, *logic.not_found, *([] if chosen else [logic.organ])} - organs.keys()
        choices: dict[OrganSegment | str, str] = {each: each.plain_name for each in segments}
        choices |= {organ: title_of(organ) for organ in logic.known_organs if organ in wanted}
        box = self._ui.organ_box
        if list(choices.values()) != list(self._choices.values()):
            box.clear()
            box.addItems(list(choices.values()))
        self._choices, box.currentIndex = choices, list(choices).index(chosen or logic.organ)
        self._ui.work_on_frame.visible = len(choices) > 1
        return report

    def _work_on(self, choice: OrganSegment | str) -> None:
        logic = self._logic
        self._on_choice()
        logic.work_on(choice)
        if (segment := logic.chosen_segment) and (mask := segment.mask):
            views.centre_slices(points_between(mask.corners, segment.node))
        elif not segment and logic.history:
            views.centre_slices(logic.world_points())

    def _toggle_3d(self) -> None:
        segment_writer.show_in_3d(self._logic.output, self._table.ui.show_3d_button.checked)

    def _open_editor(self) -> None:
        logic, segment = self._logic, self._logic.chosen_segment
        logic.scan.show_frame()
        slicer.util.selectModule("SegmentEditor")
        editor = slicer.modules.SegmentEditorWidget.editor
        editor.setSegmentationNode(logic.output)
        editor.setSourceVolumeNode(logic.volume)
        if segment:
            editor.setCurrentSegmentID(segment.segment_id)
