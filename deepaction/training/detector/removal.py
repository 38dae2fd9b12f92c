"""Paints an organ out of a scan, so that the detector learns that it may have been removed."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from deepaction.training.augmentation.appearance import blurred, noise_like


def paint_out(values: Tensor, box: tuple[slice, ...], organ: Tensor, rng: np.random.Generator) -> None:
    """Fills its place with fat, one flat value, its surroundings or bowel. `organ` is its soft mask within `box`."""
    old = values[box]
    wide = (4 * blurred(organ)).clamp(max=1)
    share = (3 * organ).clamp(max=1).lerp(wide, rng.uniform(0, 1) ** 2)
    around = old[wide == 0] if (wide == 0).any() else old
    kind = rng.random()
    if kind < 0.4:
        level = around.quantile(rng.uniform(0, 0.3) if rng.random() < 0.7 else rng.uniform(0.3, 1))
        new = level + rng.uniform(0, 0.2) * around.std(correction=0) * noise_like(old, rng)
    elif kind < 0.5:
        new = functional.interpolate(blurred(old.lerp(around.mean(), wide)[::3, ::3, ::3])[None, None], old.shape)[0, 0]
    else:  # a piece from near the middle of some slices, upside down and back to front
        start = ((np.array(values.shape) - old.shape) * np.r_[rng.random(), rng.uniform(0.3, 0.7, 2)]).astype(int)
        new = values[tuple(map(slice, start, start + old.shape))].flip(0, 1)
    old.lerp_(new, share)
