"""The detector's training loss."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.backend.layers import halved
from deepaction.segmentation.detector import Detector, DetectorOutput, body_weights, pooled
from deepaction.training.detector.samples import DetectorSampleGenerator, Sample, Shape

# Each step has a batch of whole scans and one of slabs, whose shapes in voxels are drawn from these.
_WHOLE: tuple[Shape, ...] = ((56, 68, 88), (48, 72, 92), (64, 64, 84), (44, 84, 84), (80, 60, 80))
_SLABS: tuple[Shape, ...] = ((12, 72, 88), (16, 68, 92), (12, 68, 84), (24, 68, 88), (72, 20, 88))
SHAPES = _WHOLE + _SLABS


def detector_losses(
    detector: Detector, samples: DetectorSampleGenerator, rng: np.random.Generator, shares: Sequence[float]
) -> Iterator[Tensor]:
    device, count = detector.stem.weight.device, samples.recipe.detector.batch
    for _ in shares:
        batches = [samples.batch(count, shapes[rng.integers(len(shapes))], rng) for shapes in (_WHOLE, _SLABS)]
        batches = [batch.to(device) for batch in batches]
        whole, slabs = (torch.stack([*loss_terms(detector(one.image), one).values()]).sum() for one in batches)
        yield 0.65 * whole + 0.35 * slabs


def loss_terms(output: DetectorOutput, target: Sample) -> dict[str, Tensor]:
    in_view = halved(target.image[..., 1:])
    known, masks = in_view * ~target.organs.isnan(), target.organs.nan_to_num()
    probabilities, voxels = output.organs.sigmoid(), (1, 2, 3)
    entropy = functional.binary_cross_entropy_with_logits(output.organs, masks, known, reduction="none")
    # Each organ's own voxels also count as a whole. Without that, a small organ is never learnt: Dice has no
    # gradient where the probability is near 0, and the mean entropy hardly notices it.
    own = (entropy * masks).sum(voxels) / ((known * masks).sum(voxels) + 8)
    # Soft Dice with squares, whose optimum is the soft label itself. An absent organ's false voxels count too.
    differences = (known * (probabilities - masks).square()).sum(voxels)
    dice = differences / ((known * (probabilities.square() + masks.square())).sum(voxels) + 30)

    organs = halved(masks * in_view)
    seen = (organs.sum(voxels) / 4).clamp(max=1)  # a sliver says little of its organ
    anatomy, body = halved(organs).sum(-1, keepdim=True), body_weights(target.image)
    has_anatomy = seen.amax(-1)

    centre_miss = (output.to_centre - target.to_centre.nan_to_num()).square().sum(-1).add(25).sqrt()
    centre_weights = (organs / (organs.sum(voxels, keepdim=True) + 4)).sum(-1) * ~target.to_centre[..., 0].isnan()
    size_miss = (pooled(output.log_size, organs)[..., 0] - target.log_size.nan_to_num()).abs()

    # The pose is asked of each voxel, which gives many more examples, and of their mean, which is what is used.
    axes_miss = (output.axes - target.axes[:, None, None, None]).square().sum((-1, -2))
    mean_axes_miss = (pooled(output.axes, anatomy)[:, 0] - target.axes.flatten(1)).square().sum(-1)
    pose = pooled(axes_miss, anatomy)[:, 0, 0] / 4 + (mean_axes_miss + 0.05).sqrt() / 2
    scale_miss = (pooled(output.log_scale, anatomy)[:, 0, 0] - target.log_scale).abs()
    modality = functional.cross_entropy(pooled(output.modality, body)[:, 0], target.modality.long())
    return {
        "entropy": 25 * entropy.sum() / in_view.numel() / masks.shape[-1] + 0.25 * own.mean(),
        "dice": 2 * dice.mean(),
        "centre": 0.012 * (centre_miss * centre_weights).sum(voxels).mean() / masks.shape[-1],
        "size": 0.4 * (size_miss * seen * ~target.log_size.isnan()).mean(),
        "cut": 0.2 * _binary_entropy(pooled(output.cut, organs)[..., 0], target.cut, seen),
        "pose": 0.8 * (pose * has_anatomy).mean(),
        "scale": 1.5 * (scale_miss * has_anatomy).mean(),
        "stretched": 0.2 * _binary_entropy(pooled(output.stretched, body)[:, 0, 0], target.stretched),
        "modality": 0.15 * modality,
    }


def _binary_entropy(logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Targets that are NaN do not count."""
    return functional.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weights * ~targets.isnan())
