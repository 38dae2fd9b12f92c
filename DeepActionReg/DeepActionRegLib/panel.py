"""The module's panel."""

from collections.abc import Callable, Iterator

import slicer
import vtk

from deepaction.slicer_support import markups, views
from deepaction.slicer_support.hiding import HiddenPointLists
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.module_panel import ModulePanel
from deepaction.slicer_support.panel.settings_controls import SettingsControls
from deepaction.slicer_support.panel.stepping_controls import SteppingControls
from DeepActionRegLib.apply_controls import ApplyControls
from DeepActionRegLib.frames import to_world
from DeepActionRegLib.input_controls import InputControls
from DeepActionRegLib.inputs import SECOND_MRI
from DeepActionRegLib.landmark_controls import LandmarkControls
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.phantom_controls import PhantomControls
from DeepActionRegLib.result_display import ResultDisplay
from DeepActionRegLib.shift_display import ShiftDisplay, look_at_arrows
from DeepActionRegLib.step_details import ErrorDetails

_MIN_STEP = "Least step:", "The episode ends when the next step's mean move would be shorter."


class Panel(ModulePanel[DeepActionRegLogic]):
    def __init__(self, logic: DeepActionRegLogic) -> None:
        super().__init__(logic)
        activity = self._activity
        self._inputs, self._apply = InputControls(logic, activity), ApplyControls(logic, activity)
        self._result = ResultDisplay(logic, activity, self._labels, self._update_soon)
        self._landmarks = LandmarkControls(logic, activity, self._update_soon)
        self._details, self._drawing, self._hidden = ErrorDetails(logic), ShiftDisplay(), HiddenPointLists()
        self._stepping = SteppingControls(logic, activity, self._details)
        self._settings = SettingsControls(logic, activity, _MIN_STEP)
        self._phantom = PhantomControls(logic, activity)
        logic.on_begun, logic.on_delivered = self._show_sweep, self._show_result

        tip = "Match the MRI to the ultrasound, move the landmarks and warp the MRI."
        self._correct = controls.main_button(controls.button("Correct brain shift", tip, activity.command(self._run)))
        tip = "Put every node back, and delete the results and the steps."
        self._remove = controls.button("Remove correction", tip, activity.command(self._remove_correction))
        buttons = controls.row(*self._landmarks.buttons, self._inputs.save)
        shifts = controls.section("Shifts and errors", self._inputs.reference_row, *self._landmarks.rows, buttons)
        apply = controls.section("Apply to other nodes", self._apply.widget)
        self._watch = controls.section("Watch and step", self._stepping.widget)
        phantom = controls.section("Warp a phantom", self._phantom.widget)
        advanced = controls.section("Advanced", *self._settings.rows, self._remove)
        top = controls.form(*self._inputs.rows, self._correct)
        sections = controls.form(shifts, apply, self._watch, phantom, advanced)
        self._selectors = [*self._inputs.selectors.values(), self._apply.selector, *self._phantom.selectors]
        self._lay_out(top, sections, self._result.widget)

    def _run(self) -> None:
        self._stepping.pause()
        self._logic.correct()

    def _show_sweep(self) -> None:
        logic = self._logic
        self._result.switch(corrected=False)
        points = to_world(logic.history.steps[0].state.points, logic.inputs.pair.frame)
        views.centre_slices(points)
        views.zoom_slices(points)
        views.centre_cameras(points)

    def _show_result(self) -> None:
        """Landmarks that were carried back belong on the original MRI."""
        self._result.switch(corrected=self._logic.inputs.side == "mri" or self._logic.results.points is None)
        if correction := self._logic.correction:
            ends = to_world(correction.estimate.arrows.reshape(-1, 3), self._logic.results.frame)
            look_at_arrows(ends.reshape(-1, 2, 3))

    def _remove_correction(self) -> None:
        self._stepping.pause()
        self._logic.remove_correction()
        self._result.switch(corrected=False)

    def _events(self) -> Iterator[tuple[Node | None, int]]:
        logic, moved = self._logic, slicer.vtkMRMLTransformableNode.TransformModifiedEvent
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

    def _followers(self) -> list[Callable[[], None]]:
        return [self._inputs.follow_views, self._landmarks.follow_user]

    def _show(self) -> None:
        logic = self._logic
        self._correct.enabled = self._stepping.widget.enabled = bool(logic.inputs["MRI"] and logic.inputs["Ultrasound"])
        self._remove.enabled = bool(logic.results.all or logic.history)
        for part in self._inputs, self._result, self._apply, self._phantom, self._settings:
            part.show()
        if self._watch.collapsed:
            self._stepping.hide()
        else:
            self._stepping.show()
        self._show_landmarks()

    def _show_landmarks(self) -> None:
        """Those of the selected step while the user watches, else those of the result."""
        logic, parameters, drawing = self._logic, self._logic.parameters, self._drawing
        stepping = not self._watch.collapsed and bool(logic.history) and not self._details.shows_result
        if stepping:
            estimate, frame = self._details.estimate, logic.history.model.GetParentTransformNode()
        else:
            estimate, frame = current.estimate if (current := logic.current) else None, logic.results.frame
        drawing.show_arrows(parameters, estimate, frame, self._landmarks.chosen)
        drawing.show_step_points(parameters, estimate if stepping else None, frame)
        drawing.show_sweep(parameters, logic.inputs.pair.sweep if estimate else None)
        # Only the list that belongs on the MRI shown is visible, so that a drag cannot catch the other.
        given, found = logic.inputs["Landmarks"], logic.results.points
        shows_found = stepping or estimate is None or self._result.shows_before == (estimate.side == "ultrasound")
        self._landmarks.show(estimate, frame, shows_found)
        bounded = estimate if shows_found and self._result.spheres.checked else None
        drawing.show_bounds(parameters, bounded, frame, self._landmarks.chosen)
        hide_given = estimate and shows_found and (stepping or found) and not markups.is_placing(given)
        hide_found = stepping or not shows_found
        self._hidden.set(given if hide_given else None, found if hide_found else None)

    def _hide(self) -> None:
        self._stepping.hide()
        self._landmarks.hide()
        self._result.hide()
        self._phantom.hide()
        self._hidden.set()
        self._drawing.hide(self._logic.parameters)
