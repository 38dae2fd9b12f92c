"""The module's panel. Its layout is Resources/UI/DeepActionSeg.ui."""

from collections.abc import Callable
from functools import partial

import numpy as np
import slicer
import vtk

from deepaction.episode import CORRECTION
from deepaction.errors import InputError
from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Events, Node, points_between
from deepaction.slicer_support.panel.module_panel import ModulePanel
from deepaction.slicer_support.panel.settings_controls import SettingsControls
from deepaction.slicer_support.panel.widgets import connect_selector, select_quietly, set_text
from DeepActionSegLib import RESOURCES, alignment
from DeepActionSegLib.correction_controls import CorrectionControls
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.modality import MODALITIES
from DeepActionSegLib.organ_boxes import OrganBoxes
from DeepActionSegLib.placement_controls import PlacementControls
from DeepActionSegLib.q_value_controls import QValueControls
from DeepActionSegLib.result_controls import ResultControls
from DeepActionSegLib.result_display import ResultDisplay, ask_about_edits, details, expected_error, made_with
from DeepActionSegLib.review_controls import ReviewControls
from DeepActionSegLib.uncertainty_controls import UncertaintyControls


class Panel(ModulePanel[DeepActionSegLogic]):
    def __init__(self, logic: DeepActionSegLogic) -> None:
        super().__init__(logic, RESOURCES / "UI" / "DeepActionSeg.ui")
        ui, commands = self.ui, self.commands
        logic.ask_about_edits = ask_about_edits
        commands.locked.append(ui.table_frame)
        # Label and colour volumes are listed too, so that choosing one says why it cannot be used.
        connect_selector(ui.volume_selector, self._choose_volume)
        connect_selector(ui.output_selector, self._choose_output)
        ui.modality_box.addItems(list(MODALITIES.values()))
        ui.modality_box.connect("activated(int)", self._choose_modality)
        self._organs = OrganBoxes(ui, logic, commands, self._segment)
        self._table = ResultControls(ui, logic, commands, self._hide_steps)
        self._result = ResultDisplay(logic)
        self._uncertainty = UncertaintyControls(ui, logic, commands, partial(self.start_correcting, CORRECTION))
        self._corrections = CorrectionControls(ui, logic, commands, self.update_soon)
        ui.correct_section.connect("contentsCollapsed(bool)", self.update_soon)
        self._placement = PlacementControls(ui, logic, commands)
        self.stepping = QValueControls(ui.stepping_frame, logic, commands)
        self.review = ReviewControls(self.widget, ui, logic, commands)
        self._settings = SettingsControls(ui.settings_frame, logic, commands)
        self._organs.show()
        self._observe()

    def enter(self) -> None:
        if self.logic.parameters.readable:
            self._select_shown_volume(opening=True)
        super().enter()

    # The user's commands

    def _segment(self) -> None:
        self.stepping.pause()
        self._placement.hide()
        self.logic.segment()
        views.show_volume(self.logic.volume)
        views.centre_slices(self.logic.world_points())
        surfaces = filter(None, (result.surface for result in self.logic.results.values()))
        vertices = np.concatenate([mesh.vertices for mesh, _ in surfaces])
        views.centre_cameras(points_between(vertices, self.logic.volume))

    def start_correcting(self, tool: str | None = None) -> None:
        """Open the section Correct, and choose this tool if the user has chosen none."""
        self.ui.watch_section.collapsed, self.ui.correct_section.collapsed = True, False
        self._corrections.choose(self._corrections.tool or tool)

    def _choose_volume(self, node: Node | None) -> None:
        if self.commands.run(partial(self._switch_to, node)) and node is not None:
            views.show_volume(node)

    def _switch_to(self, node: Node | None) -> None:
        if node is not self.logic.volume:
            self.stepping.pause()
            self._placement.hide()
            self.logic.volume = node

    def _choose_output(self, node: Node | None) -> None:
        if node is not None and self.logic.volume is not None:
            self.commands.run(partial(self.logic.take_up, self.logic.volume, node))
        else:
            self.commands.run(partial(setattr, self.logic, "output", node))

    def _choose_modality(self, index: int) -> None:
        self.commands.run(partial(setattr, self.logic, "modality", list(MODALITIES)[index]))

    def _select_shown_volume(self, opening: bool = False) -> None:
        """Select the volume in the slice views. Showing an older volume, to compare, does not end an episode."""
        logic, shown = self.logic, views.shown_volume()
        changed = shown is not logic.parameters.reference("LastShown")
        logic.parameters.set_reference("LastShown", shown)
        if shown is not None and shown.GetImageData() is not None and (changed or logic.volume is None):
            in_order = list(slicer.mrmlScene.GetNodes())
            if opening or not logic.history or in_order.index(shown) > in_order.index(logic.history.browser):
                try:
                    self._switch_to(shown)
                except InputError:  # not an image to segment, and the user has not asked for it
                    return

    # Following the scene

    def _events(self) -> Events:
        logic, moved = self.logic, slicer.vtkMRMLTransformableNode.TransformModifiedEvent
        yield from super()._events()
        # Also while another module is open, the segmentations stay with their volumes.
        yield from ((volume, moved) for _, volume in alignment.linked())
        if self._entered:
            yield markups.interaction_node(), vtk.vtkCommand.ModifiedEvent
            yield markups.interaction_node(), slicer.vtkMRMLInteractionNode.InteractionModeChangedEvent
            yield logic.volume, slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent
            yield from ((node, moved) for node in (logic.volume, logic.output))
            yield from self._corrections.events()
            yield from self._result.events()
            yield from self._placement.events()

    def _view_handlers(self) -> list[Callable[[], None]]:
        return [self._select_shown_volume, self._placement.handle_views, self._corrections.handle_views]

    def _show(self) -> None:
        ui, logic, results = self.ui, self.logic, self.logic.results
        select_quietly(ui.volume_selector, logic.volume)
        select_quietly(ui.output_selector, logic.output)
        chosen = logic.chosen_segment
        ui.correct_frame.enabled = ui.modality_box.enabled = logic.volume is not None
        ui.watch_frame.enabled = is_organ = logic.volume is not None and chosen == logic.organ_segments.get(logic.organ)
        ui.modality_box.currentText = MODALITIES.get(logic.modality, "")
        self._organs.show(can_segment=logic.volume is not None)
        report = self._table.show()
        self.show_texts(expected_error(report, chosen), details(report), self._result.warning(results))
        set_text(ui.made_with_label, made_with(results.get(logic.organ)))
        self._corrections.show()
        self.review.show()
        self._settings.show()
        if stepping := (is_organ or logic.volume is None) and not ui.watch_section.collapsed:
            self._placement.show()
            self.stepping.show()
        else:
            self._hide_steps()
        watching = stepping and bool(logic.history)
        known = {
            organ: each
            for organ, each in results.items()
            if report and report.figures[each].expected_surface_error_mm is not None
        }
        self._result.hide_covering_segments(
            results, watching, coloured=self._uncertainty.show(known, watching, bool(self._corrections.tool))
        )

    def _hide(self) -> None:
        self._hide_steps()
        for part in self._corrections, self._uncertainty, self._result:
            part.hide()

    def _hide_steps(self) -> None:
        self.stepping.hide()
        self._placement.hide()
