"""A descriptor that is not learned, and so does not depend on how true the simulator is.

It is the self-similarity context of Heinrich et al. (MICCAI 2013): how alike a voxel's six neighbours are, pair by
pair. A sheet gives the same pattern whether it is bright or dark.
"""

from itertools import combinations

import torch

from deepaction.registration.grids import blur, halved


def self_similarity(images: torch.Tensor) -> torch.Tensor:
    """(B, K, J, I) at 1 mm with 0 for no data -> (B, K/2, J/2, I/2, 12)."""
    mask = (images > 0).float()
    share = blur(mask, 0.6)
    smooth = blur(images * (mask.sum() / images.sum().clamp(min=1e-20)), 0.6) / (share + 1e-4)
    inner = halved(share) > 0.97  # the edge of the data is no structure
    neighbours = [(axis, smooth.roll(step, axis)) for axis in (1, 2, 3) for step in (1, -1)]
    pairs = [(a, b) for (axis_a, a), (axis_b, b) in combinations(neighbours, 2) if axis_a != axis_b]
    distances = blur(torch.stack([halved((a - b).square_()) for a, b in pairs]) * inner, 0.4)
    distances -= distances.amin(0)
    alike = torch.exp(-distances / (distances.mean(0) + 1e-9))
    return ((alike - alike.mean(0)) * inner).movedim(0, -1)
