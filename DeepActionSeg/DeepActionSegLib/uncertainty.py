"""The results coloured by each vertex's expected error, and the spots where a correction is most likely needed."""

from collections.abc import Iterator, Sequence

import numpy as np
import vtk

from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support import colour_scale
from deepaction.slicer_support.history import surface_of
from deepaction.slicer_support.nodes import Node, add_colour_ramp, add_drawing, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib.organ_segment import OrganSegment

EXPECTED_ERROR = "Expected error (mm)"
_MODEL, _COLOURS, _MARKER = "UncertaintyModel", "UncertaintyColours", "SpotMarker"
_RED_AT_MM = 4  # fixed, so that a colour means the same in every scan
_SPOT_MM = 15  # a spot's radius


def show_colours(parameters: Parameters, results: Sequence[OrganSegment], scan: Scan) -> None:
    model = parameters.reference(_MODEL)
    if model is None:
        model, colours = add_drawing("DeepAction uncertainty"), add_colour_ramp(EXPECTED_ERROR, colour_scale.RAMP)
        colours.SaveWithSceneOff()
        parameters.set_reference(_MODEL, model)
        parameters.set_reference(_COLOURS, colours)
        model.SetAndObservePolyData(_coloured(results, scan))
        colour_scale.colour_by(model, EXPECTED_ERROR, colours)
        model.GetDisplayNode().SetScalarRange(0, _RED_AT_MM)
        colour_scale.add_legend(model, EXPECTED_ERROR)
    share_transform(model, scan.node)


def hide_colours(parameters: Parameters) -> None:
    for role in _MODEL, _COLOURS:
        parameters.remove(role)


def doubtful_spots(result: OrganSegment, scan: Scan) -> Iterator[np.ndarray]:
    """Separate places within the scan, the least certain first. Those that the user has corrected are left out."""
    assert result.surface is not None
    mesh, errors = result.surface
    points = mesh.vertices[np.argsort(-errors, kind="stable")]
    points = points[scan.volume.mm_outside(points) < 0]
    for corrected in result.corrections:
        points = points[np.linalg.norm(points - corrected, axis=1) > _SPOT_MM]
    while len(points):
        yield points[0]
        points = points[np.linalg.norm(points - points[0], axis=1) > 2 * _SPOT_MM]


def show_marker(parameters: Parameters, spot: np.ndarray, volume: Node) -> None:
    """A sphere, which is a ring in every slice view and leaves the boundary in sight."""
    hide_marker(parameters)
    sphere = vtk.vtkSphereSource()
    sphere.SetCenter(*spot)
    sphere.SetRadius(_SPOT_MM)
    sphere.SetThetaResolution(32)
    sphere.SetPhiResolution(32)
    sphere.Update()
    marker = add_drawing("DeepAction spot")
    marker.SetAndObservePolyData(sphere.GetOutput())
    share_transform(marker, volume)
    colour_scale.outline(marker.GetDisplayNode())
    marker.GetDisplayNode().SetColor(1, 0.3, 1)
    marker.GetDisplayNode().SetOpacity(0.4)
    parameters.set_reference(_MARKER, marker)


def hide_marker(parameters: Parameters) -> None:
    parameters.remove(_MARKER)


def _coloured(results: Sequence[OrganSegment], scan: Scan) -> vtk.vtkPolyData:
    """Beyond the scan a mesh is a guess, and is left out."""
    whole, volume = vtk.vtkAppendPolyData(), scan.volume
    for mesh, errors in filter(None, (result.surface for result in results)):
        in_view = volume.mm_outside(mesh.vertices) < 0
        surface = surface_of(Mesh(mesh.vertices, mesh.faces[in_view[mesh.faces].any(axis=1)]))
        colour_scale.set_values(surface, EXPECTED_ERROR, errors)
        whole.AddInputData(surface)
    whole.Update()
    return whole.GetOutput()
