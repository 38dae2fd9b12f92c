"""Contrastive training of the descriptors, on randomly displaced crops of an aligned MRI and sweep."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from deepaction.geometry.transform import affine
from deepaction.registration.descriptor_network import DescriptorNetworks
from deepaction.registration.descriptors import SCORE_RANGE
from deepaction.registration.grids import blur, grid_positions, halved, sample, transformed
from deepaction.registration.resampling import ResampledImage
from deepaction.registration.simulation.anatomy import Anatomy
from deepaction.registration.simulation.mri import simulate_mri
from deepaction.registration.simulation.pair import SEQUENCE_MIX, Pair, place_probe, tissue_under
from deepaction.registration.simulation.rng import Rng
from deepaction.registration.simulation.tissue import inside
from deepaction.registration.simulation.ultrasound import simulate_ultrasound

BOX, SWEEP_CROP, MRI_CROP = 68, 40, 48  # mm
WINDOW = 4  # descriptors to each side
QUERIES = 256  # for each pair of a batch
NEGATIVE_WEIGHT = 2.0  # the other patient stands for all the places further off
LABEL_MM = 0.9  # the width of the soft label; it makes a score's peak a parabola, with its top between voxels
TISSUE_WEIGHT = 1.5
GROUP_WEIGHT, GROUP_SHARPNESS = 0.5, 0.15


class Crops(NamedTuple):
    """One training sample: crops of both images at 1 mm, and the true map between them."""

    mri: np.ndarray
    sweep: np.ndarray
    mri_tissues: np.ndarray  # (descriptors, 4): the shares of sheet, cortex, ventricle and tumour; 1s if unknown
    sweep_tissues: np.ndarray
    sweep_to_mri: np.ndarray  # between voxel indices
    offset: np.ndarray  # the random part of its translation


def simulate_aligned(anatomy: Anatomy, textures: Sequence[np.ndarray], rng: Rng) -> np.ndarray:
    """(7, K, J, I) bytes: two MRIs, a sweep and four tissue maps, aligned but for a slight random misfit."""
    anatomy, probe = place_probe(anatomy, rng)
    tissue = tissue_under(anatomy, probe, probe.below(0.42 * probe.depth), [BOX] * 3, rng)
    mris = [simulate_mri(tissue, SEQUENCE_MIX[rng.index(len(SEQUENCE_MIX))], rng) for _ in range(2)]
    misfit = np.moveaxis(rng.smooth_noise([3, BOX, BOX, BOX], 8), 0, -1) * rng.between(0.1, 0.5)
    shown = transformed(tissue.ijk_to_ras, grid_positions([BOX] * 3) + misfit)
    sweep = simulate_ultrasound(tissue, probe, shown, rng, rng.happens(0.15), textures)
    sheets = np.maximum(tissue.sulcus, tissue.membrane)
    tissues = sheets, tissue.grey * (1 - tissue.fluid), tissue.ventricle, inside(tissue.tumour_mm, 3)
    return np.stack([*mris, sweep, *(255 * blur(shares, 0.5) for shares in tissues)]).astype(np.uint8)


def align_real(pair: Pair) -> np.ndarray:
    """A real pair in the same form, aligned by its landmarks. Its tissues are unknown."""
    mri, sweep = (ResampledImage.of(image) for image in (pair.mri, pair.ultrasound))
    origin, size = pair.ultrasound_points.mean(0) - BOX / 2, np.full(3, BOX)
    in_mri = pair.shift.grid_to_mri(origin, 1, size)
    images = np.stack([*[mri.at(in_mri)] * 2, sweep.cube(origin, size)])
    tops = np.stack([np.quantile(image[image > 0], 0.999) for image in images])[:, None, None, None]
    return np.concatenate([np.ceil(255 * images / tops).clip(0, 255), np.full((4, *size), 255.0)]).astype(np.uint8)


def augmented(aligned: np.ndarray, rng: Rng) -> Crops:
    """Random crops of an aligned box, with the MRI's rotated, scaled and shifted against the sweep's."""
    layers = aligned[[rng.index(2), 2, 3, 4, 5, 6]].transpose(0, *(1 + rng.permutation(3)))
    layers = np.flip(layers, tuple(axis for axis in (1, 2, 3) if rng.happens(0.5))).copy().astype(np.float32)
    filled = np.argwhere(layers[1, ::4, ::4, ::4])[:, ::-1] * 4
    aim = (filled[rng.index(len(filled))] + filled.mean(0)) / 2
    start = (aim - SWEEP_CROP / 2).astype(int).clip(0, BOX - SWEEP_CROP)
    i, j, k = (slice(n, n + SWEEP_CROP) for n in start)
    crop = layers[:, k, j, i]

    linear = rng.rotation(14) @ (np.eye(3) + rng.normal(0, 0.025, (3, 3)))
    offset = rng.uniform(-1, 1, 3) * (2 * WINDOW + 1)
    to_sweep = affine(linear, SWEEP_CROP / 2 - linear @ (MRI_CROP / 2 + offset))
    to_box = affine(offset=start) @ to_sweep
    mri = sample(layers[:1], transformed(to_box, grid_positions([MRI_CROP] * 3)), "mirror")[0]
    mri_tissues = sample(layers[2:], transformed(to_box, descriptor_centres(MRI_CROP)), "mirror").T / 255
    sweep_tissues = halved(crop[2:]).reshape(4, -1).T / 255
    images = (_with_intensity_changes(image, rng) for image in (mri, crop[1]))
    return Crops(next(images), next(images), mri_tissues, sweep_tissues, np.linalg.inv(to_sweep), offset)


def descriptor_centres(side_mm: int) -> np.ndarray:
    """(N, 3) the voxel positions of the descriptors of a cube."""
    return grid_positions([side_mm // 2] * 3).reshape(-1, 3) * 2 + 0.5


def _with_intensity_changes(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Random sharpness, window, gamma and noise, and sometimes a cut-off side."""
    mask = image > 0
    if rng.happens(0.3):
        image = np.maximum(image + rng.between(0, 1.5) * (image - blur(image, 0.7)), image / 2)
    image = (image / max(image.max(), 1) + 1e-3) ** math.exp(rng.between(-0.35, 0.35))
    if rng.happens(0.2):
        image = image.clip(0, rng.between(0.6, 1))
    image = (image + rng.between(-0.03, 0.1) + rng.between(0, 0.015) * rng.white_noise(image.shape)).clip(0.004)
    if rng.happens(0.25):
        height = (grid_positions(image.shape) - len(image) / 2) @ rng.direction()
        mask &= height < rng.between(5, 20)
    return image * mask


