"""The selected step in the views: its mesh, coloured by how far each vertex moved, and the ghost of a next one."""

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support import colour_scale
from deepaction.slicer_support.history import MOVED, StepHistory, surface_of
from deepaction.slicer_support.nodes import add_colour_ramp, add_drawing, add_node, share_transform

_MESH, _COLOURS, _GHOST = "StepMesh", "StepMeshColours", "Ghost"
_SCALES_MM = (1, 2, 4, 8, 12, 20, 40, 80, 200)


def show_step(history: StepHistory) -> None:
    """In a temporary model: the sequence's own is saved, and would cover the result in a reopened scene."""
    parameters = history.parameters
    if (mesh := parameters.reference(_MESH)) is None:
        mesh = add_node("vtkMRMLModelNode", "DeepAction step mesh", temporary=True)
        colours = add_colour_ramp("DeepAction movement", colour_scale.RAMP)
        colours.SaveWithSceneOff()
        parameters.set_reference(_MESH, mesh)
        parameters.set_reference(_COLOURS, colours)
        mesh.SetAndObservePolyData(history.model.GetPolyData())
        colour_scale.colour_by(mesh, MOVED, colours)
        colour_scale.add_legend(mesh, MOVED)
    mesh.SetAndObservePolyData(history.model.GetPolyData())
    share_transform(mesh, history.model)
    longest = history.steps[history.position].moved_mm.max() - 0.01  # a move of β may be a rounding error longer
    mesh.GetDisplayNode().SetScalarRange(0, next((scale for scale in _SCALES_MM if scale >= longest), longest))


def hide_step(history: StepHistory) -> None:
    for role in _GHOST, _MESH, _COLOURS:
        history.parameters.remove(role)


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
    _set_opacity(history, 0.55)  # for where the ghost lies inside the mesh


def hide_ghost(history: StepHistory) -> None:
    history.parameters.remove(_GHOST)
    _set_opacity(history, 1)


def _set_opacity(history: StepHistory, opacity: float) -> None:
    if mesh := history.parameters.reference(_MESH):
        mesh.GetDisplayNode().SetOpacity(opacity)
