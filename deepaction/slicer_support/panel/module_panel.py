"""The base of both modules' panels. Every change in the scene leads to one method, `_update`."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import qt
import slicer
import vtk

from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Events, observe_only
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from deepaction.slicer_support.panel.widgets import load_ui, set_text
from deepaction.slicer_support.parameters import NEWER_SCENE
from deepaction.slicer_support.stepping_logic import SteppingLogic

LogicT = TypeVar("LogicT", bound=SteppingLogic)


class ModulePanel(slicer.util.VTKObservationMixin, Generic[LogicT]):
    """A module's .ui file must have the frames and labels that this class names."""

    stepping: SteppingControls

    def __init__(self, logic: LogicT, ui_file: Path) -> None:
        super().__init__()
        self.logic, self._entered = logic, False
        self.widget, self.ui = load_ui(ui_file)
        self.commands = CommandRunner(self.ui.progress_frame, self.update_soon)
        self.commands.locked = [self.ui.inputs_frame, self.ui.sections_frame]
        # Events come in bursts, and often while the scene is half changed. The timer waits for the end.
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._update)
        self.ui.watch_section.connect("contentsCollapsed(bool)", self.update_soon)

    def enter(self) -> None:
        self._entered = True
        self._observe()
        self.update_soon()

    def exit(self) -> None:
        self._entered = False
        self._leave_views()
        self.update_soon()

    def cleanup(self) -> None:
        if self._entered:
            self.exit()
        self._abandon_work()
        self._timer.stop()
        self._timer.blockSignals(True)
        self.removeObservers()
        for selector in slicer.util.findChildren(self.widget, name="*_selector"):
            selector.setMRMLScene(None)

    def update_soon(self, *_: object) -> None:
        """Update the panel and the views once the present events are handled."""
        self._timer.start(0)

    def show_texts(self, headline: str = "", details: str = "", remark: str = "") -> None:
        """Set the lines below the main button. `remark` is a warning, such as that the result is out of date."""
        set_text(self.ui.result_label, headline)
        set_text(self.ui.details_label, details)
        set_text(self.ui.remark_label, remark)

    # What a module implements

    def _events(self) -> Events:
        """The events that call for an update."""
        scene, logic = slicer.mrmlScene, self.logic
        yield from ((scene, event) for event in (scene.NodeRemovedEvent, scene.EndBatchProcessEvent))
        if self._entered:
            layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")  # another layout brings views to draw and hide in
            nodes = logic.parameters.node, logic.history.browser, layout, *views.slice_composites()
            yield from ((node, vtk.vtkCommand.ModifiedEvent) for node in nodes)

    def _view_handlers(self) -> list[Callable[[], None]]:
        """Each acts on something that the user may have done in the views, such as placing a point."""
        raise NotImplementedError

    def _show(self) -> None:
        """Make the widgets and the views show the scene's state."""
        raise NotImplementedError

    def _hide(self) -> None:
        """Remove from the views what is shown only while the module is open."""
        raise NotImplementedError

    # Updating

    def _update(self) -> None:
        logic = self.logic
        if self.commands.busy:
            self.commands.notify_when_idle()
            return
        if slicer.mrmlScene.IsBatchProcessing():  # its end is observed
            return
        for part in self.commands.locked:
            part.enabled = logic.parameters.readable
        if logic.parameters.readable:
            logic.sync_with_scene()
            # Each of these may handle events, during which the user can leave the module.
            for handle in *self._view_handlers(), self._compute_step_details:
                if self._entered:
                    handle()
            if self._entered:
                self.ui.device_label.text = logic.runner.device_text
                self._show()
        else:
            self.show_texts(remark=NEWER_SCENE)
        self._observe()

    def _observe(self) -> None:
        scene = slicer.mrmlScene
        observe_only(self, self._events(), self.update_soon)
        self.addObserver(scene, scene.StartCloseEvent, self._abandon_work)
        # An imported scene may bring an episode of its own, which takes this one's place.
        self.addObserver(scene, scene.StartImportEvent, self._leave_views)

    def _compute_step_details(self) -> None:
        if not self.ui.watch_section.collapsed:
            self.stepping.compute_details()

    def _abandon_work(self, *_: object) -> None:
        self.commands.cancel()
        self.stepping.pause()
        self.logic.runner.release()

    def _leave_views(self, *_: object) -> None:
        self.stepping.pause()
        if self.logic.parameters.readable:
            self._hide()
