"""Colouring the results by each vertex's expected error, and going to the least certain spots."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import vtk
from scipy.spatial import KDTree

from deepaction.geometry.mask_surface import surface_of_mask
from deepaction.geometry.mesh import Mesh
from deepaction.segmentation.measurements import SPOT_RADIUS_MM, uncertain_points, visible_vertices
from deepaction.slicer_support import surfaces, views
from deepaction.slicer_support.nodes import Node, add_colour_ramp, add_drawing, points_between, share_transform
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import RESOURCES
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.organ_segment import OrganSegment

_EXPECTED_ERROR = "Expected error (mm)"
_WANTED = "ShowUncertainty"
_MODEL, _COLOURS, _MARKER = "UncertaintyModel", "UncertaintyColours", "SpotMarker"
_MOVED_MM = 4  # a spot this far from the corrected surface has been dealt with
_RED_AT_MM = 4  # fixed, so that a colour means the same in every scan


class UncertaintyControls:
    def __init__(
        self, ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner, start_correcting: Callable[[], None]
    ) -> None:
        self._logic, self._start_correcting = logic, start_correcting
        self._frame, self._box, self._button = ui.uncertainty_frame, ui.uncertainty_box, ui.spot_button
        self._coloured: list[Hashable] = []  # the states of the results that have been coloured
        self._visited: tuple[Hashable, int] = None, 0  # the state of a result, and how many of its spots were shown
        self._box.connect("clicked(bool)", lambda wanted: commands.run(partial(logic.parameters.set, _WANTED, wanted)))
        connect_button(self._button, commands.slot(self._go_to_next_spot), RESOURCES / "Icons" / "DeepActionSpot.png")

    def show(self, results: Mapping[str, OrganSegment], watching: bool, correcting: bool) -> list[OrganSegment]:
        """`results` are those whose uncertainty is known. Returns the ones that now have colours in their place."""
        logic, parameters = self._logic, self._logic.parameters
        current = logic.chosen_segment if logic.chosen_segment in results.values() else None
        self._frame.visible, self._button.enabled = bool(results), current is not None
        self._box.checked, self._box.enabled = parameters.get(_WANTED, False), not watching
        if not (current and current.state == self._visited[0] and correcting):
            parameters.remove(_MARKER)
            self._visited = None, 0

        coloured = list(results.values()) if self._box.checked and not watching else []
        if (states := [result.state for result in coloured]) != self._coloured or not coloured:
            self._coloured = states
            _hide_colours(parameters)
        if coloured:
            _show_colours(parameters, coloured, logic.scan)
        return coloured

    def hide(self) -> None:
        self._logic.parameters.remove(_MARKER)
        _hide_colours(self._logic.parameters)

    def _go_to_next_spot(self) -> None:
        logic = self._logic
        self._start_correcting()
        if (result := logic.result) is None or result.surface is None:
            return
        mesh, errors = result.surface
        visible = visible_vertices(mesh, logic.scan.volume)
        if (corrected := _corrected_surface(result, logic.scan)) is not None:
            visible &= KDTree(corrected.vertices).query(mesh.vertices)[0] < _MOVED_MM
        prompted = [point for each in result.corrections for point in each.points[:: len(each.points) // 30 + 1]]
        if spots := list(uncertain_points(mesh, errors, visible, prompted)):
            seen = self._visited[1] if self._visited[0] == result.state else 0
            self._visited, spot = (result.state, seen + 1), spots[seen % len(spots)]
            _show_marker(logic.parameters, spot, logic.volume)
            views.centre_slices(points_between(spot[None], logic.volume))


def _show_colours(parameters: Parameters, results: Sequence[OrganSegment], scan: ScanNode) -> None:
    model = parameters.reference(_MODEL)
    if model is None:
        model, colours = add_drawing("DeepAction uncertainty"), add_colour_ramp(_EXPECTED_ERROR, surfaces.RAMP)
        colours.SaveWithSceneOff()
        parameters.set_reference(_MODEL, model)
        parameters.set_reference(_COLOURS, colours)
        model.SetAndObservePolyData(_coloured(results, scan))
        surfaces.colour_by(model, _EXPECTED_ERROR, colours)
        model.GetDisplayNode().SetScalarRange(0, _RED_AT_MM)
        surfaces.add_legend(model, _EXPECTED_ERROR)
    share_transform(model, scan.node)


def _hide_colours(parameters: Parameters) -> None:
    for role in _MODEL, _COLOURS:
        parameters.remove(role)


def _show_marker(parameters: Parameters, spot: np.ndarray, volume: Node) -> None:
    """A sphere, which is a ring in every slice view and leaves the boundary in sight."""
    parameters.remove(_MARKER)
    sphere = vtk.vtkSphereSource()
    sphere.SetCenter(*spot)
    sphere.SetRadius(SPOT_RADIUS_MM)
    sphere.SetThetaResolution(32)
    sphere.SetPhiResolution(32)
    sphere.Update()
    marker = add_drawing("DeepAction spot")
    marker.SetAndObservePolyData(sphere.GetOutput())
    share_transform(marker, volume)
    surfaces.outline(marker.GetDisplayNode())
    marker.GetDisplayNode().SetColor(1, 0.3, 1)
    marker.GetDisplayNode().SetOpacity(0.4)
    parameters.set_reference(_MARKER, marker)


def _coloured(results: Sequence[OrganSegment], scan: ScanNode) -> vtk.vtkPolyData:
    """Beyond the scan a mesh is a guess, and is left out."""
    whole, volume = vtk.vtkAppendPolyData(), scan.volume
    for result in results:
        if result.surface is None:
            continue
        mesh, errors = result.surface
        if (corrected := _corrected_surface(result, scan)) is not None:
            mesh, errors = corrected, errors[KDTree(mesh.vertices).query(corrected.vertices)[1]]
        in_view = volume.mm_outside(mesh.vertices) < 0
        surface = surfaces.surface_of(Mesh(mesh.vertices, mesh.faces[in_view[mesh.faces].any(axis=1)]))
        surfaces.set_values(surface, _EXPECTED_ERROR, errors)
        whole.AddInputData(surface)
    whole.Update()
    return whole.GetOutput()


def _corrected_surface(result: OrganSegment, scan: ScanNode) -> Mesh | None:
    """In the scan's coordinates. None while the agent's mesh is still the segment's surface."""
    mask = result.mask_on(scan) if result.corrections else None
    return surface_of_mask(mask) if mask else None
