"""The selected step in the views: its mesh, coloured by how far each vertex moved, and the ghost of a next one."""

import numpy as np
import slicer

from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support import colour_scale
from deepaction.slicer_support.history import MOVED, StepHistory, surface_of
from deepaction.slicer_support.nodes import add_colour_ramp, add_drawing, share_transform

_COLOURS, _GHOST = "StepColours", "Ghost"
_SCALES_MM = (1, 2, 4, 8, 12, 20, 40, 80, 200)


def show_step(history: StepHistory) -> None:
    display = history.model.GetDisplayNode()
    if history.parameters.reference(_COLOURS) is None:
        colours = add_colour_ramp("DeepAction movement", colour_scale.RAMP)
        history.parameters.set_reference(_COLOURS, colours)
        colour_scale.colour_by(history.model, MOVED, colours)
    if slicer.modules.colors.logic().GetColorLegendDisplayNode(history.model) is None:
        colour_scale.add_legend(history.model, MOVED)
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
        ghost = add_drawing("DeepAction preview")
        display = ghost.GetDisplayNode()
        display.SetRepresentation(display.WireframeRepresentation)
        display.LightingOff()
        colour_scale.outline(display)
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
