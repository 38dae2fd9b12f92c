"""`slicer.app`, `slicer.mrmlScene` and `slicer.modules`: the real scene and logics, in a window with a module panel."""

import sys
import tempfile
import traceback
import types
from contextlib import contextmanager
from pathlib import Path

import slicer
import vtk
from PyQt5 import QtCore, QtWidgets

from host import sample_data, scripted, views, widgets
from host.pythonqt import native, problems, wrap, wrap_class

LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Cameras": "vtkSlicerCamerasModuleLogic",
    "Data": "vtkSlicerDataModuleLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Models": "vtkSlicerModelsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Sequences": "vtkSlicerSequencesLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Volumes": "vtkSlicerVolumesLogic",
}


class SlicerApp(QtWidgets.QApplication):
    startupCompleted = QtCore.pyqtSignal()

    def applicationLogic(self):
        return self._logic

    def layoutManager(self):
        return self._layout

    def testingEnabled(self):
        return False  # so that dialogs really open


class ModuleDescription:
    """What a module's constructor may fill in."""

    __slots__ = "acknowledgementText", "categories", "contributors", "dependencies", "helpText", "path", "title"


def maintain_hierarchy(scene):
    """As the application does: remove an item with its node, and merge an imported scene's hierarchy at once."""

    def hierarchies():
        return slicer.util.getNodesByClass("vtkMRMLSubjectHierarchyNode", scene)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def remove_item(_scene, _event, node):
        for hierarchy in hierarchies():
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.RemoveItem(item, False, False)

    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, remove_item)
    scene.AddObserver(scene.StartCloseEvent, lambda *_: [each.RemoveAllItems(False) for each in hierarchies()])
    resolve = slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy
    scene.AddObserver(scene.EndImportEvent, lambda *_: resolve(scene))


class MainWindow(QtWidgets.QWidget):
    """It is its own module selector, which only notes the module that is asked for."""

    selected_module = None

    def moduleSelector(self):
        return self

    def selectModule(self, name):
        self.selected_module = name
        if name == "SegmentEditor":
            slicer.modules.SegmentEditorWidget = types.SimpleNamespace(editor=widgets.SegmentEditorWidget())


