"""The selected step in the views: its mesh, coloured by how far each vertex moved, and a preview of the next."""

import numpy as np
import vtk

from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support import surfaces
from deepaction.slicer_support.history import MOVED, StepHistory
from deepaction.slicer_support.nodes import add_colour_ramp, add_drawing, add_node, share_transform
from deepaction.slicer_support.parameters import Parameters

_MESH, _COLOURS, _PREVIEW = "StepMesh", "StepMeshColours", "Preview"
_SCALES_MM = (1, 2, 4, 8, 12, 20, 40, 80, 200)


def show_step(parameters: Parameters, history: StepHistory) -> None:
    """In a temporary model: the sequence's own is saved, and would cover the result in a reopened scene."""
    if (mesh := parameters.reference(_MESH)) is None:
        mesh = add_node("vtkMRMLModelNode", "DeepAction step mesh", temporary=True)
        colours = add_colour_ramp("DeepAction movement", surfaces.RAMP)
        colours.SaveWithSceneOff()
        parameters.set_reference(_MESH, mesh)
        parameters.set_reference(_COLOURS, colours)
        mesh.SetAndObservePolyData(_surface(history))
        surfaces.colour_by(mesh, MOVED, colours)
        surfaces.add_legend(mesh, MOVED)
    mesh.SetAndObservePolyData(_surface(history))
    share_transform(mesh, history.model)
    longest = history.steps[history.position].moved_mm.max() - 0.01  # a move of β may be a rounding error longer
    mesh.GetDisplayNode().SetScalarRange(0, next((scale for scale in _SCALES_MM if scale >= longest), longest))


def hide_step(parameters: Parameters) -> None:
    for role in _PREVIEW, _MESH, _COLOURS:
        parameters.remove(role)


def show_preview(parameters: Parameters, history: StepHistory, mesh: Mesh, colour: tuple[int, int, int]) -> None:
    """Draw the mesh that an action would lead to, as a wireframe."""
    preview = parameters.reference(_PREVIEW)
    if preview is None:
        preview = add_drawing("DeepAction preview")
        display = preview.GetDisplayNode()
        display.SetRepresentation(display.WireframeRepresentation)
        display.LightingOff()
        surfaces.outline(display)
        parameters.set_reference(_PREVIEW, preview)
    share_transform(preview, history.model)
    preview.SetAndObservePolyData(surfaces.surface_of(mesh))
    preview.GetDisplayNode().SetColor(*np.divide(colour, 255))
    _set_opacity(parameters, 0.55)  # for where the preview lies inside the mesh


def hide_preview(parameters: Parameters) -> None:
    parameters.remove(_PREVIEW)
    _set_opacity(parameters, 1)


def _surface(history: StepHistory) -> vtk.vtkPolyData:
    """A copy. With one shared surface, Slicer can crash at the first new step after the temporary model is removed."""
    surface = vtk.vtkPolyData()
    surface.DeepCopy(history.model.GetPolyData())
    return surface


def _set_opacity(parameters: Parameters, opacity: float) -> None:
    if mesh := parameters.reference(_MESH):
        mesh.GetDisplayNode().SetOpacity(opacity)
