"""Noise, blurs and soft masks, from which the augmentations are made."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.backend.roi import Roi


def soft_inside(distance: Tensor, rng: np.random.Generator) -> Tensor:
    """0 to 1 from a signed distance. The edge is a little off, so that what is painted does not give a label away."""
    return (rng.normal(0, 0.5) - distance).div_(rng.uniform(0.7, 1.5)).clamp_(-20, 20).sigmoid_()


def blurred(values: Tensor) -> Tensor:
    """The mean of each voxel and its neighbours."""
    values = functional.pad(values[None], (1,) * 6, mode="replicate")[0]
    values = (values[:-2] + values[1:-1]).add_(values[2:])
    values = (values[:, :-2] + values[:, 1:-1]).add_(values[:, 2:])
    return (values[..., :-2] + values[..., 1:-1]).add_(values[..., 2:]).div_(27)


def smooth_field(knots: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Linear interpolation of the last three axes of `knots`, whose outer values lie on the outer faces of `shape`."""
    z, y, x = (
        (1 - ((torch.arange(n)[:, None] + 0.5) * (k - 1) / n - torch.arange(k)).abs()).relu_()
        for k, n in zip(knots.shape[-3:], shape, strict=True)
    )
    return (z @ (y @ knots @ x.T).flatten(-2)).unflatten(-1, tuple(shape[1:]))


def smooth_noise(like: Tensor, count: int) -> Tensor:
    """With about `count` bumps along each axis."""
    return smooth_field(torch.randn(count, count, count), like.shape)


def noise_like(values: Tensor, rng: np.random.Generator) -> Tensor:
    """Unit Gaussian noise, read from a random place in a fixed supply, as drawing it afresh is slow."""
    supply = _noise_supply(1 << (2 * values.numel()).bit_length())
    start = int(rng.integers(len(supply) - values.numel()))
    return supply[start : start + values.numel()].view(values.shape)


@cache
def _noise_supply(count: int) -> Tensor:
    return torch.randn(count, generator=torch.Generator().manual_seed(0))


def looked_up(values: Tensor, table: np.ndarray, domain: tuple[float, float]) -> Tensor:
    """The nearest entry of a table that spans `domain`."""
    scale = (len(table) - 1) / (domain[1] - domain[0])
    index = values.mul(scale).add_(0.5 - domain[0] * scale).clamp_(0, len(table) - 1).int()
    return torch.from_numpy(table).float().index_select(0, index.reshape(-1)).view(values.shape)


def within_body(is_tissue: Tensor) -> Tensor:
    """The voxels that have tissue on both sides, along each of the last two axes."""
    tissue, inside = is_tissue.numpy(), np.ones(is_tissue.shape, bool)
    for axis in 1, 2:
        count = tissue.shape[axis]
        first, last = tissue.argmax(axis, keepdims=True), count - 1 - np.flip(tissue, axis).argmax(axis, keepdims=True)
        index = np.arange(count, dtype=np.int16).reshape(-1, *[1] * (2 - axis))
        first = np.where(tissue.any(axis, keepdims=True), first, count)
        inside &= (index >= first.astype(np.int16)) & (index <= last.astype(np.int16))
    return torch.from_numpy(inside)


def nearest_axis(roi: Roi, ras_axis: int) -> int:
    """Which of i, j and k runs most nearly along an RAS axis."""
    return int(np.abs(roi.ijk_to_ras[ras_axis, :3] / roi.spacing).argmax())


def ras_coordinate(roi: Roi, direction: np.ndarray) -> Tensor:
    """(K, J, I) the dot product of each voxel's RAS position with `direction`."""
    *steps, offset = (direction @ roi.ijk_to_ras[:3]).tolist()
    k, j, i = (torch.arange(count) * step for count, step in zip(roi.values.shape, steps[::-1], strict=True))
    return k[:, None, None] + (j[:, None] + i + offset)
