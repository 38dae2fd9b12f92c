"""Augmentation for a model of all contrasts: sequences and coils that the training scans lack."""

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import Roi, Window
from deepaction.training.segment_recipe import Augmentation

_TABLE_SIZE = 1024


def vary_sequence(roi: Roi, rng: np.random.Generator, amount: Augmentation, window: Window) -> Roi:
    """Another response curve, an inverted or shuffled one, and a bias field. Changes `block`."""
    values, (floor, ceiling) = roi.values, window
    if curve := _curve(rng, amount):
        table = floor + (ceiling - floor) * np.interp(np.linspace(0, 1, _TABLE_SIZE), *curve)
        index = values.clamp_(floor, ceiling).sub_(floor).mul_((_TABLE_SIZE - 1) / (ceiling - floor)).int()
        values = torch.from_numpy(table).float().index_select(0, index.view(-1)).view(values.shape)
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
