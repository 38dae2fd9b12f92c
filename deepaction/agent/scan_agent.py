"""The mesh agent on a user's scan, where the locator must first find the organ."""

import numpy as np

from deepaction.agent.episode import State
from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.model import Model
from deepaction.agent.preprocessing import ScanBlocks
from deepaction.agent.survey import Survey
from deepaction.errors import InputError
from deepaction.geometry.transform import affine


class ScanAgent(MeshAgent):
    def __init__(self, model: Model, organ: str, survey: Survey) -> None:
        """The survey may be another model's, if that reads the scan in the same way and locates the organ."""
        self.survey, self.scan = survey, survey.scan
        self._blocks = ScanBlocks(self.scan, survey.greys, model.spec.preprocessing, model.templates.device)
        super().__init__(model, organ, self._blocks)

    def locate(self) -> np.ndarray:
        """The 4 x 4 placement of the template on the organ. Raises if the scan is not one to segment."""
        return affine(offset=self.survey.centre_of(self.organ))

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def start(self, placement: np.ndarray | None) -> State:
        self._blocks.forget()
        return super().start(self.locate() if placement is None else placement)
