"""Fits the errors that the actors expect to those that they really make on degraded validation scans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from deepaction.agent.episode import Episode
from deepaction.agent.model import Model
from deepaction.agent.scan_agent import ScanAgent
from deepaction.agent.survey import Survey
from deepaction.agent.uncertainty import Calibration, PowerLaw
from deepaction.geometry.metrics import score
from deepaction.tasks.organ_result import OrganResult
from deepaction.training.hard_cases import HardCases
from deepaction.training.patient import Patient

_FEWEST = 6  # results to fit two numbers to


def calibrate(model: Model, patients: Sequence[Patient], count: int, rng: np.random.Generator) -> None:
    """On `count` hard cases of each organ of each patient. With too few, the model is left uncalibrated."""
    model.spec = replace(model.spec, calibration=Calibration())
    rows = np.array([*_trials(model, patients, count, rng)])
    if len(rows) >= _FEWEST:
        expected_mm, true_mm, expected_loss, true_loss = np.maximum(rows.T, 0.01)
        fitted = Calibration(PowerLaw.fitted(expected_mm, true_mm), PowerLaw.fitted(expected_loss, true_loss))
        model.spec = replace(model.spec, calibration=fitted)


def _trials(model: Model, patients: Sequence[Patient], count: int, rng: np.random.Generator) -> Iterator[tuple]:
    for patient, organ in ((one, name) for one in patients for name in one.truths):
        cases = HardCases(patient, organ)
        for scan, label in (cases.at_random(rng) for _ in range(count)):
            survey = Survey(model, scan)
            episode = Episode(ScanAgent(model, organ, survey))
            episode.place(survey.findings.centres[model.spec.located.index(organ)])
            episode.run()
            result = OrganResult.of(episode)
            if result.in_view and label.array.any() and result.expected_dice > 0:
                scores = score(result.mask, label)
                yield (
                    result.expected_surface_error_mm,
                    scores.mean_distance_mm,
                    100 - result.expected_dice,
                    100 - scores.dice,
                )
