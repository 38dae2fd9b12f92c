"""Augmentation for a model of all contrasts: MRI-like scans drawn from a CT, and other sequences and coils."""

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import Roi, Window
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.augmentation.fields import (
    blurred,
    looked_up,
    nearest_axis,
    smooth_noise,
    soft_inside,
    within_body,
)
from deepaction.training.segment_recipe import Augmentation

_AIR_HU, _FAT_HU, _WATER_HU, _BONE_HU = -118.0, -80.0, 15.0, 270.0
_SPARSE = np.s_[::2, ::4, ::4]
_TABLE_SIZE = 1024


def synthetic_mri(
    ct: Roi, distance: Tensor, neighbours: Tensor, normaliser: IntensityNormaliser, rng: np.random.Generator
) -> Roi:
    """Each cluster of tissues and each organ gets a random brightness. Fat and water are imaged apart and then joined.

    `ct` holds values as the `normaliser` gives them. `distance` is each voxel's signed distance to the organ in mm,
    and `neighbours` its number among the other labelled organs, or 0.
    """
    air, fat, water, bone = normaliser.apply(torch.tensor([_AIR_HU, _FAT_HU, _WATER_HU, _BONE_HU])).tolist()
    smooth = blurred(ct.values)
    floor = float(smooth[_SPARSE].min())
    fat_share = ((water - ct.values.lerp(smooth, 0.5)) / (water - min(max(fat, floor + 4), water - 10))).clamp_(0, 1)
    fat_signal = fat_share * (rng.uniform(0.05, 0.7) if rng.random() < 0.4 else rng.uniform(1.2, 3.2))
    if floor < air < fat:
        fat_signal *= ((smooth - air) / (0.3 * (fat - air))).clamp_(0, 1)
    else:  # in a CT that was saved with a narrower window, air is as dark as fat
        fat_signal *= within_body(smooth > floor + 2)
    water_signal = _water(ct.values, smooth, distance, neighbours, (water, bone), rng).mul_(1 - fat_share)

    # Chemical shift: fat is displaced along the readout, and out of phase it cancels the water in the same voxel.
    across = 2 - nearest_axis(ct, int(rng.integers(2)))
    shift = min(rng.exponential(0.9) / ct.spacing[2 - across], 1)
    fat_signal.lerp_(fat_signal.roll(int(rng.choice((-1, 1))), across), shift)
    signal = water_signal.add_(fat_signal, alpha=-1 if rng.random() < 0.3 else 1)
    signal = _slice_profile(signal, ct, rng.uniform(2, 10)).abs_()
    return Roi(IntensityNormaliser.fitted(signal[_SPARSE], normaliser.window).apply(signal), ct.ijk_to_ras)


def _water(
    values: Tensor,
    smooth: Tensor,
    distance: Tensor,
    neighbours: Tensor,
    soft_range: tuple[float, float],
    rng: np.random.Generator,
) -> Tensor:
    """The signal that each voxel would have without fat, around 1."""
    spread, sparse = rng.uniform(0.12, 0.65), smooth[_SPARSE].numpy()
    centres = cluster_centres(sparse[(sparse > soft_range[0]) & (sparse < soft_range[1])], int(rng.integers(2, 6)))
    levels = np.exp(rng.normal(0, spread, len(centres)) - rng.uniform(0, 0.4))
    domain = soft_range[0], max(soft_range[1], soft_range[0] + 1)
    table = np.interp(np.linspace(*domain, _TABLE_SIZE), [*centres, domain[1]], [*levels, rng.uniform(0.1, 0.9)])
    signal = looked_up(smooth, table, domain)
    # Tissues that are alike in a CT, such as bowel and muscle, need not be in an MRI.
    signal *= smooth_noise(values, int(rng.integers(6, 22))).mul_(rng.uniform(0, 0.7) * spread).exp_()

    organ_levels = torch.from_numpy(np.exp(rng.normal(0, spread, 256))).float()
    signal.lerp_(organ_levels.index_select(0, neighbours.view(-1).int()).view(signal.shape), (neighbours > 0) * 0.85)
    within = smooth[_SPARSE][distance[_SPARSE] < 0]
    if len(within):  # its vessels, lesions and cortex stay, darker or brighter than the rest
        texture = values.lerp(smooth, rng.uniform(0.3, 1)).sub_(within.median()).mul_(rng.normal(0, 0.006))
        organ = texture.clamp_(-1.2, 0.9).exp_().mul_(np.exp(rng.normal(0, spread)))
        signal.lerp_(organ, soft_inside(distance, rng))
    return signal


