"""An organ painted out of a scan, for the locator to learn that it may have been removed."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.agent.block import Block
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.training.appearance import blurred, noise_like


class Removal:
    def __init__(self, mask: Volume, overview: Block) -> None:
        padded = torch.from_numpy(np.pad(mask.array, 1)).float()
        organ = Block(padded, mask.ijk_to_ras @ affine(offset=-np.ones(3))).interpolate(overview.positions())
        used = (organ > 0).nonzero() if organ.any() else torch.zeros(1, 3, dtype=torch.long)
        self._box = tuple(map(slice, (used.amin(0) - 3).clamp_min(0).tolist(), (used.amax(0) + 4).tolist()))
        self._organ = organ[self._box][None].clone()

    def apply(self, values: Tensor, rng: np.random.Generator) -> None:
        """Fills its place with fat, one flat value, its surroundings, or the bowel from lower down in front."""
        old = values[self._box]
        wide = functional.max_pool3d(self._organ, 3, 1, 1)[0]
        share = torch.lerp((3 * self._organ[0]).clamp(max=1), wide, rng.uniform(0, 1) ** 2)
        around = old[wide == 0] if (wide == 0).any() else old
        kind = rng.random()
        if kind < 0.45:
            level = around.quantile(rng.uniform(0, 0.3) if rng.random() < 0.6 else rng.uniform(0.3, 1))
            new = level + rng.uniform(0, 0.2) * around.std(correction=0) * noise_like(old, rng)
        elif kind < 0.6:
            new = old * (1 - wide) + wide * around.mean()
            for _ in range(8):
                new = torch.lerp(old, blurred(new), wide)
        else:
            new = _elsewhere(values, old.shape, rng)
        old.lerp_(new, share)


def _elsewhere(values: Tensor, shape: torch.Size, rng: np.random.Generator) -> Tensor:
    """A piece from near the middle of some slices, upside down and back to front."""
    room = np.array(values.shape) - shape
    start = (room * np.r_[rng.random(), rng.uniform(0.3, 0.7, 2)]).astype(int)
    return values[tuple(map(slice, start, start + shape))].flip(0, 1)
