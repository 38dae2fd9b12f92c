"""A user at the host's window: real mouse and key events, on widgets that are visible and enabled."""

import re
import time
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import slicer
from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtTest import QTest

from deepaction.geometry.transform import affine
from host.pythonqt import idle, pending_timers
from host.widgets import ctkCollapsibleButton

LEFT = QtCore.Qt.LeftButton


class User:
    def __init__(self, application):
        self.application = application
        self._answers = []

    def find(self, name, within=None):
        """The widget whose object name says this, as `device_choice_box` does "Device choice", or a button by text."""
        widgets = (within or self.application.panel.widget()).findChildren(QtWidgets.QWidget)
        buttons = [widget for widget in widgets if isinstance(widget, QtWidgets.QAbstractButton)]
        pattern = re.sub(r"\W", "_", name.lower()) + "_(box|button|edit|label|section|selector|slider|table)"
        (found,) = [w for w in widgets if re.fullmatch(pattern, w.objectName())] or [
            b for b in buttons if b.text() == name
        ]
        return found

    def reach(self, name, within=None):
        self.settle()
        widget = self.find(name, within)
        assert widget.isVisible(), f"{name} is hidden"
        assert widget.isEnabled(), f"{name} is disabled"
        return widget

    def reads(self, name):
        self.settle()
        return self.find(name).text()

    def click(self, name, within=None):
        widget = self.reach(name, within)
        at_the_left = isinstance(widget, ctkCollapsibleButton | QtWidgets.QCheckBox)
        where = QtCore.QPoint(10, 10) if at_the_left else widget.rect().center()
        QTest.mouseClick(widget, LEFT, pos=where)
        self.settle()

    def click_row(self, name, row):
        table = self.reach(name)
        table.scrollTo(table.model().index(row, 0))
        QTest.mouseClick(table.viewport(), LEFT, pos=table.visualRect(table.model().index(row, 0)).center())
        self.settle()

    def open_list(self, name):
        """Open the pop-up list of a combo box or node selector. Returns the combo box."""
        widget = self.reach(name)
        box = widget.findChild(QtWidgets.QComboBox) or widget
        box.showPopup()
        return box

    def choose(self, name, text):
        box = self.open_list(name)
        assert box.findText(text) >= 0, f"{name} does not offer {text}"
        box.view().setCurrentIndex(box.model().index(box.findText(text), 0))
        QTest.keyClick(box.view(), QtCore.Qt.Key_Return)
        self.settle()

    def type(self, name, text):
        widget = self.reach(name)
        widget.selectAll()
        QTest.keyClicks(widget, text)
        QTest.keyClick(widget, QtCore.Qt.Key_Return)
        self.settle()

    def press(self, keys, name=None):
        self.application.qt.setActiveWindow(self.application.window)
        QTest.keySequence(self.reach(name) if name else self.application.window, QtGui.QKeySequence(keys))
        self.settle()

    def click_at(self, ras, view="Red"):
        """Scroll a slice view to a world position and click on it."""
        self.drag(ras, ras, view)

    def drag(self, start, end, view="Red"):
        self.draw([start, np.add(start, end) / 2, end], view)

    def draw(self, path, view="Red", held=QtCore.Qt.NoModifier, before_release=lambda: None):
        """Scroll a slice view to the first of some world positions, and move along them with the button down."""
        widget, first = self.point_at(path[0], view)
        pixels = [QtCore.QPoint(*self.pixel_of(point, view)) for point in path]
        QTest.mousePress(widget, LEFT, held, first)
        self._move(widget, *(pixel for before, pixel in pairwise(pixels) if pixel != before), held=held)
        before_release()
        QTest.mouseRelease(widget, LEFT, held, pixels[-1])
        self.settle()

    def point_at(self, ras, view="Red"):
        """Scroll a slice view to a world position, and move the mouse there. Returns the view and the pixel."""
        widget = self.application.views[view]
        widget._node.JumpSliceByOffsetting(*ras)
        widget.forceRender()
        pixel = QtCore.QPoint(*self.pixel_of(ras, view))
        self._move(widget, pixel + QtCore.QPoint(1, 0), pixel)
        return widget, pixel

    def press_delete_at(self, ras, view="Red"):
        QTest.keyClick(self.point_at(ras, view)[0], QtCore.Qt.Key_Delete)
        self.settle()

    def pixel_of(self, ras, view="Red"):
        """Column and row of a world position in a slice view."""
        return np.rint(np.linalg.solve(self._pixel_to_ras(view), [*ras, 1])[:2]).astype(int).tolist()

    def position_of(self, pixel, view="Red"):
        return self._pixel_to_ras(view)[:3] @ [*pixel, 0, 1]

    def _pixel_to_ras(self, view):
        widget = self.application.views[view]
        rows_run_down = affine(np.diag([1, -1, 1]), (0, widget.height() - 1, 0))
        return slicer.util.arrayFromVTKMatrix(widget._node.GetXYToRAS()) @ rows_run_down

    def _move(self, widget, *positions, held=QtCore.Qt.NoModifier):
        for position in positions:
            no_button = QtCore.Qt.NoButton
            event = QtGui.QMouseEvent(QtCore.QEvent.MouseMove, position, no_button, no_button, held)
            self.application.qt.sendEvent(widget, event)
            self.settle()

    @contextmanager
    def answering(self, button_text):
        """Press this button in the message boxes that open meanwhile. Yields the list of their texts."""
        texts = []

        def answer():
            box = self.application.qt.activeModalWidget()
            if isinstance(box, QtWidgets.QMessageBox) and self._answers[-1] is answer:
                texts.append(box.text())
                buttons = [button for button in box.buttons() if button.text().replace("&", "") == button_text]
                QTest.mouseClick(buttons[0], LEFT) if buttons else box.reject()

        timer = QtCore.QTimer(interval=20, timeout=answer)
        timer.start()
        self._answers.append(answer)
        try:
            yield texts
        finally:
            timer.stop()
            self._answers.pop()

    def click_for_file(self, name, path):
        """Click a button, and type a path into the file dialog that it opens."""

        def type_path():
            line = self.application.qt.activeModalWidget().findChild(QtWidgets.QLineEdit, "fileNameEdit")
            line.setText(str(path))
            QTest.keyClick(line, QtCore.Qt.Key_Return)

        self.once(lambda: isinstance(self.application.qt.activeModalWidget(), QtWidgets.QFileDialog), type_path)
        self.click(name)

    def reads_table(self, name):
        """The visible cells, as {heading: texts}."""
        table = self.reach(name)
        rows = [row for row in range(table.rowCount()) if not table.isRowHidden(row)]
        columns = [column for column in range(table.columnCount()) if not table.isColumnHidden(column)]
        headings = [table.horizontalHeaderItem(column).text().replace("\n", " ") for column in columns]
        cells = ([table.model().index(row, column).data() or "" for row in rows] for column in columns)
        return dict(zip(headings, cells, strict=True))

    def once(self, condition, act):
        """Act as soon as the condition holds, even while a click is still being handled."""
        QtCore.QTimer.singleShot(10, lambda: act() if condition() else self.once(condition, act))

    def settle(self):
        """Handle events until the modules have nothing left to catch up on, however long that takes."""
        for _ in range(100):
            self.application.qt.processEvents()
            if not (timers := pending_timers()):
                self.application.qt.processEvents()  # the layouts that the last update asked for
                if not (timers := pending_timers()):
                    return
            time.sleep(max(min(timer.remainingTime() for timer in timers), 0) / 1000)
        raise AssertionError("a module keeps starting its timer")

    def wait_until(self, condition):
        deadline = time.monotonic() + 120  # only so that a failure does not hang
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            idle(20)

    def look(self, view):
        """The (rows, columns, RGB) picture that a view shows."""
        self.settle()
        self.application.views[view].forceRender()
        return self.application.views[view]._pixels

    def sees(self, switch, view):
        """Whether a view shows the thing that `switch(False)` hides and `switch(True)` shows again."""
        before = self.look(view).copy()
        switch(False)
        self.application.views[view].forceRender()  # before the module can react
        after = self.application.views[view]._pixels
        switch(True)
        return not np.array_equal(before, after)

    def screenshot(self, path):
        for view in self.application.views:
            self.look(view)
        assert self.application.window.grab().save(str(path))