def contrastive_loss(descriptors: DescriptorNetworks, batch: Sequence[np.ndarray], rng: Rng) -> torch.Tensor:
    """InfoNCE over a window of the true MRI, and the same window of the next patient's.

    The true place is equally likely anywhere in the window. With negatives from further away, the networks learn
    their position in the crop from its edges, and not the anatomy.
    """
    xp = descriptors.backend
    mris, sweeps, mri_tissues, sweep_tissues, matrices, offsets = zip(
        *(augmented(aligned, rng) for aligned in batch), strict=True
    )
    keys = descriptors.mri(np.stack(mris)).flatten(1, 3)
    queries = descriptors.ultrasound(np.stack(sweeps)).flatten(1, 3)
    device, known, side = keys.device, _known(mris), MRI_CROP // 2
    strides, steps = torch.tensor([1, side, side**2]), torch.arange(-WINDOW, WINDOW + 1)
    losses, group_losses, fast_keys = [], [], xp.fast(keys).unbind()
    for n, (sweep, matrix, offset) in enumerate(zip(sweeps, matrices, offsets, strict=True)):
        truth = torch.from_numpy(transformed(matrix, descriptor_centres(SWEEP_CROP)) - 0.5) / 2
        usable = _known([sweep])[0] & ((truth > 0) & (truth < side - 1)).all(1)
        usable &= known[n, truth.round().long().clamp(0, side - 1) @ strides]
        chosen = torch.from_numpy(rng.permutation(usable.nonzero()[:, 0].numpy())[:QUERIES])
        truth = truth[chosen, :, None]
        lines = (truth - truth.new_tensor(offset[:, None] / 2)).round().long() + steps  # (queries, 3, steps)
        window = _outer_sum(lines.clamp(0, side - 1) * strides[:, None])
        beyond = _outer_sum(((lines < 0) | (lines >= side)) * -100.0)
        labels = (_outer_sum(-0.5 * (2 * (lines - truth) / LABEL_MM).square()) + beyond).clamp(min=-30).softmax(1)
        scaled_queries = xp.fast(queries[n, chosen] * SCORE_RANGE)
        own, other = (
            (scaled_queries @ fast_keys[m].T).gather(1, window.to(device)).float() for m in (n, (n + 1) % len(batch))
        )
        scores = torch.cat([own, other + np.log(NEGATIVE_WEIGHT)], 1) + (beyond.clamp(min=-30).repeat(1, 2)).to(device)
        losses.append(scores.logsumexp(1) - (labels.to(device) * own).sum(1))
        if len(chosen):
            group_losses.append(_group_loss(own, (beyond == 0).to(own), truth[..., 0], offset))
    tissue_loss = _tissue_loss(keys, mri_tissues, mris) + _tissue_loss(queries, sweep_tissues, sweeps)
    return (torch.cat(losses).sum() / QUERIES + GROUP_WEIGHT * sum(group_losses)) / len(
        batch
    ) + TISSUE_WEIGHT * tissue_loss


