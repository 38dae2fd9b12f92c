"""The selected step in the views: its mesh, coloured by how far each vertex moved, and the ghost of a next one."""

import numpy as np
import slicer

from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support.history import MOVED, StepHistory, surface_of
from deepaction.slicer_support.nodes import Node, add_colour_ramp, add_node, share_transform

_COLOURS, _GHOST = "StepColours", "Ghost"
_RAMP = (110, 175, 255, 255), (255, 240, 130, 255), (240, 60, 40, 255)  # bright throughout, to show on a CT
_SCALES_MM = (1, 2, 4, 8, 12, 20, 40, 80, 200)


def show_step(history: StepHistory) -> None:
    display = history.model.GetDisplayNode()
    if history.parameters.reference(_COLOURS) is None:
        _style(history)
    if slicer.modules.colors.logic().GetColorLegendDisplayNode(history.model) is None:
        _add_legend(history.model)
    longest = history.steps[history.position].moved_mm.max() - 0.01  # a move of β may be a rounding error longer
    display.SetScalarRange(0, next((scale for scale in _SCALES_MM if scale >= longest), longest))
    history.model.SetDisplayVisibility(True)


def hide_step(history: StepHistory) -> None:
    hide_ghost(history)
    if history:
        history.model.SetDisplayVisibility(False)


def show_ghost(history: StepHistory, mesh: Mesh, colour: tuple[int, int, int]) -> None:
    ghost = history.parameters.reference(_GHOST)
    if ghost is None:
        ghost = add_node("vtkMRMLModelNode", "DeepAction preview", temporary=True)
        ghost.SetSelectable(False)
        display = ghost.GetDisplayNode()
        display.SetRepresentation(display.WireframeRepresentation)
        display.LightingOff()
        _outline(display)
        history.parameters.set_reference(_GHOST, ghost)
    share_transform(ghost, history.model)
    ghost.SetAndObservePolyData(surface_of(mesh))
    ghost.GetDisplayNode().SetColor(*np.divide(colour, 255))
    history.model.GetDisplayNode().SetOpacity(0.55)  # for where the ghost lies inside it


def hide_ghost(history: StepHistory) -> None:
    history.parameters.remove(_GHOST)
    if history:
        history.model.GetDisplayNode().SetOpacity(1)


def remove_display(history: StepHistory) -> None:
    """Remove the nodes that were added here. The legend goes with the model."""
    hide_ghost(history)
    history.parameters.remove(_COLOURS)


def _style(history: StepHistory) -> None:
    colours = add_colour_ramp("DeepAction movement", _RAMP)
    history.parameters.set_reference(_COLOURS, colours)
    display = history.model.GetDisplayNode()
    display.SetAndObserveColorNodeID(colours.GetID())
    display.SetActiveScalarName(MOVED)
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.ScalarVisibilityOn()
    display.SetAmbient(0.15)
    _outline(display)


def _add_legend(model: Node) -> None:
    legend = slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(model)
    legend.SaveWithSceneOff()  # Slicer logs an error when it imports one into a scene that has other models
    legend.SetTitleText(MOVED)
    legend.SetLabelFormat("%.1f")
    legend.SetNumberOfLabels(3)
    legend.SetOrientation(legend.Horizontal)
    legend.SetSize(0.075, 0.55)  # thickness, length
    legend.SetPosition(0.5, 0.02)
    legend.SetVisibility2D(False)
    legend.GetLabelTextProperty().SetFontFamilyToArial()


def _outline(display: Node) -> None:
    display.Visibility2DOn()
    display.SetSliceIntersectionThickness(2)
    display.SetPointSize(3)
