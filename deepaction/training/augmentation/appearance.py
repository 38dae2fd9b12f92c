"""Augmentation of what a CT looks like: what users bring, and the training scans lack."""

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import Roi, Window
from deepaction.geometry.transform import affine
from deepaction.training.augmentation.fields import (
    nearest_axis,
    noise_like,
    ras_coordinate,
    smooth_noise,
    soft_inside,
    within_body,
)
from deepaction.training.segment_recipe import Augmentation

_SOFT_TISSUE_FLOOR = -125.0  # HU


def vary_organ(roi: Roi, distance: Tensor, rng: np.random.Generator, amount: Augmentation) -> Roi:
    """A copy with another contrast phase or with disease. `distance` is each voxel's signed distance to the organ."""
    values = roi.values.clone()
    probabilities = amount.unenhanced, amount.organ_contrast, amount.tumours, amount.look_alikes, amount.fluid
    drawn = rng.random(7) < (*probabilities, amount.lipiodol, amount.metal)
    unenhanced, shifted, tumours, look_alikes, fluid, lipiodol, metal = drawn
    within = values[::2, ::3, ::3][distance[::2, ::3, ::3] < 0]
    if not len(within) or not drawn.any():
        return Roi(values, roi.ijk_to_ras)
    brightness = float(within.median())
    inside = soft_inside(distance, rng)

    if unenhanced:
        values = without_contrast(values, rng)
        plain = float(without_contrast(torch.tensor(brightness), rng))
        # Without contrast agent, vessels are darker than the organ and not brighter.
        values.addcmul_(inside, (roi.values - brightness - 15).relu_().mul_(-0.3).add_(rng.uniform(45, 65) - plain))
        brightness = 55.0
    if shifted:
        change = rng.uniform(-55, 5) if unenhanced else rng.uniform(20, 150) - brightness
        if amount.gamma and not unenhanced:  # among all contrasts, fat or iron can take any organ's brightness anywhere
            change = max(rng.uniform(-110, 70), -100 - brightness)
        values.add_(inside, alpha=change)
        brightness += change
    for _ in range(rng.integers(1, 5) if tumours else 0):
        _paint_tumour(values, inside, distance, roi.spacing[::-1], brightness, rng)
    for _ in range(rng.integers(1, 4) if look_alikes else 0):
        _paint_look_alike(values, distance, roi.spacing[::-1], brightness, rng)
    if fluid:
        (_paint_effusion if rng.random() < 0.55 else _paint_ascites)(Roi(values, roi.ijk_to_ras), distance, rng)
    for _ in range(rng.integers(1, 4) if lipiodol else 0):
        _paint_tumour(values, inside, distance, roi.spacing[::-1], brightness, rng, oily=True)
    if metal:
        _paint_streaks(Roi(values, roi.ijk_to_ras), distance, rng)
    return Roi(values, roi.ijk_to_ras)


def without_contrast(values: Tensor, rng: np.random.Generator) -> Tensor:
    """Enhanced tissue falls to about the brightness of muscle; fat and dense bone stay."""
    knee, slope, bone = rng.uniform(30, 50), rng.uniform(0.08, 0.35), rng.uniform(190, 250)
    return values - (1 - slope) * (values - knee).relu() + (values - bone).relu() * 4


def vary_scanner(roi: Roi, rng: np.random.Generator, amount: Augmentation, window: Window) -> Roi:
    """Other slices, contrast, noise and clipping. Changes `roi`."""
    if rng.random() < amount.thick_slices:
        roi = _thicken(roi, rng.uniform(4, 9))
    values, (floor, ceiling) = roi.values, window
    if rng.random() < amount.contrast:
        # The lowest value stands for everything darker, air included, and stays the lowest.
        low = max(float(values.min()), _SOFT_TISSUE_FLOOR)
        gain = float(np.exp(rng.normal(0, 0.12)))
        values.sub_(low).mul_(gain).add_(low + min(rng.normal(0, 6), 0.0))
        values.add_((values - 60).relu_(), alpha=rng.uniform(-0.3, 0.4))
    if rng.random() < amount.low_dose:
        values.add_(noise_like(values, rng), alpha=rng.uniform(35, 100))
    elif rng.random() < 0.6:
        values.add_(noise_like(values, rng), alpha=amount.noise * min(rng.exponential(12), 55))
    if rng.random() < amount.narrow_window:
        low = max(floor, _SOFT_TISSUE_FLOOR)
        floor, ceiling = low + rng.uniform(0, 0.22) * (ceiling - low), ceiling - rng.uniform(0, 0.3) * (ceiling - low)
    return Roi(values.clamp_(floor, ceiling), roi.ijk_to_ras)


