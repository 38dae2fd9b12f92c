"""Converts what DeepActionSeg saved in format 1.

That format had nodes for one organ's episode, under names without the organ, and the other episodes as text.
Its boundary points were a point list as well as a part of the segment's record.
"""

import numpy as np
import slicer

from deepaction.errors import InputError
from deepaction.organs import title_of
from deepaction.slicer_support import history
from deepaction.slicer_support.markups import placed_positions
from deepaction.slicer_support.nodes import add_node, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import records
from DeepActionSegLib.episodes import OrganEpisodes
from DeepActionSegLib.organ_segment import OrganSegment

_POINTS = "Corrections"


def convert(parameters: Parameters) -> None:
    """It leaves an up-to-date scene as it is."""
    records.migrate()
    if parameters.get("Fingerprint") is not None and parameters.get("Episodes") is None:
        _rename_current_episode(parameters)
    for organ, fingerprint in parameters.get("Shelf", {}).items():
        name = f"Shelf_{organ.encode().hex()}"
        _add_episode(parameters, organ, fingerprint, parameters.get(name))
        parameters.set(name, None)
    parameters.set("Shelf", None)


def _rename_current_episode(parameters: Parameters) -> None:
    organ = parameters.get("Organ", "liver")
    for role in history.ROLES:
        parameters.scoped(organ).set_reference(role, parameters.reference(role))
        parameters.set_reference(role, None)
    for name in history.VALUES:
        parameters.scoped(organ).set(name, parameters.get(name))
        parameters.set(name, None)
    parameters.set("EpisodeModel", None)
    parameters.set("Episodes", [organ])
    points = placed_positions(parameters.reference(_POINTS))
    parameters.remove(_POINTS)
    _keep_unapplied(parameters, organ, points)


def _add_episode(parameters: Parameters, organ: str, fingerprint: str, saved: list) -> None:
    episodes = OrganEpisodes(parameters)
    try:
        scan = episodes.scan or ScanNode.shown_by(parameters.reference("Volume"))
        if scan.fingerprint != fingerprint:
            return
    except InputError:  # its image is gone
        return
    packed_steps, position, points, values = saved
    steps = []
    for text, packed in packed_steps:
        mesh, moved_mm = records.unpack_mesh(packed)
        steps.append(history.step_from_json(text, mesh.vertices, mesh.faces, moved_mm))
    episode = episodes.open(organ, scan, None)
    episode.record(steps, values["EndReason"], values["RecordedSettings"] or {})
    episode.position = position
    _keep_unapplied(parameters, organ, np.reshape(points, (-1, 3)))


def _keep_unapplied(parameters: Parameters, organ: str, points: np.ndarray) -> None:
    """Boundary points that no segment records, as after it was deleted, become a point list of the user's."""
    output, volume = parameters.reference("Output"), parameters.reference("Volume")
    results = [each for each in OrganSegment.every(output) if each.record.get("organ") == organ]
    applied = [correction.points[0] for each in results for correction in each.corrections]
    if left := [point for point in points if not any(np.allclose(point, at, atol=0.01) for at in applied)]:
        node = add_node("vtkMRMLMarkupsFiducialNode", f"{title_of(organ)} corrections")
        slicer.util.updateMarkupsControlPointsFromArray(node, np.array(left))
        if volume is not None:
            share_transform(node, volume)
