"""Trilinear sampling of volumes, with a choice of what lies beyond them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from deepaction.backend.choice import backend_of
from deepaction.backend.primitives import Array


def sample(volumes: Sequence[Array], ijk: Array, beyond: Literal["border", "zeros", "nan"] = "border") -> Array:
    """(C, ...) values of C (K, J, I) volumes at (..., 3) voxel positions.

    With "zeros" they fade out over the voxel after the last. With "nan" they end at the last voxel's outer face.
    """
    xp, rows = backend_of(ijk), ijk.reshape(-1, 3).T
    values = xp.trilinear(volumes, rows)
    if beyond != "border":
        middle = xp.array(np.array(volumes[0].shape[::-1])[:, None] / 2 - 0.5)
        outside = xp.abs(rows - middle) - middle
        if beyond == "zeros":
            i, j, k = (1 - outside).clip(0, 1)
            values = values * (i * j * k)
        else:
            values = xp.where(xp.amax(outside, 0) <= 0.5, values, np.nan)
    return values.reshape(len(volumes), *ijk.shape[:-1])
