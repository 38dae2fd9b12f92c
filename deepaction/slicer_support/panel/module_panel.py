"""What every module's panel does alike. Whatever happens in the scene, it catches up in one place: `_update`."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import qt
import slicer
import vtk

from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Node, Watcher
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.controls import Widget
from deepaction.slicer_support.panel.result_labels import ResultLabels
from deepaction.slicer_support.panel.settings_controls import device_text
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from deepaction.slicer_support.parameters import NEWER_SCENE
from deepaction.slicer_support.stepping_logic import SteppingLogic

LogicT = TypeVar("LogicT", bound=SteppingLogic)


class ModulePanel(Generic[LogicT]):
    _stepping: SteppingControls
    _watch: Widget  # the section that holds it
    _selectors: list[Widget]

    def __init__(self, logic: LogicT) -> None:
        self._logic, self._entered = logic, False
        # Events come in bursts, and often while the scene is half changed. The timer waits for the end.
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._update)
        self._watcher = Watcher(self._update_soon)
        self._activity = Activity(self._update_soon)
        self._labels, self._device = ResultLabels(), controls.label("Device")
        self._closing = Watcher(self._abandon_work)
        self._closing.watch([(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent)])
        # An imported scene may bring an episode of its own, which takes this one's place.
        self._importing = Watcher(self._leave_views)
        self._importing.watch([(slicer.mrmlScene, slicer.mrmlScene.StartImportEvent)])

    def enter(self) -> None:
        self._entered = True
        self._update_soon()

    def exit(self) -> None:
        self._entered = False
        self._leave_views()
        self._update_soon()

    def cleanup(self) -> None:
        if self._entered:
            self.exit()
        self._abandon_work()
        self._timer.stop()
        self._timer.blockSignals(True)
        for watcher in self._watcher, self._closing, self._importing:
            watcher.watch()
        for selector in self._selectors:
            selector.setMRMLScene(None)

    def _lay_out(self, inputs: Widget, sections: Widget, *of_result: Widget) -> None:
        """Call it last, when all parts are made. Those `of_result` follow its text, and stay enabled during work."""
        self._activity.locked = [inputs, sections]
        self._watch.connect("contentsCollapsed(bool)", self._update_soon)
        notice = controls.label("Notice", controls.RESEARCH_USE)
        result = self._labels.widget, *of_result
        self.widget = controls.form(inputs, self._activity.widget, *result, sections, self._device, notice)
        self._watcher.watch(self._events())

    # What a module fills in

    def _events(self) -> Iterator[tuple[Node | None, int]]:
        """The events that call for an update."""
        scene, logic = slicer.mrmlScene, self._logic
        yield from ((scene, event) for event in (scene.NodeRemovedEvent, scene.EndBatchProcessEvent))
        if self._entered:
            layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")  # another layout brings views to draw and hide in
            nodes = logic.parameters.node, logic.history.browser, layout, *views.slice_composites()
            yield from ((node, vtk.vtkCommand.ModifiedEvent) for node in nodes)

    def _followers(self) -> list[Callable[[], None]]:
        """Each acts on something that the user may have done in the views."""
        raise NotImplementedError

    def _show(self) -> None:
        raise NotImplementedError

    def _hide(self) -> None:
        """Take out of the views what belongs only to the open module."""
        raise NotImplementedError

    # Keeping up

    def _update_soon(self) -> None:
        self._timer.start(0)

    def _update(self) -> None:
        logic, scene = self._logic, slicer.mrmlScene
        if self._activity.busy:
            self._activity.announce_when_idle()
            return
        if scene.IsBatchProcessing():  # its end is watched
            return
        for part in self._activity.locked:
            part.enabled = logic.parameters.readable
        if logic.parameters.readable:
            logic.tidy()
            # Each of these may handle events, during which the user can leave the module.
            for follow in *self._followers(), self._look:
                if self._entered:
                    follow()
            if self._entered:
                self._device.text = device_text(logic)
                self._show()
        else:
            self._labels.show(remark=NEWER_SCENE)
        self._watcher.watch(self._events())

    def _look(self) -> None:
        if not self._watch.collapsed:
            self._stepping.look_ahead()

    def _abandon_work(self) -> None:
        self._activity.cancel()
        self._stepping.pause()
        self._logic.runner.release()

    def _leave_views(self) -> None:
        self._stepping.pause()
        if self._logic.parameters.readable:
            self._hide()
