"""Stand-ins for the CTK and qMRML widgets that the modules use, with only the members that Python can reach there."""

import io
import sys
import types
from xml.etree import ElementTree

import slicer
from PyQt5 import QtCore, QtGui, QtWidgets, uic
from PyQt5.QtCore import pyqtProperty, pyqtSignal


def stored(kind, name, default):
    """A Qt property kept in an attribute."""
    key = f"_{name}"
    return pyqtProperty(kind, lambda self: getattr(self, key, default), lambda self, value: setattr(self, key, value))


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    contentsCollapsed = pyqtSignal(bool)
    collapsed = pyqtProperty(bool, lambda self: not self.isChecked(), lambda self, value: self.setChecked(not value))
    _BAR = 26

    def __init__(self, parent=None):
        super().__init__(parent, checkable=True, checked=True, toggled=self._toggled)
        self.setContentsMargins(0, self._BAR, 0, 0)
        self.setSizePolicy(QtWidgets.QSizePolicy.Preferred, QtWidgets.QSizePolicy.Maximum)

    def _toggled(self, expanded):
        for child in self.findChildren(QtWidgets.QWidget, options=QtCore.Qt.FindDirectChildrenOnly):
            child.setVisible(expanded)
        self.setMaximumHeight(QtWidgets.QWIDGETSIZE_MAX if expanded else self._BAR)
        self.contentsCollapsed.emit(not expanded)

    def hitButton(self, position):
        return position.y() < self._BAR

    def paintEvent(self, _event):
        painter, bar = QtGui.QPainter(self), QtCore.QRect(0, 0, self.width() - 1, self._BAR - 1)
        painter.setPen(self.palette().mid().color())
        painter.setBrush(self.palette().button())
        painter.drawRoundedRect(bar, 2, 2)
        painter.setPen(self.palette().buttonText().color())
        painter.drawText(bar, QtCore.Qt.AlignVCenter, f"  {'▾' if self.isChecked() else '▸'}  {self.text()}")


class ctkMessageBox(QtWidgets.QMessageBox):
    def deleteLater(self):
        """Slicer calls this before it shows the box. With no event loop running, Qt would delete it at once."""
        self.finished.connect(super().deleteLater)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    _activated = pyqtSignal(object)
    _signals = {"nodeActivated(vtkMRMLNode*)": "_activated"}  # noqa: RUF012
    nodeTypes = stored("QStringList", "types", [])
    showChildNodeTypes = stored(bool, "children", True)
    noneEnabled = stored(bool, "none", False)
    noneDisplay = stored(str, "none_text", "None")
    addEnabled = stored(bool, "add", True)
    removeEnabled = stored(bool, "remove", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene, self._nodes, self._current = None, [], None
        self._box = QtWidgets.QComboBox(activated=self._choose)
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLength)
        QtWidgets.QHBoxLayout(self).addWidget(self._box)
        self.layout().setContentsMargins(0, 0, 0, 0)

    def setMRMLScene(self, scene):
        if self._scene:
            for tag in self._tags:
                self._scene.RemoveObserver(tag)
        self._scene = scene
        if scene:
            events = scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent
            self._tags = [scene.AddObserver(event, lambda *_: self._fill(self._current)) for event in events]
            self._fill(None)

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        """Slicer does this by sending the list an Enter key, which closes it and counts as the user's choice."""
        before = self._current
        self._box.hidePopup()
        self._fill(node)
        if self._current not in (before, None):
            self._activated.emit(self._current)

    def _fill(self, wanted):
        nodes = [node for kind in self.nodeTypes for node in slicer.util.getNodesByClass(kind, self._scene)]
        nodes = [node for node in nodes if self.showChildNodeTypes or node.GetClassName() in self.nodeTypes]
        self._nodes = [None] * self.noneEnabled + [node for node in nodes if not node.GetHideFromEditors()]
        if wanted not in self._nodes:  # as in a QComboBox, a neighbour takes the place of a removed item
            wanted = self._nodes[min(max(self._box.currentIndex(), 0), len(self._nodes) - 1)] if self._nodes else None
        self._box.clear()
        self._box.addItems([node.GetName() if node else self.noneDisplay for node in self._nodes])
        self._box.setCurrentIndex(self._nodes.index(wanted) if self._nodes else -1)
        self._current = wanted

    def _choose(self, index):
        self._current = self._nodes[index]
        self._activated.emit(self._current)


class QUiLoader(QtCore.QObject):
    """Behind `slicer.util.loadUI`. PyQt5 has uic in place of this class."""

    def load(self, file):
        tree = ElementTree.parse(file.fileName())
        for kind in ctkCollapsibleButton, qMRMLNodeComboBox:
            # uic imports a custom class from the module that is named after its header.
            sys.modules.setdefault(kind.__name__, types.SimpleNamespace(**{kind.__name__: kind}))
            for setting in tree.iterfind(f".//widget[@class='{kind.__name__}']/property"):
                assert kind.staticMetaObject.indexOfProperty(setting.get("name")) >= 0, setting.get("name")
                setting.set("stdset", "0")  # as a Qt property, since the stand-ins have no setters
        widget = uic.loadUi(io.BytesIO(ElementTree.tostring(tree.getroot())))
        for section in widget.findChildren(ctkCollapsibleButton):
            section._toggled(section.isChecked())  # it was collapsed before it had children
        return widget


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    """The parent of a module's widget."""

    isEntered = pyqtProperty(bool, lambda self: self._entered)

    def __init__(self):
        super().__init__()
        self._entered = False
        QtWidgets.QVBoxLayout(self)


class SegmentEditorWidget:
    """qMRMLSegmentEditorWidget's choice of nodes, on the Segment Editor's real logic."""

    def __init__(self):
        self.logic = slicer.vtkSlicerSegmentEditorLogic()
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.logic.SetSegmentEditorNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"))
        self.setSegmentationNode = self.logic.SetSegmentationNode
        self.setSourceVolumeNode = self.logic.SetSourceVolumeNode
        self.setCurrentSegmentID = self.logic.SetCurrentSegmentID


class SequencesToolBar:
    """`browser` is the one that it shows, and None while it is hidden."""

    def __init__(self, scene):
        self.browser = None
        scene.AddObserver(scene.EndImportEvent, self._show_imported)
        scene.AddObserver(scene.EndCloseEvent, lambda *_: self.show(None))

    def show(self, browser):
        self.browser = browser
        return True

    def _show_imported(self, scene, _event):
        self.show(scene.GetFirstNodeByClass("vtkMRMLSequenceBrowserNode") or self.browser)
