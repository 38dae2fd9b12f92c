"""When to refuse, and what error to expect: both are measured on validation pairs."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from deepaction.agent.brain_shift.match import Match, match_images
from deepaction.agent.brain_shift.model import Calibration, ShiftModel
from deepaction.agent.brain_shift.point_agent import PointAgent
from deepaction.agent.episode import Episode
from deepaction.geometry.volume import Volume
from deepaction.simulation.pair import Pair
from deepaction.training.brain_shift.impostors import centred_on, mirrored

Validation = Sequence[tuple[Pair, Match]]

_IMPOSTOR_QUANTILE, _SAFETY = 0.95, 1.2


def errors_and_doubts(model: ShiftModel, pair: Pair, match: Match) -> np.ndarray:
    """(2, landmarks) in mm."""
    agent = PointAgent(model, match, pair.mri_points)
    state = Episode(agent).run()
    errors = np.linalg.norm(state.points[: agent.landmark_count] - pair.ultrasound_points, axis=1)
    return np.stack([errors, agent.doubt_mm(agent.intent(state), pair.mri_points)])


def validation_scores(model: ShiftModel, validation: Validation) -> dict[str, float]:
    errors = [errors_and_doubts(model, pair, match)[0].mean() for pair, match in validation]
    return {"median_error_mm": float(np.median(errors)), "mean_error_mm": float(np.mean(errors))}


def calibrate(
    model: ShiftModel, validation: Validation, strangers: Sequence[Volume]
) -> tuple[Calibration, dict[str, float]]:
    """The least lead lies above that of nearly all mirrored sweeps and `strangers`, sweeps of other heads."""
    impostors = []
    for number, (pair, _) in enumerate(validation):
        sweeps = [
            mirrored(pair.ultrasound, number % 3),
            centred_on(strangers[number % len(strangers)], pair.ultrasound),
        ]
        impostors += [match_images(model.descriptors, pair.mri, sweep).placement.lead for sweep in sweeps]
    # Not the highest: a stranger's sweep of the same lobe can match as well as a poor sweep of the right patient.
    usual = float(np.quantile(impostors, _IMPOSTOR_QUANTILE, method="higher"))
    least_lead = max(_SAFETY * usual, model.spec.calibration.least_lead)

    accepted = [(pair, match) for pair, match in validation if match.placement.lead >= least_lead]
    errors, doubts = np.concatenate([errors_and_doubts(model, *case) for case in accepted or validation], axis=1)
    floor, scale = nnls(np.stack([np.ones_like(doubts), doubts], 1), errors)[0].tolist()
    scores = {
        "pairs": len(validation),
        "accepted": len(accepted),
        "mean_error_mm": round(float(errors.mean()), 3),
        "share_within_twice_the_expected_error": round(float(np.mean(errors < 2 * (floor + scale * doubts))), 3),
        "impostors": len(impostors),
        "impostors_accepted": sum(lead >= least_lead for lead in impostors),
    }
    return Calibration(least_lead, floor, scale), scores
