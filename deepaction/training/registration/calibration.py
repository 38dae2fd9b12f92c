"""When to refuse, and what error to expect: both are measured on validation pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from deepaction.geometry.volume import Volume
from deepaction.registration.evidence import Evidence, mean_error_mm
from deepaction.registration.match import Match
from deepaction.registration.model import Calibration, ShiftModel
from deepaction.registration.simulation.pair import Pair
from deepaction.registration.trust import match_lead
from deepaction.training.registration.impostors import centred_on, mirrored

Validation = Sequence[tuple[Pair, Match]]

_IMPOSTOR_QUANTILE, _SAFETY = 0.95, 1.2
_MIN_PATIENTS = 3
_SCALES = np.arange(50, 1000) / 100


def errors_and_spreads(model: ShiftModel, pair: Pair, match: Match) -> np.ndarray:
    """(2, landmarks) in mm, before shrinkage."""
    evidence = Evidence.of(model, match)
    errors = np.linalg.norm(evidence.found(pair.mri_points) - pair.ultrasound_points, axis=1)
    return np.stack([errors, evidence.spread_mm(pair.mri_points)])


def validation_scores(model: ShiftModel, validation: Validation) -> dict[str, float]:
    errors = [errors_and_spreads(model, pair, match)[0].mean() for pair, match in validation]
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
        impostors += [match_lead(model, pair.mri, sweep) for sweep in sweeps]
    # Not the highest: a stranger's sweep of the same lobe can match as well as a poor sweep of the right patient.
    usual = float(np.quantile(impostors, _IMPOSTOR_QUANTILE, method="higher"))
    least_lead = max(_SAFETY * usual, model.spec.calibration.least_lead)

    accepted = [(pair, match) for pair, match in validation if match.placement.lead >= least_lead]
    errors, spreads = np.concatenate([errors_and_spreads(model, *case) for case in accepted or validation], axis=1)
    floor, scale = nnls(np.stack([np.ones_like(spreads), spreads], 1), errors)[0].tolist()
    scores = {
        "pairs": len(validation),
        "accepted": len(accepted),
        "mean_error_mm": round(float(errors.mean()), 3),
        "share_within_twice_the_expected_error": round(float(np.mean(errors < 2 * (floor + scale * spreads))), 3),
        "impostors": len(impostors),
        "impostors_accepted": sum(lead >= least_lead for lead in impostors),
    }
    return replace(model.spec.calibration, least_lead=least_lead, error_floor_mm=floor, error_scale=scale), scores


def real_error_scales(model: ShiftModel, patients: Mapping[str, Validation]) -> tuple[float, dict[str, float]]:
    """The scale of the error on these real patients, and for each of them the scale that the others give."""
    measured = {
        patient: np.concatenate([errors_and_spreads(model, *case) for case in cases], axis=1)
        for patient, cases in patients.items()
    }
    # One or two patients may be easy by chance: they can raise the scale that the model has, but not lower it.
    least = model.spec.calibration.real_error_scale if len(measured) < _MIN_PATIENTS else 0.0

    def scale(without: str | None) -> float:
        """Under it, the mean expected error is the mean real one. Each patient counts once."""
        others = [values for patient, values in measured.items() if patient != without]
        excess = sum(
            errors.mean() - mean_error_mm(np.square(_SCALES[:, None] * spreads)).mean(1) for errors, spreads in others
        )
        return max(least, float(_SCALES[np.argmin(np.abs(excess))]))

    return scale(None), {patient: scale(patient) for patient in measured}
