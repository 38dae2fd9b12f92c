"""The descriptors learn to find, among many places in the MRI, the one that an ultrasound voxel shows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from deepaction.backend.device import fast_dtype
from deepaction.registration.descriptors import SCORE_RANGE, Descriptors
from deepaction.registration.grids import transformed
from deepaction.registration.simulation.chance import Chance
from deepaction.training.registration.crops import MRI_CROP, SWEEP_CROP, WINDOW, augmented, descriptor_centres

QUERIES = 256  # for each pair of a batch
RIVAL_WEIGHT = 2.0  # the other patient stands for all the places further off
LABEL_MM = 0.9  # the width of the soft label; it makes a score's peak a parabola, with its top between voxels
TISSUE_WEIGHT = 1.5
GROUP_WEIGHT, GROUP_SHARPNESS = 0.5, 0.15


def contrastive_loss(descriptors: Descriptors, batch: Sequence[torch.Tensor], chance: Chance) -> torch.Tensor:
    """InfoNCE over a window of the true MRI, and the same window of the next patient's.

    The true place is equally likely anywhere in the window. With any wider choice of rivals, the networks learn to
    read their position in the crop from its edges, and not the anatomy.
    """
    device = descriptors.mri.enter.weight.device
    mris, sweeps, mri_tissues, sweep_tissues, matrices, offsets = zip(
        *(augmented(aligned, chance) for aligned in batch), strict=True
    )
    keys = descriptors.mri(torch.stack(mris).to(device)).flatten(1, 3)
    queries = descriptors.ultrasound(torch.stack(sweeps).to(device)).flatten(1, 3)
    known = torch.stack(mris)[:, ::2, ::2, ::2].flatten(1) > 0
    side = MRI_CROP // 2
    strides, steps = torch.tensor([1, side, side**2]), torch.arange(-WINDOW, WINDOW + 1)
    losses, group_losses, fast_keys = [], [], keys.to(fast_dtype(device)).unbind()
    for n, (sweep, matrix, offset) in enumerate(zip(sweeps, matrices, offsets, strict=True)):
        truth = (transformed(matrix, descriptor_centres(SWEEP_CROP)) - 0.5) / 2
        usable = (sweep[::2, ::2, ::2].flatten() > 0) & ((truth > 0) & (truth < side - 1)).all(1)
        usable &= known[n, truth.round().long().clamp(0, side - 1) @ strides]
        chosen = torch.from_numpy(chance.rng.permutation(usable.nonzero()[:, 0].numpy())[:QUERIES])
        truth = truth[chosen, :, None]
        lines = (truth - truth.new_tensor(offset[:, None] / 2)).round().long() + steps  # (queries, 3, steps)
        window = _outer_sum(lines.clamp(0, side - 1) * strides[:, None])
        beyond = _outer_sum(((lines < 0) | (lines >= side)) * -100.0)
        labels = (_outer_sum(-0.5 * (2 * (lines - truth) / LABEL_MM).square()) + beyond).clamp(min=-30).softmax(1)
        asked = (queries[n, chosen] * SCORE_RANGE).to(fast_dtype(device))
        own, other = ((asked @ fast_keys[m].T).gather(1, window.to(device)).float() for m in (n, (n + 1) % len(batch)))
        scores = torch.cat([own, other + np.log(RIVAL_WEIGHT)], 1) + (beyond.clamp(min=-30).repeat(1, 2)).to(device)
        losses.append(scores.logsumexp(1) - (labels.to(device) * own).sum(1))
        if len(chosen):
            group_losses.append(_group_loss(own, (beyond == 0).to(own), truth[..., 0], offset))
    naming = _naming_loss(keys, mri_tissues, mris) + _naming_loss(queries, sweep_tissues, sweeps)
    return (torch.cat(losses).sum() / QUERIES + GROUP_WEIGHT * sum(group_losses)) / len(batch) + TISSUE_WEIGHT * naming


def _group_loss(scores: torch.Tensor, valid: torch.Tensor, places: torch.Tensor, offset: np.ndarray) -> torch.Tensor:
    """The same task for the summed scores of each octant's queries, since the agent reads sums.

    What all the neighbours say alike, such as the depth below the surface, would otherwise be counted many times.
    """
    octants = functional.one_hot((places > places.median(0).values).long() @ torch.tensor([1, 2, 4]), 8).T.to(scores)
    mean = (scores * valid).sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp(min=1)
    steps = 2 * torch.arange(-WINDOW, WINDOW + 1) - torch.tensor(offset[None, :, None])
    labels = _outer_sum(-0.5 * (steps / LABEL_MM).square()).clamp(min=-30).softmax(1).to(scores)
    return -(labels * (GROUP_SHARPNESS * octants @ ((scores - mean) * valid)).log_softmax(1)).sum(1).mean()


def _naming_loss(
    descriptors: torch.Tensor, tissues: Sequence[torch.Tensor], images: Sequence[torch.Tensor]
) -> torch.Tensor:
    """The first entries of a descriptor also name the tissue. That gives both networks a common language early."""
    truth = torch.stack(list(tissues)).to(descriptors)
    known = (torch.stack(list(images))[:, ::2, ::2, ::2].flatten(1) > 0).to(truth) * (truth.amin(-1) < 0.99)
    logits = 12 * descriptors[..., :4] - descriptors.new_tensor([2, 1, 4, 2])
    misses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    return (misses.sum(-1) * known).sum() / known.sum().clamp(min=1)


def _outer_sum(lines: torch.Tensor) -> torch.Tensor:
    """(N, 3, S) along i, j, k -> (N, S³)."""
    return (lines[:, 2, :, None, None] + lines[:, 1, None, :, None] + lines[:, 0, None, None, :]).flatten(1)