def crop_between(roi: Roi, ras_axis: int, low_mm: float, high_mm: float) -> Roi:
    """The slices, along the ROI's axis nearest to an RAS axis, whose middle lies in the range; at least two."""
    axis = nearest_axis(roi, ras_axis)
    count, middle = roi.values.shape[2 - axis], (np.array(roi.values.shape[::-1]) - 1) / 2
    row = roi.ijk_to_ras[ras_axis]
    ends = np.sort((np.array([low_mm, high_mm]) - row[:3] @ middle - row[3]) / row[axis] + middle[axis])
    start = int(np.clip(np.ceil(ends[0]), 0, count - 2))
    stop = int(np.clip(np.floor(ends[1]) + 1, start + 2, count))
    values = roi.values.narrow(2 - axis, start, stop - start)
    return Roi(values, roi.ijk_to_ras @ affine(offset=start * np.eye(3)[axis]))


def _thicken(roi: Roi, slice_mm: float) -> Roi:
    axis = nearest_axis(roi, 2)
    factor = int(min(np.round(slice_mm / roi.spacing[axis]), roi.values.shape[2 - axis] // 2))
    if factor < 2:
        return roi
    factors = 1 + (factor - 1) * np.eye(3, dtype=int)[axis]
    whole = roi.values.narrow(2 - axis, 0, roi.values.shape[2 - axis] // factor * factor)
    values = whole.unflatten(2 - axis, (-1, factor)).mean(3 - axis)
    return Roi(values, roi.ijk_to_ras @ affine(np.diag(factors), (factors - 1) / 2))


def _paint_tumour(
    values: Tensor,
    inside: Tensor,
    distance: Tensor,
    spacing: np.ndarray,
    brightness: float,
    rng: np.random.Generator,
    oily: bool = False,
) -> None:
    """A lesion near the surface, which is where it can mislead. An `oily` one holds patches as dense as bone."""
    radius = min(np.exp(rng.uniform(np.log(8), np.log(55))), -1.2 * float(distance[::2, ::3, ::3].min()))
    box, share, lumps = _blob((distance[::3, ::3, ::3] + radius / 2).abs() < radius / 2, radius, values, spacing, rng)
    darker = rng.uniform(min(5, brightness - 50), max(brightness - 10, 30))
    level = brightness + rng.uniform(15, 120) if rng.random() < 0.25 else darker
    change = level - brightness + rng.uniform(0, 15) * lumps
    if oily:
        change += (smooth_noise(lumps, 12) + rng.uniform(-0.2, 1)).relu_() * rng.uniform(200, 900)
    values[box].add_(share * inside[box] * change)


def _paint_effusion(roi: Roi, distance: Tensor, rng: np.random.Generator) -> None:
    """Fluid that takes the place of the lung above and behind the organ, up to a level."""
    up = np.array([rng.normal(0, 0.15), 1, rng.uniform(0, 1.2)])  # for a patient on their back
    height = ras_coordinate(roi, up / np.linalg.norm(up))
    of_organ = height[::2, ::3, ::3][distance[::2, ::3, ::3] < 0]
    depth = float(of_organ.quantile(rng.uniform(0.3, 1))) + rng.uniform(0, 40) - height
    share = torch.minimum(depth, rng.uniform(35, 110) - distance).add_(smooth_noise(distance, 6), alpha=6)
    share = share.div_(3).clamp_(0, 1).mul_((distance + 2).clamp_(0, 1))
    share *= within_body(roi.values > -20)
    if rng.random() < 0.5:  # not in the belly's fat
        head = ras_coordinate(roi, np.eye(3)[2])
        middle = head[::2, ::3, ::3][distance[::2, ::3, ::3] < 0].median()
        share *= head.sub_(middle).div_(10).clamp_(0, 1)
    roi.values.lerp_(_fluid(distance, rng), share.mul_((30 - roi.values).div_(20).clamp_(0, 1)))


def _paint_ascites(roi: Roi, distance: Tensor, rng: np.random.Generator) -> None:
    """Fluid in place of the fat around the organ, and a layer that parts the organ from what touched it."""
    reach = smooth_noise(distance, 5).mul_(rng.uniform(3, 12)).sub_(distance)
    in_fat = (reach + rng.uniform(6, 30)).clamp_(0, 1) * (roi.values < 0) * (roi.values > roi.values.min() + 2)
    share = torch.maximum(in_fat, reach.add_(rng.uniform(-8, 12)).clamp_(0, 1))
    roi.values.lerp_(_fluid(distance, rng), share.mul_(soft_inside(-distance, rng)))


def _fluid(like: Tensor, rng: np.random.Generator) -> Tensor:
    return noise_like(like, rng) * rng.uniform(3, 12) + rng.uniform(0, 26)


def _paint_streaks(roi: Roi, distance: Tensor, rng: np.random.Generator) -> None:
    """Light and dark rays through the slices of a clip, a coil or a screw near the organ."""
    axis = 2 - nearest_axis(roi, 2)
    slices, mm = roi.values.movedim(axis, 0), roi.spacing[::-1][[axis, *(n for n in range(3) if n != axis)]]
    near = (distance.movedim(axis, 0)[::3, ::3, ::3].abs() < 35).nonzero()
    k, j, i = 3 * near[int(rng.integers(len(near)))].numpy() if len(near) else (0, 0, 0)
    y, x = ((torch.arange(slices.shape[1]) - j) * mm[1])[:, None], (torch.arange(slices.shape[2]) - i) * mm[2]
    angle, away = y.atan2(x), y.hypot(x)
    rays = sum((2 * rng.integers(1, 16) * angle + rng.uniform(0, 6.3)).sin() for _ in range(5))
    half = int(rng.uniform(4, 35) / mm[0])
    slices[max(k - half, 0) : k + half + 1] += rng.uniform(30, 130) * rays / (1 + away / 40) + 3000 * (away < 4)


def _paint_look_alike(
    values: Tensor, distance: Tensor, spacing: np.ndarray, brightness: float, rng: np.random.Generator
) -> None:
    """A neighbour, such as a full stomach, that differs from the organ by little but its texture and a thin gap."""
    radius, coarse = rng.uniform(25, 60), (slice(None, None, 3),) * 3
    beside = ((distance[coarse] - radius / 3).abs() < radius / 4) & (values[coarse] > 0)
    box, share, lumps = _blob(beside, radius, values, spacing, rng)
    old = values[box]
    share = share * (distance[box] - rng.uniform(1, 3.5)).div_(0.7).clamp_(-20, 20).sigmoid_()
    if rng.random() < 0.6:  # only what is soft tissue already, so that the real planes of fat stay
        share *= ((old + 10) / 40).clamp_(0, 1)
    texture = rng.uniform(0, 8) * lumps + rng.uniform(3, 14) * noise_like(old, rng)
    # As bright as the organ, or else like a tumour of a neighbouring organ.
    level = brightness + rng.normal(0, 14) if rng.random() < 0.7 else rng.uniform(5, 90)
    old.lerp_(level + rng.uniform(0, 0.25) * (old - 60) + texture, share)


def _blob(
    allowed: Tensor, radius: float, like: Tensor, spacing: np.ndarray, rng: np.random.Generator
) -> tuple[tuple[slice, ...], Tensor, Tensor]:
    """A lumpy ball centred where `allowed`, given for every third voxel: its box, its soft mask, and the lumps."""
    candidates = allowed.nonzero()
    centre = 3 * candidates[int(rng.integers(len(candidates)))].numpy() if len(candidates) else np.zeros(3, int)
    half = np.ceil(1.4 * radius / spacing).astype(int)
    box = tuple(map(slice, np.maximum(centre - half, 0), np.minimum(centre + half + 1, like.shape)))
    k, j, i = (
        ((torch.arange(side.start, side.stop) - middle) * (mm / radius * rng.uniform(0.9, 1.3))).square()
        for side, middle, mm in zip(box, centre, spacing, strict=True)
    )
    from_centre = (k[:, None, None] + j[:, None] + i).sqrt()
    lumps = smooth_noise(from_centre, 7)
    return box, ((1 - from_centre + 0.15 * lumps) * (radius / rng.uniform(1, 3))).clamp_(-20, 20).sigmoid_(), lumps
