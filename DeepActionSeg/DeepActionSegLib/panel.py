"""The module's panel."""

from collections.abc import Callable, Iterator

import numpy as np
import slicer
import vtk

from deepaction.errors import InputError
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Node, points_between
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.module_panel import ModulePanel
from deepaction.slicer_support.panel.settings_controls import SettingsControls
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from deepaction.slicer_support.panel.value_details import ValueDetails
from DeepActionSegLib import alignment, result_text
from DeepActionSegLib.correction_controls import CorrectionControls
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_controls import OrganBoxes, OrganChoice
from DeepActionSegLib.placement_controls import PlacementControls
from DeepActionSegLib.result_display import ResultDisplay
from DeepActionSegLib.uncertainty_controls import UncertaintyControls


class Panel(ModulePanel[DeepActionSegLogic]):
    def __init__(self, logic: DeepActionSegLogic) -> None:
        super().__init__(logic)
        logic.ask_about_edits = result_text.ask_about_edits
        activity = self._activity
        # Label and colour volumes are listed too, so that choosing one says why it will not do.
        self._volume = controls.node_selector(
            "Volume", "vtkMRMLScalarVolumeNode", "Choose a CT or MRI", self._choose_volume, subclasses=True
        )
        self._output = controls.node_selector("Output", "vtkMRMLSegmentationNode", "A new one", self._choose_output)
        self._organs = OrganBoxes(logic, activity, self._run, "Find and outline the organs that are ticked.")
        controls.main_button(self._organs.button)
        self._organ = OrganChoice(logic, lambda organ: activity.perform(lambda: self._work_on(organ)))
        self._uncertainty = UncertaintyControls(logic, activity, self._start_correcting)
        self._result = ResultDisplay(logic, self._labels)
        self._corrections = CorrectionControls(logic, activity)
        self._placement = PlacementControls(logic, activity)
        self._stepping = SteppingControls(logic, activity, ValueDetails(logic, activity))
        self._settings = SettingsControls(logic, activity)
        self._correct = controls.section("Correct", self._corrections.widget)
        self._watch = controls.section("Watch and step", ("Place:", self._placement.widget), self._stepping.widget)
        advanced = controls.section("Advanced", ("Segmentation:", self._output), *self._settings.rows)
        top = controls.form(("Volume:", self._volume), ("Organs:", self._organs.widget), self._organs.button)
        sections = controls.form(self._organ.widget, self._uncertainty.widget, self._correct, self._watch, advanced)
        self._selectors = [self._volume, self._output]
        self._organs.show()
        self._lay_out(top, sections)

    def enter(self) -> None:
        if self._logic.parameters.readable:
            self._follow_views(opening=True)
        super().enter()

    def _run(self) -> None:
        self._stepping.pause()
        self._placement.hide()
        self._logic.segment()
        views.show_volume(self._logic.volume)
        views.centre_slices(self._logic.world_points())
        surfaces = filter(None, (result.surface for result in self._logic.results.values()))
        vertices = np.concatenate([mesh.vertices for mesh, _ in surfaces])
        views.centre_cameras(points_between(vertices, self._logic.volume))

    def _work_on(self, organ: str) -> None:
        self._hide_steps()
        self._logic.organ = organ
        if self._logic.history:
            views.centre_slices(self._logic.world_points())

    def _start_correcting(self) -> None:
        self._watch.collapsed, self._correct.collapsed = True, False
        self._corrections.start_adding()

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

    def _events(self) -> Iterator[tuple[Node | None, int]]:
        logic, moved = self._logic, slicer.vtkMRMLTransformableNode.TransformModifiedEvent
        yield from super()._events()
        # Also while another module is open, the segmentations stay with their volumes.
        yield from ((volume, moved) for _, volume in alignment.tied())
        if self._entered:
            yield markups.interaction_node(), vtk.vtkCommand.ModifiedEvent
            yield markups.interaction_node(), slicer.vtkMRMLInteractionNode.InteractionModeChangedEvent
            yield logic.volume, slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent
            yield from ((node, moved) for node in (logic.volume, logic.output))
            for part in self._result, self._placement, self._corrections:
                yield from part.events()

    def _followers(self) -> list[Callable[[], None]]:
        return [self._follow_views, self._placement.follow_user, self._corrections.follow_user]

    def _show(self) -> None:
        logic = self._logic
        controls.select_quietly(self._volume, logic.volume)
        controls.select_quietly(self._output, logic.output)
        for part in self._corrections.widget, self._placement.widget, self._stepping.widget:
            part.enabled = logic.volume is not None
        results = logic.results
        self._organs.show(can_segment=logic.volume is not None)
        self._organ.show(list(results))
        self._result.show(results)
        for part in self._corrections, self._settings:
            part.show()
        if self._watch.collapsed:
            self._hide_steps()
        else:
            self._placement.show()
            self._stepping.show()
        watching = not self._watch.collapsed and bool(logic.history)
        known = {organ: result for organ, result in results.items() if self._result.has_uncertainty(result)}
        self._result.make_way(results, watching, coloured=self._uncertainty.show(known, watching))

    def _hide(self) -> None:
        self._hide_steps()
        for part in self._corrections, self._uncertainty, self._result:
            part.hide()

    def _hide_steps(self) -> None:
        self._stepping.hide()
        self._placement.hide()
