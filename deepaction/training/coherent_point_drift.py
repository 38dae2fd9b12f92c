"""Non-rigid coherent point drift (Myronenko and Song, 2010)."""

import torch
from torch import Tensor


def coherent_point_drift(
    source: Tensor, target: Tensor, width: float = 0.6, stiffness: float = 6.0, iterations: int = 40, rank: int = 100
) -> Tensor:
    """Move (N, 3) `source` points smoothly onto (M, 3) `target` points.

    `width` is the reach of the motion's coherence, in root-mean-square radii of the target.
    """
    centre = target.mean(0)
    radius = (target - centre).square().sum(1).mean().sqrt()
    target = (target - centre) / radius
    start = (source - source.mean(0)) * (target.std(0) / source.std(0))

    # The motion is a sum of the Gaussian kernel's leading eigenvectors.
    strengths, modes = torch.linalg.eigh(torch.exp(-0.5 * (torch.cdist(start, start) / width) ** 2))
    basis = modes[:, -rank:] * strengths[-rank:].clamp_min(0).sqrt()
    moved, variance = start, torch.tensor(0.05)
    for _ in range(iterations):
        squared = torch.cdist(target, moved).square()
        logits = squared / (-2 * variance)
        membership = (logits - logits.amax(1, keepdim=True)).clamp_min(-30).softmax(1)  # denormal numbers are slow
        mass = membership.sum(0)[:, None]
        system = basis.T @ (mass * basis) + stiffness * variance * len(target) / 10 * torch.eye(basis.shape[1])
        moved = start + basis @ torch.linalg.solve(system, basis.T @ (membership.T @ target - mass * start))
        variance = (membership * squared).sum() / (3 * len(target))
    return moved * radius + centre
