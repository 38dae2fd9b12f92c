"""Stand-ins for the Python that ships with the application: module base classes and editor effects."""

import importlib.util
import sys
import types
import unittest
from pathlib import Path

import slicer
from PyQt5 import QtCore, QtWidgets

from host.pythonqt import module, native, qt, wrap
from host.sample_data import SampleDataLogic, downloadSample
from host.widgets import ctkCollapsibleButton, ctkMessageBox, stored


def load_source(name, path):
    specification = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(sys.modules[name])
    return sys.modules[name]


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent, self.moduleName = parent, type(self).__name__

    def resourcePath(self, filename):
        return str(Path(self.parent.path).parent / "Resources" / filename)


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """In Slicer, adds the Reload section for developers."""


class ScriptedLoadableModuleLogic:
    def __init__(self):
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        node = slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        if not node:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(self.moduleName)
            node.SetName(self.moduleName)
            node = slicer.mrmlScene.AddNode(node)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.app.processEvents()


class AbstractScriptedSegmentEditorEffect:
    registered = []  # noqa: RUF012

    def __init__(self, scriptedEffect):
        self.scriptedEffect = scriptedEffect

    def register(self):
        self.registered.append(self.scriptedEffect)


class qSlicerSegmentEditorScriptedEffect(QtCore.QObject):
    """The C++ half of an effect, on the Segment Editor's real logic and undo stack."""

    name = stored(str, "name", "")
    title = stored(str, "title", "")
    perSegment = stored(bool, "per_segment", True)
    requireSegments = stored(bool, "require_segments", True)

    def setPythonSource(self, path):
        self._options, self._editor = QtWidgets.QFrame(), None
        QtWidgets.QFormLayout(self._options)
        # Slicer runs the file as a module that is named after its folder.
        source, name = load_source(Path(path).parent.name, path), Path(path).stem
        self._effect = getattr(source, name if name.endswith("Effect") else f"{name}Effect")(wrap(self))

    def self(self):
        return self._effect

    def addOptionsWidget(self, widget):
        self._options.layout().addRow(native(widget))

    def parameterSetNode(self):
        return self._editor.GetSegmentEditorNode()

    def saveStateForUndo(self):
        self._editor.SaveStateForUndo()


def plain_module(name, *members):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update({member.__name__: member for member in members})
    return sys.modules[name]


def install():
    sys.modules["qt"] = qt
    sys.modules["ctk"] = module("ctk", ctkCollapsibleButton=ctkCollapsibleButton, ctkMessageBox=ctkMessageBox)
    effects = "qSlicerSegmentationsEditorEffectsPythonQt"
    sys.modules[effects] = module(effects, qSlicerSegmentEditorScriptedEffect=qSlicerSegmentEditorScriptedEffect)
    bases = ScriptedLoadableModuleWidget, ScriptedLoadableModuleLogic, ScriptedLoadableModuleTest
    slicer.ScriptedLoadableModule = plain_module("slicer.ScriptedLoadableModule", ScriptedLoadableModule, *bases)
    plain_module("SampleData", SampleDataLogic, downloadSample)
    plain_module("SegmentEditorEffects", AbstractScriptedSegmentEditorEffect)
