"""The mesh agent on a user's scan, where the locator must first find the organ."""

import numpy as np

from deepaction.agent.episode import State
from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.model import Model
from deepaction.agent.scan_view import ScanView
from deepaction.agent.survey import ABSENT, CERTAIN, Survey
from deepaction.agent.trials import best_trial
from deepaction.errors import InputError
from deepaction.geometry.transform import affine
from deepaction.organs import not_found


class ScanAgent(MeshAgent):
    def __init__(self, model: Model, organ: str, survey: Survey) -> None:
        """The survey may be another model's, if that reads the scan in the same way and locates the organ."""
        self.survey, self.scan = survey, survey.scan
        super().__init__(model, organ, ScanView(survey))

    def locate(self) -> np.ndarray:
        """The 4 x 4 placement of the template on the organ. Raises if the scan is not one to segment."""
        survey = self.survey
        survey.require_suitable([self.organ])
        centre, chance = survey.sighting(self.organ)
        if chance < CERTAIN:
            best = best_trial(MeshAgent(self.model, self.organ, ScanView(survey)), survey) if chance > ABSENT else None
            if best is None:
                raise not_found([self.organ])
            centre = best.centre
        return affine(offset=centre)

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def start(self, placement: np.ndarray | None) -> State:
        # Where a block was cut affects the samples a little, so each episode starts without any.
        self.view = ScanView(self.survey)
        if placement is not None:
            self.survey.require_usable_values()
        return super().start(self.locate() if placement is None else placement)
