"""The mesh agent on a user's scan, where the locator must first find the organ."""

from typing import NamedTuple

import numpy as np

from deepaction.agent.episode import State
from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.model import Model
from deepaction.agent.preprocessing import ScanBlocks
from deepaction.agent.survey import Survey
from deepaction.agent.uncertainty import Doubt
from deepaction.errors import InputError
from deepaction.geometry.transform import affine
from deepaction.organs import not_found

# Chances that the organ is there.
_ABSENT_BELOW, _POSSIBLE, _LIKELY, _PRESENT_ABOVE = 0.005, 0.2, 0.6, 0.9
_TRIAL_STEPS, _ASIDE_MM, _MOSTLY_IN_VIEW = 5, (30, 60), 0.75
_USUAL_LOSS, _HOPELESS_LOSS = 15, 40  # Dice


class _Trial(NamedTuple):
    centre: np.ndarray
    chance: float
    loss: float  # the Dice that it is expected to lack
    is_whole: bool


class ScanAgent(MeshAgent):
    def __init__(self, model: Model, organ: str, survey: Survey) -> None:
        """The survey may be another model's, if that reads the scan in the same way and locates the organ."""
        self.survey, self.scan = survey, survey.scan
        self._blocks = ScanBlocks(self.scan, survey.greys, model.spec.preprocessing, model.templates.device)
        super().__init__(model, organ, self._blocks)

    def locate(self) -> np.ndarray:
        """The 4 x 4 placement of the template on the organ. Raises if the scan is not one to segment."""
        self.survey.require_suitable([self.organ])
        centre, chance = self.survey.sighting(self.organ)
        if chance < _PRESENT_ABOVE:
            best = self._best_trial(centre, chance) if chance > _ABSENT_BELOW else None
            if best is None:
                raise not_found([self.organ])
            centre = best.centre
        return affine(offset=centre)

    def _best_trial(self, centre: np.ndarray, chance: float) -> _Trial | None:
        """From the locator's place and, for as long as the agent stays unsure, from ever further beside it."""
        first = self._trial(centre)
        if not first.is_whole:  # at the scan's edge the agent makes an organ of whatever is there, so it takes more
            return first if min(first.chance, chance) > _LIKELY and first.loss < _USUAL_LOSS else None
        trials = [first._replace(chance=max(first.chance, chance))]
        for mm in _ASIDE_MM:
            if min(trial.loss for trial in trials) < _USUAL_LOSS:
                break
            others = (self._trial(centre + mm * way) for way in (*np.eye(3), *-np.eye(3)))
            trials += [trial for trial in others if trial.is_whole and trial.chance > _LIKELY]
        possible = [trial for trial in trials if trial.chance > _POSSIBLE and trial.loss < _HOPELESS_LOSS]
        return min(possible, key=lambda trial: trial.loss, default=None)

    def _trial(self, centre: np.ndarray) -> _Trial:
        """The locator may be some way off. A few steps bring the template onto the organ, if there is one."""
        state = super().start(affine(offset=centre))
        for _ in range(_TRIAL_STEPS):
            proposal = self.propose(state, self.settings.beta)
            state = self.move(state, proposal.moves["non_rigid"])
        self._blocks.forget()
        mesh, errors = state.mesh, proposal.expected_error_mm
        loss = Doubt.of(errors, errors, mesh, np.ones(len(errors), bool), mesh.volume_ml).dice_loss
        is_whole = bool(np.mean(self.scan.mm_outside(mesh.vertices) < 0) > _MOSTLY_IN_VIEW)
        chance = self.survey.chance_at(self.organ, mesh.centre)
        return _Trial(mesh.centre, chance, self.model.spec.calibration.dice_loss(loss), is_whole)

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def start(self, placement: np.ndarray | None) -> State:
        self._blocks.forget()
        if placement is not None:
            self.survey.require_usable_values()
        return super().start(self.locate() if placement is None else placement)
