"""Landmark errors on real pairs: of a given model, or by cross-validation (the paper's Table 3)."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from deepaction.errors import InputError, NoMatch
from deepaction.files.resect import PairFiles, find_pairs
from deepaction.geometry.volume import Volume
from deepaction.registration.model import ShiftModel, load_shift_model
from deepaction.registration.register import register
from deepaction.registration.simulation.pair import Pair
from deepaction.training.registration.sources import read_pair

if TYPE_CHECKING:
    from deepaction.training.registration.training import ShiftRecipe


class PairScore(NamedTuple):
    """Means over a pair's landmarks, in mm. A refusal scores as uncorrected."""

    name: str
    before: float
    after: float
    expected: float = np.nan
    confidence: float = np.nan
    refusal: str = ""
    bound: float = np.nan
    within: int = 0  # how many landmarks lie within their bound
    landmarks: int = 0  # of how many


def leaving_out(model: ShiftModel, patient: str) -> ShiftModel:
    """The model with the error scale that was measured without this patient, if its card has one."""
    if (scale := model.card.get("error_scale_without", {}).get(patient)) is None:
        return model
    rescaled = copy(model)
    rescaled.spec = replace(model.spec, calibration=replace(model.spec.calibration, real_error_scale=scale))
    return rescaled


def score_pair(pair: Pair, model: ShiftModel, other_mris: Sequence[Volume] = ()) -> PairScore:
    """Register the pair, with any further MRIs of its patient, and score the landmarks."""
    before = pair.error_mm(pair.mri_points)
    try:
        result = register([pair.mri, *other_mris], pair.ultrasound, pair.mri_points, model=model)
    except NoMatch as refusal:
        return PairScore(pair.name, before, before, refusal=str(refusal))
    errors, bounds = np.linalg.norm(result.points - pair.ultrasound_points, axis=1), result.error_bound_mm
    return PairScore(
        pair.name,
        before,
        errors.mean(),
        result.expected_error_mm.mean(),
        result.confidence,
        bound=bounds.mean(),
        within=int(np.sum(errors <= bounds)),
        landmarks=len(errors),
    )


def score_folder(folder: Path, model_file: Path | None, device: str | None) -> Iterator[PairScore]:
    """Score a model, by default the shipped one, on every pair of a folder in RESECT's layout."""
    return _scores(find_pairs(folder), load_shift_model(model_file, device))


def cross_validate(
    folder: Path, recipe: "ShiftRecipe", folds: int, models: Path, device: str | None
) -> Iterator[PairScore]:
    """Score every patient with a model that was trained without them. An interrupted run resumes.

    The folds' models are written to the folder `models`. Raises InputError if there are fewer patients than folds.
    """
    from deepaction.training.registration.training import train_registration  # scoring alone needs no torch

    pairs = find_pairs(folder)
    patients = sorted({files.patient for files in pairs})
    if not 2 <= folds <= len(patients):
        raise InputError(f"--folds must be between 2 and the number of patients, {len(patients)}; got {folds}.")
    for fold in range(folds):
        held = patients[fold::folds]
        model = train_registration(recipe, folder, models / f"fold-{fold + 1}.npz", device, without=held)
        yield from _scores([files for files in pairs if files.patient in held], model)


def _scores(pairs: Sequence[PairFiles], model: ShiftModel) -> Iterator[PairScore]:
    for files in pairs:
        score = score_pair(read_pair(files), leaving_out(model, files.patient))
        seen = files.patient in model.card.get("real_patients", [])
        yield score._replace(name=f"{score.name} (trained on)") if seen else score
