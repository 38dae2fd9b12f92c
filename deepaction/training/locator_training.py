"""Training the locator, on scans with and without each organ."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.agent.locator import Locator
from deepaction.agent.surface import length
from deepaction.training.distortion import Distortion, tensor
from deepaction.training.scenes import Scene, Scenes, batches


def locator_losses(
    locator: Locator, scenes: Scenes, rng: np.random.Generator, progress: Sequence[float]
) -> Iterator[Tensor]:
    for _, batch in zip(progress, batches(lambda: scenes.real(rng), scenes.recipe.locator.scans, rng), strict=False):
        examples = [_examples(locator, scene, scenes, rng) for scene in batch]
        features, offset, present = (torch.cat(x).to(locator.pattern.device) for x in zip(*examples, strict=True))
        guess, known = locator(features), ~offset[..., 0].isnan()
        miss, log_error = length(guess.offset[known] - offset[known]), guess.log_error[known]
        likelihood = (miss * (-log_error).exp() + log_error).sum() / known.numel()  # of a Laplace distribution
        yield 2 * likelihood + loss_where_known(guess.present, present)


def loss_where_known(logits: Tensor, truth: Tensor) -> Tensor:
    each = functional.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none")
    return (each * ~truth.isnan()).mean()


def _examples(locator: Locator, scene: Scene, scenes: Scenes, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """Features and answers at points all over the scan, and near the organs, where the later rounds look."""
    count = scenes.recipe.locator.points
    anywhere, near = scene.anywhere(count, rng), scene.centres[rng.integers(len(scene.centres), size=count)]
    near = scene.block.clamp(near + tensor(rng.normal(size=(count, 3)) * np.exp(rng.uniform(1.5, 3.7, (count, 1)))))
    points = torch.where(near.isnan() | (torch.arange(count) % 3 == 0)[:, None], anywhere, near)

    distortion = Distortion.random(rng, anywhere.mean(0), scenes.recipe.augmentation)
    # With few patients it would learn where each has their organs. So these move about, each on its own.
    for centre in distortion.from_scan(scene.centres[~scene.centres[:, 0].isnan()])[1:]:
        if rng.random() < 0.6:
            distortion = distortion.with_bump(centre, 55.0, tensor(rng.normal(0, (9, 9, 18)).clip(-28, 28)))
    seen = distortion.from_scan(torch.cat([points, scene.centres]))
    features = locator.observe(scene.seen_through(distortion), seen[:count].to(locator.pattern.device)).cpu()
    return features, seen[count:] - seen[:count, None], scene.present.expand(count, -1)
