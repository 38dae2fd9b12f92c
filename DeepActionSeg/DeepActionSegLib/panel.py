"""The module's panel. Whatever happens in the scene, it brings itself up to date in one place: `_update`."""

from collections.abc import Iterator

import qt
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Node, Watcher
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.settings_controls import SettingsControls, device_text
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from deepaction.slicer_support.parameters import NEWER_SCENE
from DeepActionSegLib import result_text
from DeepActionSegLib.correction_controls import CorrectionControls
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.placement_controls import PlacementControls
from DeepActionSegLib.result_display import ResultDisplay

_RETRY_MS = 100


class Panel:
    def __init__(self, logic: DeepActionSegLogic) -> None:
        self._logic, self._entered = logic, False
        logic.ask_about_edits = result_text.ask_about_edits
        # Events come in bursts, and often while the scene is half changed. The timer waits for the end.
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._update)
        self._watcher = Watcher(self._update_soon)
        self._activity = activity = Activity(self._update_soon)
        self._closing = Watcher(self._abandon_work)
        self._closing.watch([(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent)])
        # An imported scene may bring an episode of its own, which takes this one's place.
        self._importing = Watcher(self._leave_views)
        self._importing.watch([(slicer.mrmlScene, slicer.mrmlScene.StartImportEvent)])

        self._volume = controls.node_selector("Volume", "vtkMRMLScalarVolumeNode", "Choose a CT", self._choose_volume)
        self._output = controls.node_selector("Output", "vtkMRMLSegmentationNode", "A new one", self._choose_output)
        self._segment = controls.button("Segment liver", "Find and outline the liver.", activity.command(self._run))
        controls.emphasise(self._segment, 1.4).minimumHeight = 52
        self._result = ResultDisplay(logic)
        self._device = controls.label("Device")
        self._corrections = CorrectionControls(logic, activity)
        self._placement = PlacementControls(logic, activity)
        self._stepping = SteppingControls(logic, activity)
        self._settings = SettingsControls(logic, activity)
        self._correct = controls.section("Correct", self._corrections.widget)
        self._watch = controls.section("Watch and step", ("Place:", self._placement.widget), self._stepping.widget)
        self._watch.connect("contentsCollapsed(bool)", self._update_soon)
        advanced = controls.section("Advanced", ("Segmentation:", self._output), *self._settings.rows)
        top = controls.form(("Volume:", self._volume), self._segment)
        sections = controls.form(self._correct, self._watch, advanced)
        activity.locked = [top, sections]
        notice = controls.label("Notice", controls.RESEARCH_USE)
        self.widget = controls.form(top, activity.widget, self._result.widget, sections, self._device, notice)
        self._watcher.watch(self._events())

    def enter(self) -> None:
        self._entered = True
        if self._logic.parameters.readable:
            self._follow_views(opening=True)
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
        for selector in self._volume, self._output:
            selector.setMRMLScene(None)

    def _run(self) -> None:
        self._stepping.pause()
        self._placement.hide()
        self._logic.segment()
        views.show_volume(self._logic.volume)
        views.centre_slices(self._logic.world_points())
        views.centre_cameras(self._logic.world_points())

    def _choose_volume(self, node: Node | None) -> None:
        if self._activity.perform(lambda: self._switch_to(node)) and node is not None:
            views.show_volume(node)

    def _switch_to(self, node: Node | None) -> None:
        if node is not self._logic.volume:
            self._stepping.pause()
            self._placement.hide()
            self._logic.volume = node

    def _choose_output(self, node: Node | None) -> None:
        self._activity.perform(lambda: setattr(self._logic, "output", node))

    def _follow_views(self, opening: bool = False) -> None:
        """Take up the volume being shown. A look at another one, to compare, does not end an episode."""
        logic, shown = self._logic, views.shown_volume()
        changed = shown is not logic.parameters.reference("LastShown")
        logic.parameters.set_reference("LastShown", shown)
        if shown is not None and shown.GetImageData() is not None and (changed or logic.volume is None):
            in_order = list(slicer.mrmlScene.GetNodes())
            if opening or not logic.history or in_order.index(shown) > in_order.index(logic.history.browser):
                try:
                    self._switch_to(shown)
                except InputError:  # not an image to segment, and the user has not asked for it
                    return

    def _abandon_work(self) -> None:
        self._activity.cancel()
        self._stepping.pause()
        self._logic.runner.release()

    def _events(self) -> Iterator[tuple[Node | None, int]]:
        scene, logic, modified = slicer.mrmlScene, self._logic, vtk.vtkCommand.ModifiedEvent
        yield from ((scene, event) for event in (scene.NodeRemovedEvent, scene.EndBatchProcessEvent))
        if self._entered:
            nodes = logic.parameters.node, logic.history.browser, markups.interaction_node(), *views.slice_composites()
            yield from ((node, modified) for node in nodes)
            yield markups.interaction_node(), slicer.vtkMRMLInteractionNode.InteractionModeChangedEvent
            yield logic.volume, slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent
            yield from (
                (node, slicer.vtkMRMLTransformNode.TransformModifiedEvent) for node in (logic.volume, logic.output)
            )
            for part in self._result, self._placement, self._corrections:
                yield from part.events()

    def _update_soon(self) -> None:
        self._timer.start(0)

    def _update(self) -> None:
        logic = self._logic
        if self._activity.busy or slicer.mrmlScene.IsBatchProcessing():
            self._timer.start(_RETRY_MS)
            return
        for part in self._activity.locked:
            part.enabled = logic.parameters.readable
        if logic.parameters.readable:
            logic.tidy()
            # Each of these may handle events, during which the user can leave the module.
            for follow in self._follow_views, self._placement.follow_user, self._corrections.follow_user, self._look:
                if self._entered:
                    follow()
            if self._entered:
                self._show()
        else:
            self._result.remark(NEWER_SCENE)
        self._watcher.watch(self._events())

    def _look(self) -> None:
        if not self._watch.collapsed:
            self._stepping.look_ahead()

    def _show(self) -> None:
        logic = self._logic
        self._volume.setCurrentNode(logic.volume)
        self._output.setCurrentNode(logic.output)
        for part in self._segment, self._corrections.widget, self._placement.widget, self._stepping.widget:
            part.enabled = logic.volume is not None
        self._device.text = device_text(logic)
        for part in self._result, self._corrections, self._settings:
            part.show()
        if self._watch.collapsed:
            self._hide_steps()
        else:
            self._placement.show()
            self._stepping.show()
            self._result.make_way(bool(logic.history))

    def _leave_views(self) -> None:
        self._stepping.pause()
        if self._logic.parameters.readable:
            self._hide_steps()
            self._corrections.hide()

    def _hide_steps(self) -> None:
        self._stepping.hide()
        self._placement.hide()
        self._result.make_way(False)