def cluster_centres(values: np.ndarray, count: int) -> np.ndarray:
    """k-means in one dimension, in rising order. Without values there is one centre, at 0."""
    if len(values) < count:
        return np.zeros(1)
    centres = np.quantile(values, (np.arange(count) + 0.5) / count)
    for _ in range(4):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        centres = (np.bincount(nearest, values, count) + centres) / (np.bincount(nearest, minlength=count) + 1)
    return centres


def _slice_profile(values: Tensor, grid: Roi, thickness_mm: float) -> Tensor:
    """Each slice averaged with its neighbours, as if it were that thick."""
    axis = nearest_axis(grid, 2)
    positions = torch.arange(values.shape[2 - axis]) * grid.spacing[axis]
    weights = ((thickness_mm + grid.spacing[axis]) / 2 - (positions[:, None] - positions).abs()) / grid.spacing[axis]
    weights = weights.clamp_(0, 1).float()
    along = values.movedim(2 - axis, 0)
    return torch.tensordot(weights / weights.sum(1, keepdim=True), along, 1).movedim(0, 2 - axis).contiguous()


def vary_sequence(roi: Roi, rng: np.random.Generator, amount: Augmentation, window: Window) -> Roi:
    """Another response curve, an inverted or shuffled one, and a bias field. Changes `roi`."""
    values, (floor, ceiling) = roi.values, window
    if curve := _curve(rng, amount):
        table = floor + (ceiling - floor) * np.interp(np.linspace(0, 1, _TABLE_SIZE), *curve)
        values = looked_up(values, table, window)
    if rng.random() < amount.bias_field:
        k, j, i = (_gain(count, mm, rng) for count, mm in zip(values.shape, roi.spacing[::-1], strict=True))
        values.sub_(floor).mul_(k[:, None, None]).mul_(j[:, None] * i).add_(floor)
    return Roi(values, roi.ijk_to_ras)


def _curve(rng: np.random.Generator, amount: Augmentation) -> tuple[np.ndarray, np.ndarray] | None:
    """Corners of a map from 0..1 to 0..1."""
    inverted, shuffled, bent = rng.random(3) < (amount.inversion, amount.shuffled_tissues, amount.gamma)
    corners = np.array([0, 0.06, 0.2, 0.33, 0.45, 0.58, 0.75, 1])
    corners[2:-1] += rng.uniform(-0.05, 0.05, 5)
    if shuffled:  # as when fat is suppressed, or a tissue takes up contrast agent
        slopes = rng.uniform(0.6, 1.8, 7) * np.where(np.arange(7) < rng.integers(3, 6), 1, -1)
        return corners, np.abs(np.r_[0, np.cumsum(slopes * np.diff(corners))]).clip(0, 1)
    if inverted:  # air stays dark in every sequence, and fat in a CT is as dark as air
        return corners, np.r_[0 if rng.random() < 0.5 else 0.7, (rng.uniform(0.7, 0.95) - corners[1:]).clip(0.03)]
    if bent:
        steps = np.diff(corners) * np.exp(rng.normal(0, 0.3, 7))
        return corners, np.r_[0, np.cumsum(steps)].clip(0, 1)
    return None


def _gain(count: int, spacing_mm: float, rng: np.random.Generator) -> Tensor:
    phase = np.arange(count) * spacing_mm * 2 * np.pi / rng.uniform(250, 700) + rng.uniform(0, 2 * np.pi)
    return torch.from_numpy(np.exp(rng.uniform(0, 0.2) * np.sin(phase))).float()
