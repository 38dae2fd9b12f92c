"""Scores the detector on augmented validation scans, and fits its probability that an organ is in view."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import optimize

from deepaction.backend.layers import halved
from deepaction.geometry.transform import affine
from deepaction.segmentation.detection import read_maps
from deepaction.segmentation.detector import Detector
from deepaction.training.detector.losses import SHAPES, loss_terms
from deepaction.training.detector.samples import DetectorSampleGenerator
from deepaction.training.progress import Progress

_PRIOR = 0.05  # how firmly the default weights are held, which matters where the samples are few or all alike


@torch.no_grad()
def detector_scores(detector: Detector, samples: DetectorSampleGenerator) -> dict[str, float]:
    """The terms of the loss, on the same samples each time."""
    rng, device = np.random.default_rng(0), detector.stem.weight.device
    torch.manual_seed(0)
    batches = (samples.batch(samples.recipe.detector.batch, shape, rng).to(device) for shape in SHAPES)
    terms = [loss_terms(detector(batch.image), batch) for batch in batches]
    return {f"{name}_loss": float(np.mean([float(one[name]) for one in terms])) for name in terms[0]}


def calibrate_presence(
    detector: Detector, samples: DetectorSampleGenerator, count: int, rng: np.random.Generator
) -> None:
    """A logistic regression over all candidate organs in `count` samples."""
    rows = np.array([*candidates(detector, samples, count, rng)]).reshape(-1, 4)
    features, signs, default = rows[:, :3], 2 * rows[:, 3] - 1, np.array(type(detector.spec)().presence)

    def loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, -signs * (features @ weights)).sum() + _PRIOR * np.square(weights - default).sum()

    fitted = optimize.minimize(loss, default, bounds=[(None, None), (0, None), (0, None)]).x
    detector.spec = replace(detector.spec, presence=tuple(fitted.round(3).tolist()))


@torch.no_grad()
def candidates(
    detector: Detector, samples: DetectorSampleGenerator, count: int, rng: np.random.Generator
) -> Iterator[tuple[float, ...]]:
    """For each piece that the detector proposes: 1, its evidence, and whether most of it is the organ."""
    organs, ijk_to_ras = [*samples.recipe.labels], affine(detector.spec.voxel_mm * np.eye(3))
    for number in Progress("Calibrating the detector", count).over(range(count)):
        sample = samples.batch(1, SHAPES[number % len(SHAPES)], rng).to(detector.stem.weight.device)
        detections = read_maps(detector, organs, sample.image, detector(sample.image), ijk_to_ras)
        truths = (sample.organs * halved(sample.image[..., 1:]))[0].movedim(-1, 0).cpu().numpy()
        for detection, truth in zip(detections.organs.values(), truths, strict=True):
            if detection.mask is not None and not np.isnan(truth).any():
                proposed = np.nan_to_num(detection.mask.array) ** 2
                yield 1, *detection.evidence, float((proposed * (truth > 0.2)).sum() > 0.5 * proposed.sum())
