"""Meshes as models in the views, coloured by a length at each vertex, with a legend."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support.nodes import Node

RAMP = (110, 175, 255, 255), (255, 240, 130, 255), (240, 60, 40, 255)  # bright throughout, to show on a CT


def surface_of(mesh: Mesh) -> vtk.vtkPolyData:
    """Ready to be drawn: with smooth normals or, without faces, as points."""
    finish = vtk.vtkTriangleMeshPointNormals() if len(mesh.faces) else vtk.vtkVertexGlyphFilter()
    finish.SetInputData(mesh.to_polydata())
    finish.Update()
    return finish.GetOutput()


def set_values(surface: vtk.vtkPolyData, name: str, values: np.ndarray) -> None:
    """Attach (N,) values to the vertices."""
    array = numpy_to_vtk(values, deep=True)
    array.SetName(name)
    surface.GetPointData().SetScalars(array)


def colour_by(model: Node, name: str, colours: Node) -> None:
    """Colour a model by the values called `name`, with a colour table node."""
    display = model.GetDisplayNode()
    display.SetAndObserveColorNodeID(colours.GetID())
    display.SetActiveScalarName(name)
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.ScalarVisibilityOn()
    display.SetAmbient(0.15)
    outline(display)


def add_legend(model: Node, title: str) -> None:
    legend = slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(model)
    legend.SaveWithSceneOff()  # Slicer logs an error when it imports one into a scene that has other models
    legend.SetTitleText(title)
    legend.SetLabelFormat("%.1f")
    legend.SetNumberOfLabels(3)
    legend.SetOrientation(legend.Horizontal)
    legend.SetSize(0.075, 0.55)  # thickness, length
    legend.SetPosition(0.5, 0.02)
    legend.SetVisibility2D(False)
    legend.GetLabelTextProperty().SetFontFamilyToArial()


def outline(display: Node) -> None:
    """Show a model's outline in the slice views."""
    display.Visibility2DOn()
    display.SetSliceIntersectionThickness(2)
    display.SetPointSize(3)