class Application:
    def __init__(self, display_server):
        self.display_server = display_server
        self.scratch = tempfile.TemporaryDirectory()
        # Without a name, Qt looks for one in the arguments at every new window, and PyQt does not keep them valid.
        self.qt = SlicerApp(["Slicer", "-name", "Slicer"])
        self.qt.setStyle("Fusion")
        slicer.app, slicer.qMRMLNodeComboBox = wrap(self.qt), wrap_class(widgets.qMRMLNodeComboBox)
        scripted.install()
        self._make_scene()
        self.qt._layout = views.LayoutManager()
        self.views = self.qt._layout._views
        self.panel = QtWidgets.QScrollArea(widgetResizable=True, minimumWidth=470, frameShape=0)
        self.window = MainWindow(objectName="qSlicerMainWindow")
        row = QtWidgets.QHBoxLayout(self.window)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.panel)
        row.addWidget(self.qt._layout)
        self.window.show()
        self.modules, self._effect = {}, None

    def _make_scene(self):
        scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        cache, io = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(self.scratch.name)
        io.SetCacheManager(cache)
        scene.SetDataIOManager(io)
        scene.SetCacheManager(cache)
        scene.AddNode(slicer.vtkMRMLCrosshairNode())
        maintain_hierarchy(scene)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
        self.qt._logic = application_logic = slicer.vtkSlicerApplicationLogic()
        application_logic.SetMRMLScene(scene)
        application_logic.SetTemporaryPath(self.scratch.name)
        application_logic.SetHomeDirectory(self.scratch.name)
        application_logic.SetShareDirectory(".")
        colours = Path(self.scratch.name, "ColorFiles")  # the wheel has no colour files, and labelmaps ask for this one
        colours.mkdir()
        (colours / "GenericColors.txt").write_text("0 background 0 0 0 0\n1 label 255 255 255 255\n")
        application_logic.SetSliceLogics(vtk.vtkCollection())
        slicer.modules = types.SimpleNamespace()
        for name, kind in LOGICS.items():
            logic = getattr(slicer, kind)()
            logic.SetMRMLApplicationLogic(application_logic)
            application_logic.SetModuleLogic(name, logic)
            logic.SetMRMLScene(scene)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
        application_logic.SetColorLogic(slicer.modules.colors.logic())
        self.sequences_toolbar = widgets.SequencesToolBar(scene)
        slicer.modules.sequences.showSequenceBrowser = self.sequences_toolbar.show

    def load_module(self, entry_file):
        """Load a module the way Slicer does at start-up: with its own folder, and no other, added to the path."""
        name = Path(entry_file).stem
        if name not in self.modules:
            sys.path.append(str(Path(entry_file).parent))
            description = ModuleDescription()
            description.path = str(entry_file)
            self.modules[name] = scripted.load_source(name, entry_file)
            setattr(slicer.modules, f"{name}Instance", getattr(self.modules[name], name)(description))
            if reader := getattr(self.modules[name], f"{name}FileReader", None):
                sample_data.register_reader(reader)
            self.qt.startupCompleted.emit()
            self.qt.startupCompleted.disconnect()  # each module hears it once
        return self.modules[name]

    def open_module(self, name):
        """Make the module's widget, put it in the panel and enter it."""
        parent = widgets.qSlicerScriptedLoadableModuleWidget()
        widget = self._set_up(name, parent)
        self.panel.setWidget(parent)
        self.enter_module(widget)
        self.qt.setActiveWindow(self.window)
        return widget

    def enter_module(self, widget):
        native(widget.parent)._entered = True
        widget.enter()

    def exit_module(self, widget):
        native(widget.parent)._entered = False
        widget.exit()

    def reload_module(self, widget):
        """The Reload button: runs the module's file again and returns a new widget, on which it calls only `setup`."""
        name, parent = type(widget).__module__, native(widget.parent)
        self.modules[name] = scripted.load_source(name, self.modules[name].__file__)
        widget.cleanup()
        while item := parent.layout().takeAt(0):
            if item.widget():
                item.widget().setParent(None)  # Slicer only hides it, but then two widgets would have each name
        return self._set_up(name, parent)

    def close_module(self, widget):
        self.exit_module(widget)
        widget.cleanup()
        native(widget.parent).hide()

    def _set_up(self, name, parent):
        widget = getattr(self.modules[name], f"{name}Widget")(wrap(parent))
        widget.setup()
        return widget

    def open_effect(self, name, editor_logic):
        """Do with a registered effect what a Segment Editor does, and put its options in the panel."""
        (registered,) = (each for each in scripted.AbstractScriptedSegmentEditorEffect.registered if each.name == name)
        self._effect = registered.self().clone()
        native(self._effect)._editor = editor_logic
        self._effect.self().activate()
        self.panel.setWidget(native(self._effect)._options)
        return self._effect.self()

    def close_effect(self):
        if self._effect is not None:
            self._effect.self().deactivate()
        self._effect = None

    @contextmanager
    def watching_for_problems(self):
        """Yields a list that afterwards holds what Slicer would have put in its error log."""

        @vtk.calldata_type(vtk.VTK_STRING)
        def on_message(_caller, _event, text):
            # Slicer keeps this cache across scenes, by address. It complains by chance, even of a test's own new nodes.
            if "DataNodeCache inconsistency" not in text:
                problems.append(text)

        found, output, hook = [], vtk.vtkOutputWindow.GetInstance(), sys.excepthook
        tags = [output.AddObserver(event, on_message) for event in ("ErrorEvent", "WarningEvent")]
        sys.excepthook = lambda *error: problems.append("".join(traceback.format_exception(*error)))
        problems.clear()
        try:
            yield found
        finally:
            found += problems
            sys.excepthook = hook
            for tag in tags:
                output.RemoveObserver(tag)
