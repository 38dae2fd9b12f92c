"""The module's panel. Its layout is Resources/UI/DeepActionReg.ui."""

from collections.abc import Callable

import slicer
import vtk

from deepaction.slicer_support import markups, views
from deepaction.slicer_support.hiding import HiddenPointLists
from deepaction.slicer_support.nodes import Events
from deepaction.slicer_support.panel.module_panel import ModulePanel
from deepaction.slicer_support.panel.settings_controls import SettingsControls
from deepaction.slicer_support.panel.widgets import connect_button
from DeepActionRegLib import RESOURCES
from DeepActionRegLib.apply_controls import ApplyControls
from DeepActionRegLib.input_controls import InputControls
from DeepActionRegLib.inputs import SECOND_MRI
from DeepActionRegLib.landmark_controls import LandmarkControls
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.phantom_controls import PhantomControls
from DeepActionRegLib.result_display import ResultDisplay
from DeepActionRegLib.shift_display import ShiftDisplay, look_at_arrows
from DeepActionRegLib.step_error_controls import StepErrorControls
from DeepActionRegLib.transforms import points_to_world


class Panel(ModulePanel[DeepActionRegLogic]):
    stepping: StepErrorControls

    def __init__(self, logic: DeepActionRegLogic) -> None:
        super().__init__(logic, RESOURCES / "UI" / "DeepActionReg.ui")
        ui, commands = self.ui, self.commands
        self._inputs, self._apply = InputControls(ui, logic, commands), ApplyControls(ui, logic, commands)
        self._result, self._phantom = ResultDisplay(ui, logic, commands), PhantomControls(ui, logic, commands)
        self._landmarks = LandmarkControls(ui, logic, commands, self.update_soon)
        self._drawing, self._hidden = ShiftDisplay(), HiddenPointLists()
        self.stepping = StepErrorControls(ui.stepping_frame, logic, commands)
        self._settings = SettingsControls(ui.settings_frame, logic, commands)
        # The point agent has no Q-values: Q_min is compared with the length of its step.
        self._settings.ui.q_min_caption.text = "Least step:"
        self._settings.ui.q_min_box.toolTip = "The episode ends when the next step's mean move would be shorter."
        logic.on_begun, logic.on_result = self._show_sweep, self._show_result
        connect_button(
            ui.run_correction_button, commands.slot(self._correct), RESOURCES / "Icons" / "DeepActionReg.png"
        )
        connect_button(ui.remove_correction_button, commands.slot(self._remove_correction), "TrashIcon")
        ui.spheres_box.connect("clicked()", self.update_soon)
        self._observe()

    def _correct(self) -> None:
        self.stepping.pause()
        self.logic.correct()

    def _show_sweep(self) -> None:
        logic = self.logic
        self._result.switch(corrected=False)
        points = points_to_world(logic.history.steps[0].state.points, logic.inputs.pair.frame)
        views.centre_slices(points)
        views.zoom_slices(points)
        views.centre_cameras(points)

    def _show_result(self) -> None:
        """Landmarks that were carried back belong on the original MRI."""
        self._result.switch(corrected=self.logic.inputs.side == "mri" or self.logic.results.points is None)
        if correction := self.logic.correction:
            ends = points_to_world(correction.estimate.arrows.reshape(-1, 3), self.logic.results.frame)
            look_at_arrows(ends.reshape(-1, 2, 3))

    def _remove_correction(self) -> None:
        self.stepping.pause()
        self.logic.remove_correction()
        self._result.switch(corrected=False)

    def _events(self) -> Events:
        logic, moved = self.logic, slicer.vtkMRMLTransformableNode.TransformModifiedEvent
        yield from super()._events()
        # Also while another module is open, the results and the nodes that follow them stay with the MRI.
        yield from ((node, moved) for node in (*logic.inputs.nodes, *logic.moved.nodes))
        if self._entered:
            yield slicer.mrmlScene, slicer.mrmlScene.NodeAddedEvent
            for role in "MRI", SECOND_MRI, "Ultrasound":
                yield logic.inputs[role], slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent
                yield logic.inputs[role], vtk.vtkCommand.ModifiedEvent
            yield from self._landmarks.events()
            yield from self._phantom.events()

    def _view_handlers(self) -> list[Callable[[], None]]:
        return [self._inputs.select_shown_volumes, self._landmarks.handle_views]

    def _show(self) -> None:
        logic = self.logic
        has_images = bool(logic.inputs["MRI"] and logic.inputs["Ultrasound"])
        self.ui.run_correction_button.enabled = self.ui.stepping_frame.enabled = has_images
        self.show_texts(*self._result.texts())
        self.ui.remove_correction_button.enabled = bool(logic.results.all or logic.history)
        for part in self._inputs, self._result, self._apply, self._phantom, self._settings:
            part.show()
        if self.ui.watch_section.collapsed:
            self.stepping.hide()
        else:
            self.stepping.show()
        self._show_landmarks()

    def _show_landmarks(self) -> None:
        """Those of the selected step while the user watches, else those of the result."""
        logic, parameters, drawing = self.logic, self.logic.parameters, self._drawing
        stepping = not self.ui.watch_section.collapsed and bool(logic.history) and not self.stepping.shows_result
        if stepping:
            estimate, frame = self.stepping.estimate, logic.history.model.GetParentTransformNode()
        else:
            estimate, frame = current.estimate if (current := logic.current) else None, logic.results.frame
        drawing.show_arrows(parameters, estimate, frame, self._landmarks.chosen)
        drawing.show_step_points(parameters, estimate if stepping else None, frame)
        drawing.show_sweep(parameters, logic.inputs.pair.sweep if estimate else None)
        # Only the list that belongs on the MRI shown is visible, so that a drag cannot catch the other.
        given, found = logic.inputs["Landmarks"], logic.results.points
        shows_found = stepping or estimate is None or self._result.shows_before == (estimate.side == "ultrasound")
        self._landmarks.show(estimate, frame, shows_found)
        bounded = estimate if shows_found and self.ui.spheres_box.checked else None
        drawing.show_bounds(parameters, bounded, frame, self._landmarks.chosen)
        hide_given = estimate and shows_found and (stepping or found) and not markups.is_placing(given)
        hide_found = stepping or not shows_found
        self._hidden.set(given if hide_given else None, found if hide_found else None)

    def _hide(self) -> None:
        self.stepping.hide()
        self._landmarks.hide()
        self._result.hide()
        self._phantom.hide()
        self._hidden.set()
        self._drawing.hide(self.logic.parameters)
