"""Where the inspector doubts an organ, the agent tries a few steps from several starts, and the surest place wins."""

from itertools import product
from typing import NamedTuple

import numpy as np

from deepaction.agent.mesh_agent import MeshAgent
from deepaction.agent.survey import LIKELY, Survey
from deepaction.agent.uncertainty import Doubt
from deepaction.geometry.transform import affine

_POSSIBLE = 0.2  # the chance that the organ is there
_STEPS, _LAST_STEPS = 5, 9
_AXES, _DIAGONALS = np.vstack([np.eye(3), -np.eye(3)]), np.array([*product((1, -1), repeat=3)]) / 3**0.5
_SAME_PLACE_MM, _MOSTLY_IN_VIEW = 30, 0.75
_USUAL_LOSS, _HOPELESS_LOSS = 15, 40  # Dice
# Each round's starts, in mm from the locator's place, and its worst loss: a longer search finds more look-alikes.
_ROUNDS = (
    (30 * _AXES, _HOPELESS_LOSS),
    (60 * _AXES, _HOPELESS_LOSS),
    (60 * _DIAGONALS, _USUAL_LOSS),
    (None, _USUAL_LOSS),
)


class Trial(NamedTuple):
    centre: np.ndarray  # where it ended
    chance: float  # that the organ is there
    loss: float  # the Dice that it is expected to lack
    is_whole: bool


def best_trial(agent: MeshAgent, survey: Survey) -> Trial | None:
    """From the locator's place and, for as long as the agent stays unsure, from ever further beside it."""
    centre, chance = survey.sighting(agent.organ)
    first = _trial(agent, survey, centre)
    if not first.is_whole:  # at the scan's edge the agent makes an organ of whatever is there, so it takes more
        return first if min(first.chance, chance) > LIKELY and first.loss < _USUAL_LOSS else None
    trials = [first._replace(chance=max(first.chance, chance))]
    credible = trials.copy()
    for offsets, worst_loss in _ROUNDS:
        if min(trial.loss for trial in credible) < _USUAL_LOSS:
            break
        if offsets is not None:
            others = [_trial(agent, survey, centre + offset) for offset in offsets]
        else:  # a trial that had far to go is unsure even on the organ, so at last each place gets a fair start
            others = [_trial(agent, survey, place, _LAST_STEPS) for place in _places_reached(trials)]
        trials += [trial for trial in others if trial.is_whole]
        credible += [one for one in others if one.is_whole and one.chance > LIKELY and one.loss < worst_loss]
    possible = [trial for trial in credible if trial.chance > _POSSIBLE and trial.loss < _HOPELESS_LOSS]
    return min(possible, key=lambda trial: trial.loss, default=None)


def _trial(agent: MeshAgent, survey: Survey, start: np.ndarray, steps: int = _STEPS) -> Trial:
    state = agent.start(affine(offset=start))
    for _ in range(steps):
        proposal = agent.propose(state, agent.settings.beta)
        state = agent.move(state, proposal.moves["non_rigid"])
    mesh, errors = state.mesh, proposal.expected_error_mm
    centre, is_whole = mesh.centre, bool(np.mean(survey.scan.mm_outside(mesh.vertices) < 0) > _MOSTLY_IN_VIEW)
    others = (survey.sighting(organ) for organ in survey.model.spec.located if organ != agent.organ)
    if any(chance > LIKELY and np.linalg.norm(at - centre) < _SAME_PLACE_MM for at, chance in others):
        return Trial(centre, 0.0, np.inf, is_whole)  # a kidney makes a fine spleen
    loss = Doubt.of(errors, errors, mesh, np.ones(len(errors), bool), mesh.volume_ml).dice_loss
    return Trial(centre, survey.chance_at(agent.organ, centre), agent.model.spec.calibration.dice_loss(loss), is_whole)


def _places_reached(trials: list[Trial]) -> list[np.ndarray]:
    """Where the trials ended. Of those that ended near each other, the surest stands for all."""
    places: list[np.ndarray] = []
    for trial in sorted(trials, key=lambda trial: trial.loss):
        if trial.chance > _POSSIBLE and all(np.linalg.norm(trial.centre - place) > _SAME_PLACE_MM for place in places):
            places.append(trial.centre)
    return places
