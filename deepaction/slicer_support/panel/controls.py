"""Small widgets. Each has an object name, by which tests and scripts find it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import ctk
import qt
import slicer

from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.nodes import Node

Widget: TypeAlias = Any

RESEARCH_USE = "Research use only. Not for diagnosis or treatment."


def label(name: str, text: str = "") -> Widget:
    """Always plain text, because it may hold names that users chose."""
    made = qt.QLabel()
    made.objectName, made.textFormat, made.text, made.wordWrap = name, qt.Qt.PlainText, text, True
    return made


def button(text: str, tip: str, on_click: Callable[[], object], *, checkable: bool = False, keys: str = "") -> Widget:
    made = qt.QPushButton(text)
    made.objectName, made.checkable, made.toolTip = text, checkable, f"{tip} ({keys})" if keys else tip
    made.minimumWidth = made.fontMetrics().boundingRect(text).width() + 14  # styles ask for more than a row has
    made.connect("clicked()", on_click)
    if keys:
        # As the button's child it works only while the button can be clicked, and so never in other modules.
        shortcut = qt.QShortcut(made)
        shortcut.setKey(qt.QKeySequence(keys))
        shortcut.setContext(qt.Qt.ApplicationShortcut)
        shortcut.connect("activated()", lambda: made.click())
    return made


def check_box(text: str, tip: str, on_click: Callable[[bool], object]) -> Widget:
    made = qt.QCheckBox(text)
    made.objectName, made.toolTip = text, tip
    made.connect("clicked(bool)", on_click)
    return made


def emphasise(widget: Widget, scale: float = 1) -> Widget:
    font = qt.QFont(widget.font)
    font.setBold(True)
    font.setPointSizeF(font.pointSizeF() * scale)
    widget.setFont(font)
    return widget


def main_button(made: Widget) -> Widget:
    emphasise(made, 1.4).minimumHeight = 52
    return made


def row(*widgets: Widget) -> Widget:
    made = qt.QWidget()
    layout = qt.QHBoxLayout(made)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return made


def form(*rows: Widget | tuple[str, Widget]) -> Widget:
    """Widgets one below the other, each with a caption or across the whole width."""
    made = qt.QWidget()
    layout = qt.QGridLayout(made)  # nested form layouts cut off labels that wrap
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setColumnStretch(1, 1)
    for line, entry in enumerate(rows):
        if isinstance(entry, tuple):
            layout.addWidget(qt.QLabel(entry[0]), line, 0)
            layout.addWidget(entry[1], line, 1)
        else:
            layout.addWidget(entry, line, 0, 1, 2)
    return made


def section(title: str, *rows: Widget | tuple[str, Widget]) -> Widget:
    """A form that is folded away."""
    made = ctk.ctkCollapsibleButton()
    made.objectName = made.text = title
    qt.QVBoxLayout(made).addWidget(form(*rows))
    made.collapsed = True
    return made


def node_selector(
    name: str, node_types: str, none_text: str, on_choice: Callable[[Node | None], object], *, subclasses: bool = False
) -> Widget:
    """`node_types` are class names, separated by spaces."""
    made = slicer.qMRMLNodeComboBox()
    made.objectName, made.nodeTypes, made.showChildNodeTypes = name, node_types.split(), subclasses
    made.addEnabled = made.removeEnabled = False
    made.noneEnabled, made.noneDisplay = True, none_text
    made.setMRMLScene(slicer.mrmlScene)
    # Not currentNodeChanged, which also fires when a node is deleted and a neighbour slips into its place.
    made.connect("nodeActivated(vtkMRMLNode*)", on_choice)
    return made


def select_quietly(selector: Widget, node: Node | None) -> None:
    """Slicer's `setCurrentNode` closes an open list, and reports the node as the user's choice."""
    if selector.currentNode() is not node:
        was_blocked = selector.blockSignals(True)
        selector.setCurrentNode(node)
        selector.blockSignals(was_blocked)


def set_quietly(widget: Widget, name: str, value: object) -> None:
    """Set a property without the widget's signals taking it for the user's doing."""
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
