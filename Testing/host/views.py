"""Slicer's real slice and 3D displayable managers, drawn into Qt widgets that pass the mouse on to them."""

import slicer
import vtk
from PyQt5 import QtCore, QtGui, QtWidgets
from vtkmodules.util.numpy_support import vtk_to_numpy

SHARED_MANAGERS = ["vtkMRMLMarkupsDisplayableManager", "vtkMRMLColorLegendDisplayableManager"]


class View(QtWidgets.QWidget):
    def __init__(self, factory, managers, style):
        super().__init__()
        self.setMouseTracking(True)
        self.setFixedSize(440, 436)
        self._renderer, self._window, self._picture = vtk.vtkRenderer(), vtk.vtkRenderWindow(), None
        self._window.SetOffScreenRendering(True)
        self._window.SetMultiSamples(0)
        self._window.SetSize(self.width(), self.height())
        self._window.AddRenderer(self._renderer)
        self._interactor = vtk.vtkGenericRenderWindowInteractor()
        self._interactor.SetRenderWindow(self._window)
        self._interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        self._interactor.EnableRenderOff()
        self._interactor.Initialize()
        self._interactor.UpdateSize(self.width(), self.height())
        factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        for name in managers + SHARED_MANAGERS:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self._managers = slicer.vtkMRMLDisplayableManagerGroup()
        self._managers.Initialize(factory, self._renderer)
        self._style = style
        style.SetInteractor(self._interactor)
        style.SetDisplayableManagers(self._managers)

    def renderWindow(self):
        return self._window

    def displayableManagerByClassName(self, name):
        return self._managers.GetDisplayableManagerByClassName(name)

    def setViewCursor(self, cursor):
        self.setCursor(cursor)

    def unsetViewCursor(self):
        self.unsetCursor()

    def setDefaultViewCursor(self, _cursor):
        """The one that Slicer goes back to when the mouse leaves a point."""

    def scheduleRender(self):
        """Views are drawn only when a test looks or clicks: software rendering is slow."""

    def forceRender(self):
        self._window.Render()
        pixels = vtk.vtkUnsignedCharArray()
        self._window.GetPixelData(0, 0, self.width() - 1, self.height() - 1, 0, pixels, 0)
        self._pixels = vtk_to_numpy(pixels).reshape(self.height(), self.width(), 3)[::-1].copy()
        self._picture = QtGui.QImage(self._pixels, self.width(), self.height(), QtGui.QImage.Format_RGB888)
        self.update()

    def paintEvent(self, _event):
        if self._picture:
            QtGui.QPainter(self).drawImage(0, 0, self._picture)

    def _pass_on(self, event, name):
        control, shift = (bool(event.modifiers() & key) for key in (QtCore.Qt.ControlModifier, QtCore.Qt.ShiftModifier))
        self._interactor.SetEventInformationFlipY(event.x(), event.y(), control, shift)
        self._interactor.InvokeEvent(name.format("Left" if event.button() == QtCore.Qt.LeftButton else "Right"))

    def mousePressEvent(self, event):
        self._pass_on(event, "{}ButtonPressEvent")

    def mouseDoubleClickEvent(self, event):
        self._pass_on(event, "{}ButtonDoubleClickEvent")

    def keyPressEvent(self, event):
        if event.key() == QtCore.Qt.Key_Delete:
            self._interactor.SetKeyEventInformation(0, 0, chr(127), 1, "Delete")
            self._interactor.InvokeEvent("KeyPressEvent")

    def mouseReleaseEvent(self, event):
        self._pass_on(event, "{}ButtonReleaseEvent")

    def mouseMoveEvent(self, event):
        self._pass_on(event, "MouseMoveEvent")


class SliceView(View):
    def __init__(self, name, orientation):
        managers = ["vtkMRMLModelSliceDisplayableManager", "vtkMRMLCrosshairDisplayableManager"]
        managers += ["vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLLinearTransformsDisplayableManager"]
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        super().__init__(factory, managers, slicer.vtkMRMLSliceViewInteractorStyle())
        self._renderer.GetActiveCamera().ParallelProjectionOn()
        self._logic, self._orientation = slicer.vtkMRMLSliceLogic(), orientation
        self._logic.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        self._logic.SetMRMLScene(slicer.mrmlScene)
        self._node = self._logic.AddSliceNode(name)
        slicer.app.applicationLogic().GetSliceLogics().AddItem(self._logic)
        self._style.SetSliceLogic(self._logic)
        self._managers.SetMRMLDisplayableNode(self._node)
        self._image = vtk.vtkActor2D(mapper=vtk.vtkImageMapper(color_window=255, color_level=127.5))
        self._image.GetProperty().SetDisplayLocationToBackground()
        self._renderer.AddViewProp(self._image)
        slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndCloseEvent, self._reset)
        self._reset()

    def sliceView(self):
        """In Slicer the view lies in a widget with a title bar. Here the two are one."""
        return self

    def _reset(self, *_):
        self._node.SetOrientation(self._orientation)
        self._logic.ResizeSliceNode(self.width(), self.height())

    def forceRender(self):
        self._image.GetMapper().SetInputConnection(self._logic.GetImageDataConnection())
        self._image.SetVisibility(self._logic.GetImageDataConnection() is not None)
        super().forceRender()


class ThreeDView(View):
    def __init__(self):
        managers = ["vtkMRMLCameraDisplayableManager", "vtkMRMLViewDisplayableManager"]
        managers += ["vtkMRMLModelDisplayableManager", "vtkMRMLSegmentationsDisplayableManager3D"]
        managers += ["vtkMRMLLinearTransformsDisplayableManager"]
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        super().__init__(factory, managers, slicer.vtkMRMLThreeDViewInteractorStyle())
        self._renderer.GradientBackgroundOn()
        self._logic = slicer.vtkMRMLViewLogic()
        self._logic.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        self._logic.SetMRMLScene(slicer.mrmlScene)
        self._managers.SetMRMLDisplayableNode(self._logic.AddViewNode("1"))

    def threeDView(self):
        """In Slicer the view lies in a widget with a title bar. Here the two are one."""
        return self


class LayoutManager(QtWidgets.QWidget):
    """The four-up layout. Another one is noted, and not shown."""

    layout = QtCore.pyqtProperty(int, lambda self: self._layout)
    _layout = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView

    threeDViewCount = QtCore.pyqtProperty(int, lambda self: 1)

    def __init__(self):
        super().__init__()
        self._views = {"Red": SliceView("Red", "Axial"), "3D": ThreeDView()}
        self._views |= {"Green": SliceView("Green", "Coronal"), "Yellow": SliceView("Yellow", "Sagittal")}
        grid = QtWidgets.QGridLayout(self, spacing=2)
        grid.setContentsMargins(0, 0, 0, 0)
        for index, view in enumerate(self._views.values()):
            grid.addWidget(view, *divmod(index, 2))
            view.forceRender()

    def setLayout(self, layout):
        self._layout = layout

    def threeDWidget(self, _index):
        return self._views["3D"]

    def sliceViewNames(self):
        return [name for name in self._views if name != "3D"]

    def sliceWidget(self, name):
        return self._views[name]

    def mrmlSliceLogics(self):
        return slicer.app.applicationLogic().GetSliceLogics()
