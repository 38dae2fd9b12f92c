"""Negative samples: images in which the detector is to find no organ."""

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import Roi, Window
from deepaction.geometry.transform import affine
from deepaction.training.augmentation.fields import (
    blurred,
    noise_like,
    smooth_noise,
)
from deepaction.training.detector.sources import Source

_VOXEL_MM = 4


def head_or_limbs(organ_count: int, window: Window, rng: np.random.Generator) -> Source:
    """A generated CT of concentric layers."""
    z, y, x = torch.meshgrid(*((torch.arange(n) - n / 2) * _VOXEL_MM for n in (56, 56, 90)), indexing="ij")
    layers: tuple[tuple[float, ...], tuple[float, ...]]  # radii, and the Hounsfield units at them
    if rng.random() < 0.55:
        radius = ((x / rng.uniform(68, 85)) ** 2 + (y / rng.uniform(85, 105)) ** 2 + (z / 100) ** 2).sqrt()
        layers = (0, 0.2, 0.3, 0.6, 0.84, 0.88, 0.93, 0.97, 1, 1.03), (5, 10, 28, 30, 42, 10, 900, 40, -80, -1000)
    else:
        x = x.abs() - rng.uniform(60, 100) if rng.random() < 0.5 else x
        radius = x.hypot(y) / rng.uniform(40, 95)
        bone = rng.uniform(0.15, 0.5)
        layers = (0, bone - 0.1, bone, bone + 0.08, 0.7, 0.8, 0.97, 1.03), (0, 100, 400, 55, 50, -100, -90, -200)
    radius = radius + rng.uniform(0, 0.08) * smooth_noise(radius, 7)
    values = torch.from_numpy(np.interp(radius.numpy(), *layers)).float()
    values += (radius < 0.9) * rng.uniform(3, 30) * smooth_noise(values, int(rng.integers(8, 30)))
    values = (values.clamp(*window) - window[0]) / (window[1] - window[0])
    return Source(Roi(values, affine(_VOXEL_MM * np.eye(3))), "CT", {}, np.ones(organ_count, bool))


def neither_ct_nor_mri(scan: Tensor, organs: Tensor, rng: np.random.Generator) -> Tensor:
    """An emission image or ultrasound drawn from a scan and its (..., O) organ masks; or noise, blobs or a constant."""
    kind, level = rng.random(), rng.uniform(0, 1) * (rng.random() < 0.8)
    if kind < 0.6:
        return _emission(scan, organs, rng)
    if kind < 0.72:
        return _ultrasound(scan, rng)
    if kind < 0.8:
        return torch.full_like(scan, level)
    pattern = noise_like(scan, rng) if kind < 0.9 else smooth_noise(scan, int(rng.integers(4, 30)))
    return level + np.exp(rng.uniform(-4, 0)) * pattern


def _emission(scan: Tensor, organs: Tensor, rng: np.random.Generator) -> Tensor:
    """Blurred uptake with hot organs and counting noise."""
    body = (scan > rng.uniform(0.03, 0.25)) * (1 + rng.uniform(0, 1) * scan.clamp(max=1))
    uptake = body + organs @ organs.new_tensor(rng.exponential(2.5, organs.shape[-1]))
    uptake += body * (smooth_noise(scan, 14) - rng.uniform(0.8, 2)).relu() * rng.uniform(0, 15)
    uptake *= (rng.uniform(0, 0.7) ** 2 * smooth_noise(scan, 12)).exp() * (
        1 + 0.6 * rng.random() * noise_like(scan, rng)
    )
    for _ in range(rng.integers(1, 3)):
        uptake = uptake.lerp(blurred(uptake), rng.uniform(0.5, 1))
    return (uptake * (1 + rng.uniform(0, 0.15) * noise_like(scan, rng))).abs() / 4


def _ultrasound(scan: Tensor, rng: np.random.Generator) -> Tensor:
    """Speckle and edges in a cone."""
    z, y, x = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in scan.shape), indexing="ij")
    depth = 1 + y * rng.choice((-1, 1))
    cone = (x.hypot(z * rng.random()) < rng.uniform(0.3, 0.8) * depth + 0.1) & (x.hypot(depth) < rng.uniform(1, 2))
    echo = scan * rng.uniform(0, 1) + 3 * (scan - scan.roll(1, 1)).abs() + 0.1
    return cone * echo * (1 + rng.uniform(0.1, 0.5) * noise_like(scan, rng)).abs()
