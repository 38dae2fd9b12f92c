"""A read-only table whose rows can be clicked."""

import qt

from deepaction.slicer_support.panel.controls import Widget


class Table:
    def __init__(self, name: str, tip: str, lines: int) -> None:
        """`lines` is its height, with the headings."""
        self.widget = table = qt.QTableWidget()
        table.objectName, table.toolTip = name, tip
        table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        table.horizontalHeader().highlightSections = False
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 5)
        table.setFixedHeight(lines * (table.fontMetrics().height() + 5) + 10)
        # Cells are kept and reused: whether Qt or Python owns them differs between versions of PythonQt.
        self._cells: dict[tuple[int, int], Widget] = {}
        self._contents: dict[tuple[int, int], tuple[str, tuple[int, int, int] | None]] = {}

    def lay_out(self, headings: list[str], rows: int) -> None:
        table = self.widget
        table.rowCount, table.columnCount = max(table.rowCount, rows), max(table.columnCount, len(headings))
        table.setHorizontalHeaderLabels(headings)
        for row in range(table.rowCount):
            table.setRowHidden(row, row >= rows)
        for column in range(table.columnCount):
            table.setColumnHidden(column, column >= len(headings))

    def put(self, row: int, column: int, text: str, tint: tuple[int, int, int] | None = None) -> None:
        if (row, column) not in self._cells:
            self._cells[row, column] = cell = qt.QTableWidgetItem()
            cell.setTextAlignment(qt.Qt.AlignCenter)
            self.widget.setItem(row, column, cell)
        text_before, tint_before = self._contents.get((row, column), ("", None))
        self._contents[row, column] = text, tint
        if text != text_before:
            self._cells[row, column].setText(text)
        if tint != tint_before:
            self._cells[row, column].setBackground(qt.QBrush(qt.QColor(*tint or (0, 0, 0), 110 if tint else 0)))
