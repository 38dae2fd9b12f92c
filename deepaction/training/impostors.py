"""Images that are not CTs in Hounsfield units, made from ones that are, for the locator to learn to refuse."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.training.appearance import noise_like


def like_mri(ct: Tensor, rng: np.random.Generator) -> Tensor:
    """Each tissue at a random brightness, under a bias field, on a dark background with no negative values."""
    tissue = (ct - ct.min()) / (ct.max() - ct.min() + 1e-3)
    brightness = np.interp(tissue.numpy(), (0, 0.04, 0.2, 0.4, 0.55, 0.7, 1), (0, *rng.uniform(0.1, 1, 5), 0.1))
    image = torch.from_numpy(brightness).float() * (rng.uniform(0.1, 0.5) * _blobs(ct, 4)).exp()
    return (image + rng.uniform(0, 0.04) * noise_like(ct, rng)).abs() * float(np.exp(rng.uniform(4.5, 8)))


def not_a_scan(ct: Tensor, rng: np.random.Generator) -> Tensor:
    """A constant, noise, blobs, a labelmap, an emission image, or a CT in other units."""
    share, level = (ct - ct.min()) / (ct.max() - ct.min() + 1e-3), rng.uniform(-200, 300)
    kinds = (
        lambda: torch.full_like(ct, level * (rng.random() < 0.8)),
        lambda: level + np.exp(rng.uniform(1, 7)) * noise_like(ct, rng),
        lambda: level / 2 + rng.uniform(20, 400) * _blobs(ct, int(rng.integers(4, 30))),
        lambda: (_blobs(ct, 8) * rng.uniform(1, 40) - 1).relu().round() * (share > 0.3),
        lambda: share * (1.5 * _blobs(ct, 12)).exp() * np.exp(rng.uniform(0, 8)),
        lambda: share * rng.choice((1, 255)),
        lambda: torch.where(share > 0.02, ct + 1024, rng.uniform(0, 30)),
        lambda: (share - share.mean()) / (share.std() + 1e-3),
    )
    return kinds[rng.integers(len(kinds))]()


def _blobs(like: Tensor, count: int) -> Tensor:
    return functional.interpolate(torch.randn(1, 1, count, count, count), like.shape, mode="trilinear")[0, 0]
