"""Fits the errors that a model expects to those that it really makes on degraded validation scans."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from deepaction.errors import DeepActionError
from deepaction.geometry.metrics import score
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.episodes import ScanEpisode
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.model import Model
from deepaction.segmentation.organ_result import OrganResult
from deepaction.segmentation.plausibility import is_plausible
from deepaction.segmentation.scan_agent import ScanAgent
from deepaction.segmentation.uncertainty import Calibration, PowerLaw, blended
from deepaction.training.hard_cases import HardCases
from deepaction.training.patient import Patient
from deepaction.training.progress import Progress

_MIN_RESULTS = 6  # to fit three numbers to


def calibrate(model: Model, patients: Sequence[Patient], count: int, rng: np.random.Generator) -> None:
    """On `count` hard cases of each organ of each patient. With too few results, the model is left uncalibrated."""
    model.spec = replace(model.spec, calibration=Calibration())
    rows = []
    for result, label in hard_results(model, patients, count, rng):
        if result.disagreement and result.expected_dice > 0:
            scores, second = score(result.mask, label), result.disagreement.dice_loss
            expected = result.expected_surface_error_mm, 100 - result.expected_dice
            rows.append((*expected, second, scores.mean_distance_mm, 100 - scores.dice))
    if len(rows) >= _MIN_RESULTS:
        model.spec = replace(model.spec, calibration=fitted(*np.maximum(np.transpose(rows), 0.01)))


def fitted(
    own_mm: np.ndarray, own_loss: np.ndarray, second_loss: np.ndarray, true_mm: np.ndarray, true_loss: np.ndarray
) -> Calibration:
    """The second opinion gets the share with which the Dice is predicted best."""

    def with_share(share: float) -> tuple[float, Calibration]:
        loss = blended(own_loss, second_loss, share)
        law = PowerLaw.fitted(loss, true_loss)
        misfit = np.square(np.log([*map(law, loss)] / true_loss)).mean()
        return misfit, Calibration(PowerLaw.fitted(own_mm, true_mm), law, share)

    return min((with_share(tenths / 10) for tenths in range(8)), key=lambda pair: pair[0])[1]


def hard_results(
    model: Model, patients: Sequence[Patient], count: int, rng: np.random.Generator
) -> Iterator[tuple[OrganResult, Volume]]:
    """Each automatic result with its true label. A case that the model refuses has none."""
    pairs = [(patient, organ) for patient in patients for organ in patient.truths]
    progress = Progress("Calibrating the expected errors", count * len(pairs))
    for patient, organ in pairs:
        cases = HardCases(patient, organ)
        for scan, label in (cases.at_random(rng) for _ in progress.over(range(count))):
            with suppress(DeepActionError):
                episode = ScanEpisode(ScanAgent(model, organ, DetectedScan(model, scan)))
                episode.run()
                if label.array.any() and is_plausible(episode.agent, episode.state.mesh, episode.mask):
                    yield OrganResult.of(episode), label
