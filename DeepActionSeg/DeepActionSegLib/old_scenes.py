"""Converts what DeepActionSeg saved in format 1.

That format had nodes for one organ's episode, under names without the organ, and the other episodes as text.
"""

import numpy as np

from deepaction.errors import InputError
from deepaction.slicer_support import history
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.scan import ScanNode
from DeepActionSegLib import records
from DeepActionSegLib.episodes import POINTS, OrganEpisodes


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
    for role in *history.ROLES, POINTS:
        parameters.scoped(organ).set_reference(role, parameters.reference(role))
        parameters.set_reference(role, None)
    for name in history.VALUES:
        parameters.scoped(organ).set(name, parameters.get(name))
        parameters.set(name, None)
    parameters.set("EpisodeModel", None)
    parameters.set("Episodes", [organ])
    if points := parameters.scoped(organ).reference(POINTS):
        points.SetDisplayVisibility(True)  # they were saved hidden if another module was open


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
    episode.set_points(np.reshape(points, (-1, 3)))