def _group_loss(scores: torch.Tensor, valid: torch.Tensor, places: torch.Tensor, offset: np.ndarray) -> torch.Tensor:
    """The same loss on the summed scores of each octant's queries, since the agent observes sums.

    A cue that neighbours share, such as the depth below the surface, would otherwise count many times.
    """
    octants = functional.one_hot((places > places.median(0).values).long() @ torch.tensor([1, 2, 4]), 8).T.to(scores)
    mean = (scores * valid).sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp(min=1)
    steps = 2 * torch.arange(-WINDOW, WINDOW + 1) - torch.tensor(offset[None, :, None])
    labels = _outer_sum(-0.5 * (steps / LABEL_MM).square()).clamp(min=-30).softmax(1).to(scores)
    return -(labels * (GROUP_SHARPNESS * octants @ ((scores - mean) * valid)).log_softmax(1)).sum(1).mean()


def _tissue_loss(
    descriptors: torch.Tensor, tissues: Sequence[np.ndarray], images: Sequence[np.ndarray]
) -> torch.Tensor:
    """An auxiliary loss: a descriptor's first four entries classify the tissue. It aligns both networks early on."""
    truth = descriptors.new_tensor(np.stack(tissues))
    known = _known(images).to(truth) * (truth.amin(-1) < 0.99)
    logits = 12 * descriptors[..., :4] - descriptors.new_tensor([2, 1, 4, 2])
    misses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    return (misses.sum(-1) * known).sum() / known.sum().clamp(min=1)


def _known(images: Sequence[np.ndarray]) -> torch.Tensor:
    """(B, descriptors): which of them lie on data."""
    return torch.from_numpy(np.stack(images)[:, ::2, ::2, ::2] > 0).flatten(1)


def _outer_sum(lines: torch.Tensor) -> torch.Tensor:
    """(N, 3, S) along i, j, k -> (N, S³)."""
    return (lines[:, 2, :, None, None] + lines[:, 1, None, :, None] + lines[:, 0, None, None, :]).flatten(1)
