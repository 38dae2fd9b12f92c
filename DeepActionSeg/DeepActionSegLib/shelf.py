"""The episodes of the organs that are not being worked on. They are saved with the scene, but have no nodes."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepaction.episode import Step
from deepaction.slicer_support.history import record_of, step_from
from deepaction.slicer_support.parameters import Parameters
from DeepActionSegLib.packing import pack_mesh, unpack_mesh

_INDEX = "Shelf"  # organ -> the fingerprint of its episode's image


@dataclass(frozen=True)
class Shelved:
    steps: list[Step]
    position: int
    points: np.ndarray  # (N, 3) corrections, applied or not
    parameters: dict[str, Any]  # those of the module that belong to the episode


class Shelf:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters

    @property
    def _index(self) -> dict[str, str]:
        return self._parameters.get(_INDEX, {})

    def put(self, organ: str, fingerprint: str, episode: Shelved) -> None:
        # As text, since the parameters sort their keys and the Q-values have an order.
        steps = [(json.dumps(record_of(step)), pack_mesh(step.mesh, step.moved_mm)) for step in episode.steps]
        self._parameters.set(_name(organ), [steps, episode.position, episode.points.tolist(), episode.parameters])
        self._parameters.set(_INDEX, self._index | {organ: fingerprint})

    def get(self, organ: str, fingerprint: str) -> Shelved | None:
        if self._index.get(organ) != fingerprint:
            return None
        packed, position, points, parameters = self._parameters.get(_name(organ))
        steps = [step_from(json.loads(record), *unpack_mesh(mesh)) for record, mesh in packed]
        return Shelved(steps, position, np.reshape(points, (-1, 3)), parameters)

    def drop(self, *organs: str) -> None:
        for organ in organs:
            self._parameters.set(_name(organ), None)
        self._parameters.set(_INDEX, {organ: at for organ, at in self._index.items() if organ not in organs} or None)

    def clear(self) -> None:
        self.drop(*self._index)


def _name(organ: str) -> str:
    return f"{_INDEX}_{organ.encode().hex()}"  # the scene file allows few characters in a parameter's name
