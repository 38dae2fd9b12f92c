"""Intensity augmentation for the detector. Values are those of a Source: 0 is air, and about 0.44 soft tissue."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import Window
from deepaction.training.augmentation.appearance import without_contrast
from deepaction.training.augmentation.fields import (
    blurred,
    looked_up,
    noise_like,
    smooth_field,
    smooth_noise,
)
from deepaction.training.detector.anatomy import paint_out
from deepaction.training.detector.sources import Source

_REMOVED = 0.06  # the share of samples, for each removable organ
_TABLE_SIZE, _TABLE_TOP = 512, 2.0


def vary_tissues(
    source: Source, modality: str, removable: Collection[int], window: Window, rng: np.random.Generator
) -> tuple[Tensor, list[int]]:
    """The source's values in another contrast of `modality`, and the numbers of the organs that are still there."""
    original, kept = source.image.values, []
    values = _with_flat_region(source, rng) if source.organs and rng.random() < 0.35 else original
    values = looked_up(values, _grey_curve(source, modality, window, rng), (0, _TABLE_TOP))
    spread = 0.05 if modality == "CT" else 0.12 if source.modality == "CT" else 0.08
    spread *= rng.random() < (0.5 if modality == "CT" else 0.8)
    for number, organ in source.organs.items():
        inside, part = organ.mask.values, values[organ.box]
        if number in removable and rng.random() < _REMOVED:
            paint_out(values, organ.box, inside, rng)
            continue
        kept.append(number)
        mean = float((part * inside).sum() / (inside.sum() + 1e-6))
        if modality != source.modality and rng.random() < 0.7:  # a steep curve turns the organ's noise into patches
            part.lerp_(mean + rng.normal(0, 0.6) * (original[organ.box] - _level(source, number)), inside)
        part.add_(inside, alpha=max(rng.normal(0, spread), 0.1 - mean))
        if rng.random() < 0.2:  # tumours: mostly darker, and at times as bright as Lipiodol or a cyst in T2
            lesions = (smooth_noise(part, int(rng.integers(3, 10))) - rng.uniform(0.1, 1)).mul_(8).clamp_(0, 1)
            change = rng.uniform(0, 0.7) if rng.random() < 0.3 else rng.uniform(-0.5, 0) * mean
            part.addcmul_(lesions, inside, value=change)
    return values, kept


def vary_scanner(values: Tensor, modality: str, slice_axis: int, rng: np.random.Generator) -> Tensor:
    """Thick slices, a bias field and noise."""
    if rng.random() < 0.2:
        slices = values.movedim(slice_axis, 0)
        slices[1:-1] = slices[1:-1].lerp((slices[:-2] + slices[2:]) / 2, rng.uniform(0.3, 0.67))
    if modality == "MR":
        values *= smooth_field(torch.randn(3, 4, 4).mul_(rng.uniform(0, 0.35)).exp_(), values.shape)
    if rng.random() < 0.12:  # thin slices at a low dose, of which the detector reads two clamped voxels in each cell
        sigma, ceiling = rng.uniform(0.06, 0.36), 1 if modality == "CT" else None
        taps = [values.add(noise_like(values, rng), alpha=sigma) for _ in range(2)]
        one, other = ((tap if modality == "CT" else tap.abs_()).clamp_(0, ceiling) for tap in taps)
        values = one.add_(other).div_(2)
        values = values.lerp(blurred(values), rng.uniform(0, 0.5))
    elif rng.random() < 0.7:
        values.add_(noise_like(values, rng), alpha=min(rng.exponential(0.018), 0.1))
    return values.abs_() if modality == "MR" else values


