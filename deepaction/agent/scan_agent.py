"""The mesh agent on a user's scan, where the locator must first find the organ."""

from itertools import product
from typing import NamedTuple

import numpy as np

from deepaction.agent.episode import Proposal, State
from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.model import Model
from deepaction.agent.scan_view import ScanView
from deepaction.agent.survey import Survey
from deepaction.agent.uncertainty import Doubt
from deepaction.errors import InputError
from deepaction.geometry.transform import affine
from deepaction.organs import not_found

# Chances that the organ is there.
_ABSENT_BELOW, _POSSIBLE, _LIKELY, _PRESENT_ABOVE = 0.005, 0.2, 0.6, 0.9
_TRIAL_STEPS, _LAST_TRIAL_STEPS = 5, 9
_AXES, _DIAGONALS = np.vstack([np.eye(3), -np.eye(3)]), np.array([*product((1, -1), repeat=3)]) / 3**0.5
_ASIDE_MM = 30 * _AXES, 60 * _AXES, 60 * _DIAGONALS  # the starts of each round of trials
_SAME_PLACE_MM, _MOSTLY_IN_VIEW = 30, 0.75
_USUAL_LOSS, _HOPELESS_LOSS = 15, 40  # Dice


class _Trial(NamedTuple):
    centre: np.ndarray
    chance: float
    loss: float  # the Dice that it is expected to lack
    is_whole: bool


class Review(NamedTuple):
    """A second opinion on a finished mesh."""

    coarse_errors: np.ndarray  # what the coarsest level expects at each vertex
    is_on_organ: bool  # by the inspector's word


def _places_reached(trials: list[_Trial]) -> list[np.ndarray]:
    """Where the trials ended. Of those that ended near each other, the surest stands for all."""
    places: list[np.ndarray] = []
    for trial in sorted(trials, key=lambda trial: trial.loss):
        if trial.chance > _POSSIBLE and all(np.linalg.norm(trial.centre - place) > _SAME_PLACE_MM for place in places):
            places.append(trial.centre)
    return places


class ScanAgent(MeshAgent):
    def __init__(self, model: Model, organ: str, survey: Survey) -> None:
        """The survey may be another model's, if that reads the scan in the same way and locates the organ."""
        self.survey, self.scan = survey, survey.scan
        self._scan_view = ScanView(survey)
        self._reviewed: tuple[Proposal, Review] | None = None
        super().__init__(model, organ, self._scan_view)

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
        credible = trials.copy()
        for offsets in (*_ASIDE_MM, None):
            if min(trial.loss for trial in credible) < _USUAL_LOSS:
                break
            if offsets is not None:
                others = [self._trial(centre + offset) for offset in offsets]
            else:  # a trial that had far to go is unsure even on the organ, so at last each place gets a fair start
                others = [self._trial(place, _LAST_TRIAL_STEPS) for place in _places_reached(trials)]
            trials += [trial for trial in others if trial.is_whole]
            credible += [trial for trial in others if trial.is_whole and trial.chance > _LIKELY]
        possible = [trial for trial in credible if trial.chance > _POSSIBLE and trial.loss < _HOPELESS_LOSS]
        return min(possible, key=lambda trial: trial.loss, default=None)

    def _trial(self, centre: np.ndarray, steps: int = _TRIAL_STEPS) -> _Trial:
        """The locator may be some way off. A few steps bring the template onto the organ, if there is one."""
        state = super().start(affine(offset=centre))
        for _ in range(steps):
            proposal = self.propose(state, self.settings.beta)
            state = self.move(state, proposal.moves["non_rigid"])
        self._scan_view.forget()
        mesh, errors = state.mesh, proposal.expected_error_mm
        loss = Doubt.of(errors, errors, mesh, np.ones(len(errors), bool), mesh.volume_ml).dice_loss
        is_whole = bool(np.mean(self.scan.mm_outside(mesh.vertices) < 0) > _MOSTLY_IN_VIEW)
        chance = self.survey.chance_at(self.organ, mesh.centre)
        return _Trial(mesh.centre, chance, self.model.spec.calibration.dice_loss(loss), is_whole)

    def review(self, proposal: Proposal) -> Review:
        """Of the proposal's state. The last one is kept."""
        if self._reviewed is None or self._reviewed[0] is not proposal:
            chance = self.survey.chance_at(self.organ, proposal.state.mesh.centre)
            self._reviewed = proposal, Review(self.coarse_errors(proposal), chance >= _LIKELY)
        return self._reviewed[1]

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def start(self, placement: np.ndarray | None) -> State:
        self._scan_view.forget()
        if placement is not None:
            self.survey.require_usable_values()
        return super().start(self.locate() if placement is None else placement)
