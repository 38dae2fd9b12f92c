"""Loading .ui files, and helpers for the widgets in them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import qt
import slicer

from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.nodes import Node

Widget: TypeAlias = Any
Ui: TypeAlias = Any  # has each widget of a .ui file as an attribute

SHARED_UI = Path(__file__).parents[1] / "Resources" / "UI"
_ICON_AND_MARGINS = 34  # pixels


def load_ui(path: Path, into: Widget | None = None) -> tuple[Widget, Ui]:
    """The root widget of a .ui file, and its children by name. It is added to the layout of `into`, if given."""
    widget = slicer.util.loadUI(str(path))
    if into is not None:
        into.layout().addWidget(widget)
    return widget, slicer.util.childWidgetVariables(widget)


def connect_button(button: Widget, on_click: Callable[[], object], icon: str | Path = "", keys: str = "") -> None:
    """Give a button its slot, an icon as `set_icon` takes it, and a keyboard shortcut such as "Alt+Right"."""
    button.connect("clicked()", on_click)
    # Styles ask for more width than a row of five buttons has.
    button.minimumWidth = button.fontMetrics().boundingRect(button.text).width() + (_ICON_AND_MARGINS if icon else 14)
    if icon:
        set_icon(button, icon)
    if keys:
        button.toolTip = f"{button.toolTip} ({keys})"
        add_shortcut(button, keys, lambda: button.click())


def add_shortcut(widget: Widget, keys: str, on_keys: Callable[[], object]) -> Widget:
    """As the widget's child it works only while that is visible and enabled, and so never in other modules."""
    shortcut = qt.QShortcut(widget)
    shortcut.setKey(qt.QKeySequence(keys))
    shortcut.setContext(qt.Qt.ApplicationShortcut)
    shortcut.connect("activated()", on_keys)
    return shortcut


def set_icon(button: Widget, icon: str | Path) -> None:
    """From a file, or one of the style's standard icons by a name such as "MediaPlay"."""
    if isinstance(icon, Path):
        button.setIcon(qt.QIcon(str(icon)))
    else:
        button.setIcon(slicer.app.style().standardIcon(getattr(qt.QStyle, f"SP_{icon}")))


def connect_selector(selector: Widget, on_choice: Callable[[Node | None], object]) -> None:
    """Give a node selector the scene, and a slot for the user's choice."""
    selector.setMRMLScene(slicer.mrmlScene)
    # Not currentNodeChanged, which also fires when a node is deleted and the next one is selected in its place.
    selector.connect("nodeActivated(vtkMRMLNode*)", on_choice)


def set_text(label: Widget, text: str) -> None:
    """An empty label is hidden."""
    label.text, label.visible = text, bool(text)


def select_quietly(selector: Widget, node: Node | None) -> None:
    """Slicer's `setCurrentNode` closes an open list, and reports the node as the user's choice."""
    if selector.currentNode() is not node:
        was_blocked = selector.blockSignals(True)
        selector.setCurrentNode(node)
        selector.blockSignals(was_blocked)


def set_quietly(widget: Widget, name: str, value: object) -> None:
    """Set a property without emitting the widget's signals."""
    if getattr(widget, name) != value:
        was_blocked = widget.blockSignals(True)
        setattr(widget, name, value)
        widget.blockSignals(was_blocked)


def ask(question: str, explanation: str, first: str, second: str, *, second_discards: bool = False) -> str:
    """Which of two answers the user clicks. Raises `Cancelled` for neither."""
    kind = qt.QMessageBox
    keys = (kind.Save, kind.Discard) if second_discards else (kind.Yes, kind.No)
    box = qt.QMessageBox(slicer.util.mainWindow())
    box.windowTitle, box.textFormat = "DeepAction", qt.Qt.PlainText
    box.text, box.informativeText = question, explanation
    box.setIcon(kind.Question)
    box.setStandardButtons(keys[0] | keys[1] | kind.Cancel)
    box.button(keys[0]).text, box.button(keys[1]).text = first, second
    if not second_discards:  # neither is the safe one, so Enter must not choose
        box.setDefaultButton(kind.Cancel)
    answer = box.exec_()
    box.deleteLater()
    if answer not in keys:
        raise Cancelled
    return first if answer == keys[0] else second


class Table:
    """Fills a read-only QTableWidget."""

    def __init__(self, table: Widget, lines: int = 1) -> None:
        """`lines` is its height, with the headings, until `fit` is called."""
        self.widget = table
        table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        table.horizontalHeader().highlightSections = False
        table.verticalHeader().setDefaultSectionSize(table.fontMetrics().height() + 5)
        table.setFixedHeight(lines * (table.fontMetrics().height() + 5) + 10)
        # Cells are kept and reused: whether Qt or Python owns them differs between versions of PythonQt.
        self._cells: dict[tuple[int, int], Widget] = {}
        self._contents: dict[tuple[int, int], tuple[str, tuple[int, int, int] | None]] = {}

    def set_shape(self, headings: list[str], rows: int) -> None:
        """Show this many columns and rows, and hide any others."""
        table = self.widget
        table.rowCount, table.columnCount = max(table.rowCount, rows), max(table.columnCount, len(headings))
        table.setHorizontalHeaderLabels(headings)
        for row in range(table.rowCount):
            table.setRowHidden(row, row >= rows)
        for column in range(table.columnCount):
            table.setColumnHidden(column, column >= len(headings))

    def fit(self) -> None:
        """Show every row. The first column gets the width that the others leave."""
        table, header = self.widget, self.widget.horizontalHeader()
        for column in range(1, table.columnCount):
            header.setSectionResizeMode(column, qt.QHeaderView.ResizeToContents)
        height = header.sizeHint.height() + 2 * table.frameWidth
        for row in range(table.rowCount):
            if not table.isRowHidden(row):
                lines = 1 + max(text.count("\n") for (at, _), (text, _) in self._contents.items() if at == row)
                table.setRowHeight(row, lines * table.fontMetrics().height() + 7)
                height += table.rowHeight(row)
        table.setFixedHeight(height)

    def set_name(self, row: int, text: str, colour: Sequence[float] | None) -> None:
        """The first cell of a row, with a square of an RGB colour between 0 and 1."""
        self.set_cell(row, 0, text)
        square = qt.QPixmap(12, 12)
        square.fill(qt.QColor.fromRgbF(*colour) if colour else qt.QColor(0, 0, 0, 0))
        icon = qt.QIcon(square)
        icon.addPixmap(square, qt.QIcon.Selected)  # or the selected row's would be tinted
        self._cells[row, 0].setIcon(icon)
        self._cells[row, 0].setTextAlignment(qt.Qt.AlignLeft | qt.Qt.AlignVCenter)

    def set_cell(self, row: int, column: int, text: str, tint: tuple[int, int, int] | None = None) -> None:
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
