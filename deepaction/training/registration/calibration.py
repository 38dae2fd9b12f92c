"""When to refuse, and what error to expect: both are measured on validation pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from deepaction.geometry.volume import Volume
from deepaction.registration.evidence import Evidence, mean_error_mm
from deepaction.registration.match import Match, peak_margin_of
from deepaction.registration.model import ShiftCalibration, ShiftModel
from deepaction.registration.simulation.pair import Pair
from deepaction.training.registration.altered_sweeps import centred_on, mirrored

Validation = Sequence[tuple[Pair, Match]]

_NEGATIVE_QUANTILE, _SAFETY = 0.95, 1.2
_MIN_PATIENTS = 3
_SCALES = np.arange(50, 1000) / 100


def errors_and_spreads(model: ShiftModel, pair: Pair, match: Match) -> np.ndarray:
    """(2, landmarks) in mm: the true error before shrinkage, and the uncalibrated estimate of it."""
    evidence = Evidence.of(model, match)
    errors = np.linalg.norm(evidence.found(pair.mri_points) - pair.ultrasound_points, axis=1)
    return np.stack([errors, evidence.spread_mm(pair.mri_points)])


def validation_scores(model: ShiftModel, validation: Validation) -> dict[str, float]:
    """The median and the mean, over the pairs, of the mean landmark error."""
    errors = [errors_and_spreads(model, pair, match)[0].mean() for pair, match in validation]
    return {"median_error_mm": float(np.median(errors)), "mean_error_mm": float(np.mean(errors))}


def calibrate(
    model: ShiftModel, validation: Validation, other_sweeps: Sequence[Volume]
) -> tuple[ShiftCalibration, dict[str, float]]:
    """The calibration, and scores for the model's card.

    The smallest accepted peak margin lies above that of nearly all negative samples: mirrored sweeps, and
    `other_sweeps`, which are of other patients.
    """
    negatives = []
    for number, (pair, _) in enumerate(validation):
        sweeps = [
            mirrored(pair.ultrasound, number % 3),
            centred_on(other_sweeps[number % len(other_sweeps)], pair.ultrasound),
        ]
        negatives += [peak_margin_of(model, pair.mri, sweep) for sweep in sweeps]
    # Not the highest: another patient's sweep of the same lobe can match as well as a poor sweep of the right patient.
    usual = float(np.quantile(negatives, _NEGATIVE_QUANTILE, method="higher"))
    min_peak_margin = max(_SAFETY * usual, model.spec.calibration.min_peak_margin)

    accepted = [(pair, match) for pair, match in validation if match.placement.peak_margin >= min_peak_margin]
    errors, spreads = np.concatenate([errors_and_spreads(model, *case) for case in accepted or validation], axis=1)
    floor, scale = nnls(np.stack([np.ones_like(spreads), spreads], 1), errors)[0].tolist()
    scores = {
        "pairs": len(validation),
        "accepted": len(accepted),
        "mean_error_mm": round(float(errors.mean()), 3),
        "share_within_twice_the_expected_error": round(float(np.mean(errors < 2 * (floor + scale * spreads))), 3),
        "negatives": len(negatives),
        "negatives_accepted": sum(peak_margin >= min_peak_margin for peak_margin in negatives),
    }
    return replace(
        model.spec.calibration, min_peak_margin=min_peak_margin, error_floor_mm=floor, error_scale=scale
    ), scores


def real_error_scales(model: ShiftModel, patients: Mapping[str, Validation]) -> tuple[float, dict[str, float]]:
    """The scale of the error on these real patients, and for each of them the scale that the others give."""
    measured = {
        patient: np.concatenate([errors_and_spreads(model, *case) for case in cases], axis=1)
        for patient, cases in patients.items()
    }
    # One or two patients may be easy by luck: they can raise the scale that the model has, but not lower it.
    minimum = model.spec.calibration.real_error_scale if len(measured) < _MIN_PATIENTS else 0.0

    def scale(without: str | None) -> float:
        """The scale at which the mean expected error equals the mean real one. Each patient counts once."""
        others = [values for patient, values in measured.items() if patient != without]
        excess = sum(
            errors.mean() - mean_error_mm(np.square(_SCALES[:, None] * spreads)).mean(1) for errors, spreads in others
        )
        return max(minimum, float(_SCALES[np.argmin(np.abs(excess))]))

    return scale(None), {patient: scale(patient) for patient in measured}
