"""Tensors on regular grids. The last three axes are k, j, i; positions are in i, j, k order."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional


def grid_positions(shape: Sequence[int], device: torch.device | None = None) -> torch.Tensor:
    """(K, J, I, 3): every voxel's own index."""
    axes = [torch.arange(n, dtype=torch.float32, device=device) for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)


def block_offsets(radius: int, device: torch.device | None = None) -> torch.Tensor:
    """(side³, 3): the voxels of a cube, counted from its centre."""
    return grid_positions([2 * radius + 1] * 3, device).reshape(-1, 3) - radius


def transformed(matrix: np.ndarray, points: torch.Tensor) -> torch.Tensor:
    """A 4 x 4 matrix applied to (..., 3) points."""
    rows = points.new_tensor(matrix[:3])
    return functional.linear(points, rows[:, :3], rows[:, 3])


def sample(channels: torch.Tensor, ijk: torch.Tensor, padding: str = "zeros") -> torch.Tensor:
    """Trilinear values of (C, K, J, I) at (..., 3) voxel positions, as (C, ...). `padding` is `grid_sample`'s."""
    grid = ijk.reshape(1, 1, 1, -1, 3) * (2 / (ijk.new_tensor(channels.shape[:0:-1]) - 1)) - 1
    values = functional.grid_sample(channels[None], grid, padding_mode=padding, align_corners=True)
    return values.reshape(len(channels), *ijk.shape[:-1])


def along_each_axis(values: torch.Tensor, matrices: Sequence[torch.Tensor]) -> torch.Tensor:
    """A separable filter: one (out, in) matrix for each of k, j, i. On a CPU it is faster than a convolution."""
    along_k, along_j, along_i = matrices
    values = along_j @ (values @ along_i.T)
    return (along_k @ values.flatten(-2)).unflatten(-1, values.shape[-2:])


def halved(x: torch.Tensor) -> torch.Tensor:
    """The mean of each 2 x 2 x 2 voxels."""
    x = x[..., ::2, :, :] + x[..., 1::2, :, :]
    x = x[..., ::2, :] + x[..., 1::2, :]
    return (x[..., ::2] + x[..., 1::2]) / 8


def gaussian(distance: torch.Tensor, sigma: float) -> torch.Tensor:
    """An unnormalised Gaussian that is exactly 0 far out, since denormal numbers slow a processor down."""
    exponent = (distance * (1 / sigma)).square_().clamp_(max=24)
    return torch.exp(-0.5 * exponent) * (exponent < 24)


def blur(values: torch.Tensor, sigma: float | Sequence[float]) -> torch.Tensor:
    """Gaussian smoothing; `sigma` is in voxels, for all axes or for each of k, j, i."""
    matrices = []
    for n, width in zip(values.shape[-3:], np.broadcast_to(sigma, 3), strict=True):
        axis = torch.arange(n, dtype=values.dtype, device=values.device)
        weights = gaussian(axis[:, None] - axis, max(float(width), 0.01))
        matrices.append(weights / weights.sum(1, keepdim=True))
    return along_each_axis(values, matrices)
