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
    xp, shape = backend_of(ijk), volumes[0].shape
    values = xp.trilinear(volumes, ijk.reshape(-1, 3).T).reshape(len(volumes), *ijk.shape[:-1])
    if beyond == "zeros":
        i, j, k = (
            ((n + 1) / 2 - xp.abs(ijk[..., axis] - (n - 1) / 2)).clip(0, 1) for axis, n in enumerate(shape[::-1])
        )
        return values * (i * j * k)
    return xp.where(is_within(shape, ijk), values, np.nan) if beyond == "nan" else values


def is_within(shape: Sequence[int], ijk: Array) -> Array:
    """Whether (..., 3) voxel positions lie between the outer faces of a (K, J, I) volume."""
    xp = backend_of(ijk)
    i, j, k = (xp.abs(ijk[..., axis] - (n - 1) / 2) <= n / 2 for axis, n in enumerate(shape[::-1]))
    return i & j & k
