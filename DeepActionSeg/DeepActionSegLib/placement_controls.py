"""Placing the template: automatically, at a click, or with Slicer's transform handles."""

import numpy as np
import slicer

from deepaction.slicer_support import markups, views
from deepaction.slicer_support.nodes import Events, add_node, share_transform
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button
from DeepActionSegLib.logic import DeepActionSegLogic

_CLICK, _HANDLES = "PlacementClick", "PlacementHandles"


class PlacementControls:
    def __init__(self, ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner) -> None:
        self._logic, self._commands = logic, commands
        self._at_click, self._handles = ui.at_a_click_button, ui.handles_button
        self._followed = np.eye(4)  # the handles' matrix when the template last followed it
        connect_button(ui.automatic_button, commands.slot(self._place))
        connect_button(self._at_click, commands.slot(self._toggle_click))
        connect_button(self._handles, commands.slot(self._toggle_handles))

    def events(self) -> Events:
        yield self._logic.parameters.reference(_CLICK), slicer.vtkMRMLMarkupsNode.PointPositionDefinedEvent
        yield self._logic.parameters.reference(_HANDLES), slicer.vtkMRMLTransformNode.TransformModifiedEvent

    def handle_views(self) -> None:
        """Act on a click or a drag in the views."""
        logic, parameters = self._logic, self._logic.parameters
        click, handles = parameters.reference(_CLICK), parameters.reference(_HANDLES)
        clicked = markups.placed_points(click)
        if click is not None and (clicked or not markups.is_placing(click) or logic.volume is None):
            self._remove_click()
            if clicked:
                self._commands.run(lambda: self._place(clicked[0]))
        elif handles is not None and (not logic.history or logic.history.position > 0):
            parameters.remove(_HANDLES)
        elif handles is not None:
            share_transform(handles, logic.volume)
            matrix = slicer.util.arrayFromTransformMatrix(handles)
            if not np.array_equal(matrix, self._followed):
                self._followed = matrix
                if not self._commands.run(lambda: logic.place(matrix)):
                    logic.parameters.remove(_HANDLES)

    def show(self) -> None:
        self._at_click.checked = self._logic.parameters.reference(_CLICK) is not None
        self._handles.checked = self._logic.parameters.reference(_HANDLES) is not None

    def hide(self) -> None:
        self._remove_click()
        self._logic.parameters.remove(_HANDLES)

    def _place(self, where: np.ndarray | None = None) -> None:
        self.hide()
        self._logic.place(where)
        views.show_volume(self._logic.volume)
        views.centre_cameras(self._logic.world_points())
        if where is None:
            views.centre_slices(self._logic.world_points())

    def _remove_click(self) -> None:
        markups.stop_placing(self._logic.parameters.reference(_CLICK))
        self._logic.parameters.remove(_CLICK)

    def _toggle_click(self) -> None:
        self.hide()
        if self._at_click.checked:
            click = add_node("vtkMRMLMarkupsFiducialNode", "Centre", temporary=True)
            share_transform(click, self._logic.volume)
            self._logic.parameters.set_reference(_CLICK, click)
            markups.start_placing(click, many=False)

    def _toggle_handles(self) -> None:
        self.hide()
        if not self._handles.checked:
            return
        logic = self._logic
        if not logic.history:
            self._place()
        self._followed = logic.placement()
        logic.history.position = 0
        handles = add_node("vtkMRMLLinearTransformNode", "DeepAction placement", temporary=True)
        share_transform(handles, logic.volume)
        slicer.util.updateTransformMatrixFromArray(handles, self._followed)
        display = handles.GetDisplayNode()
        display.SetEditorVisibility(True)
        display.SetEditorScalingEnabled(True)
        display.SetEditorScalingSliceEnabled(True)
        logic.parameters.set_reference(_HANDLES, handles)
        views.centre_slices(logic.world_points())  # the handles show only in slices through the centre