def _with_flat_region(source: Source, rng: np.random.Generator) -> Tensor:
    """Much fat or fluid between the organs. Without it, any large even region passes for the liver."""
    values, sides = source.image.values, np.array(source.image.values.shape) * source.image.spacing[::-1]
    z, y, x = (torch.linspace(-side / 2, side / 2, n) for side, n in zip(sides, values.shape, strict=True))
    middle, radii = rng.uniform(-0.3, 0.3, 3) * sides, rng.uniform(60, 220, 3)
    dz, dy, dx = (
        ((at - centre) / radius).square() for at, centre, radius in zip((z, y, x), middle, radii, strict=True)
    )
    within_wall = (y[:, None] / sides[1]).abs() ** 2.5 + (x / sides[2]).abs() ** 2.5 < rng.uniform(0.28, 0.38) ** 2.5
    share = (1 - dz[:, None, None] - (dy[:, None] + dx)).mul_(12).clamp_(0, 1).mul_(within_wall)
    if rng.random() < 0.5:  # some loops of bowel stay
        share *= smooth_field(torch.randn(9, 9, 9), values.shape).add_(0.8).mul_(8).clamp_(0, 1)
    for organ in source.organs.values():
        share[organ.box] *= (1 - 1.5 * organ.mask.values).relu_()
    fat = max(rng.uniform(0.05, 0.11), float(values[::3, ::3, ::3].min()))
    tissue = rng.uniform(0.3, 0.37) if source.modality == "CT" else rng.uniform(0.05, 0.9)
    return values.lerp(values.new_tensor(fat if source.modality == "CT" and rng.random() < 0.8 else tissue), share)


def _level(source: Source, number: int) -> float:
    organ = source.organs[number]
    return float((source.image.values[organ.box] * organ.mask.values).sum() / (organ.mask.values.sum() + 1e-6))


def _grey_curve(source: Source, modality: str, window: Window, rng: np.random.Generator) -> np.ndarray:
    """The new value for each old one. Air stays dark in all."""
    old, span = np.linspace(0, _TABLE_TOP, _TABLE_SIZE), window[1] - window[0]
    air = float(source.image.values[::3, ::3, ::3].min())  # above 0 if the scan was saved with a narrower window
    if modality == "CT":
        units = torch.from_numpy(old * span + window[0])
        if rng.random() < 0.3:
            units = without_contrast(units, rng)
        units = units + rng.normal(0, 6) + (units - 60).relu() * rng.uniform(-0.3, 0.5)
        new = (units.numpy() - window[0]) / span * np.exp(rng.normal(0, 0.06))
        if rng.random() < 0.15:
            return new.clip(rng.uniform(0, 0.22), rng.uniform(0.7, 1))
        return np.where(old <= air + 0.01, 0, new) if rng.random() < 0.7 else new
    if source.modality == "CT":  # air, fat twice, fluid, muscle, enhanced tissue, vessels, bone
        knots = np.array([air + 0.01, air + 0.05, 0.15 + air * 0.7, 0.32, 0.44, 0.58, 0.75, 1])
        knots[3:-1] += rng.uniform(-0.03, 0.03, 4)
        fat, fluid = rng.uniform(0.6, 1.1) if rng.random() < 0.5 else rng.uniform(0.05, 0.3), rng.uniform(0.05, 0.8)
        tissue = np.abs(rng.uniform(0.15, 0.45) + np.cumsum(rng.normal((0, 0.06, 0.05), (0.02, 0.13, 0.2))))
        return np.interp(old, np.maximum.accumulate(knots), (0, fat, fat, fluid, *tissue, rng.uniform(0, 0.3)))
    knots = np.array([0, 0.07, 0.2, 0.33, 0.46, 0.62, 0.85, _TABLE_TOP])
    knots[2:-1] += rng.uniform(-0.05, 0.05, 5)
    kind = rng.random()
    slopes = np.exp(rng.normal(0, 0.35 * (kind < 0.85), 7))
    if kind < 0.25:  # the brightest tissue turns dark, as when fat is suppressed
        rising = int(rng.integers(4, 6))
        slopes[rising:] *= -rng.uniform(0.5, 2)
    new = np.r_[0, np.cumsum(slopes * np.diff(knots))]
    if kind > 0.9:
        new[2:] = rng.uniform(0.1, 0.8, 6)
    return np.interp(old, knots, np.maximum(new, np.minimum(knots, 0.07)))
