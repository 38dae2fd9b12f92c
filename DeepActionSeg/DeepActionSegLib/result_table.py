"""The table of the organs' figures, in the module and in the effect. Its layout is Resources/UI/DeepActionTable.ui."""

import math
from collections.abc import Callable, Sequence

import qt
import slicer

from deepaction.organs import title_of
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Table, Widget, connect_button, load_ui, set_text
from DeepActionSegLib import RESOURCES
from DeepActionSegLib.organ_segment import OrganSegment, SegmentFigures
from DeepActionSegLib.report import NOT_FOUND, Report

_UNKNOWN = "\N{EN DASH}"


class ResultTable:
    def __init__(self, frame: Widget, commands: CommandRunner, on_choice: Callable[[OrganSegment | str], None]) -> None:
        """`on_choice` gets the segment in the row that the user clicks, or the organ if that was not found."""
        self._frame, self.ui = frame, load_ui(RESOURCES / "UI" / "DeepActionTable.ui", frame)[1]
        self._table = Table(self.ui.organs_table)
        self._report: Report | None = None
        self._rows: list[OrganSegment | str] = []
        self.ui.organs_table.connect("cellClicked(int,int)", lambda row: on_choice(self._rows[row]))
        connect_button(self.ui.copy_button, commands.slot(self._copy))
        connect_button(self.ui.to_table_button, commands.slot(self._to_table))
        frame.hide()

    def show(self, report: Report | None, selected: OrganSegment | str | None = None) -> None:
        self._report, self._rows = report, [*report.figures, *report.not_found] if report else []
        self._frame.visible = bool(self._rows)
        if report is None or not self._rows:
            return
        rows = [_cells(figures) for figures in report.figures.values()]
        rows += [[_name(title_of(organ), [NOT_FOUND]), *[""] * 5] for organ in report.not_found]
        unit = f"\n{report.unit}" if report.unit else "\nvalue"
        headings = ["Organ", "Volume\nml", "95 % range\nml", f"Mean{unit}", f"Median{unit}", "Length\nmm"]
        table = self._table
        table.set_shape(headings, len(rows))
        for number, (row, subject) in enumerate(zip(rows, self._rows, strict=True)):
            table.set_name(number, row[0], None if isinstance(subject, str) else subject.segment.GetColor())
            for column, text in enumerate(row[1:], 1):
                table.set_cell(number, column, text)
        table.fit()
        table.widget.setCurrentCell(self._rows.index(selected) if selected in self._rows else -1, 0)
        set_text(self.ui.attenuation_label, _attenuation(report))

    def _copy(self) -> None:
        if self._report:
            qt.QApplication.clipboard().setText(self._report.text())

    def _to_table(self) -> None:
        if self._report:
            node, logic = self._report.add_table_node(), slicer.app.applicationLogic()
            layout = slicer.app.layoutManager()
            layout.setLayout(slicer.modules.tables.logic().GetLayoutWithTable(layout.layout))
            logic.GetSelectionNode().SetActiveTableID(node.GetID())
            logic.PropagateTableSelection()


def _cells(figures: SegmentFigures) -> list[str]:
    limits = "\N{EN DASH}".join(map(_number, figures.volume_range_ml or ())) or _UNKNOWN
    others = figures.mean_intensity, figures.median_intensity, figures.craniocaudal_mm
    return [_name(figures.name, figures.remarks), _number(figures.volume_ml), limits, *map(_number, others)]


def _name(name: str, remarks: Sequence[str]) -> str:
    """The panel has no room for a column of flags."""
    return name + "".join(f"\n({remark})" for remark in remarks)


def _number(value: float) -> str:
    """A small lesion, or an MRI that is scaled to 1, needs its decimals."""
    return _UNKNOWN if math.isnan(value) else f"{value:z.0f}" if abs(value) >= 10 else f"{round(value, 3):z.2g}"


def _attenuation(report: Report) -> str:
    if (both := report.liver_to_spleen) is None:
        return ""
    ratio = "" if both.ratio is None else f" = {both.ratio:.2f}"
    means = f"{both.liver_hu:z.0f} / {both.spleen_hu:z.0f} HU"
    return f"Liver to spleen: {means}{ratio}, difference {both.difference_hu:+z.0f} HU."
