"""4 x 4 affine matrices."""

import numpy as np
from numpy.typing import ArrayLike

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


def transform_points(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Apply a 4 x 4 matrix to (..., 3) points."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


def affine(linear: ArrayLike | None = None, offset: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """The 4 x 4 matrix of `x -> linear @ x + offset`."""
    matrix = np.eye(4)
    if linear is not None:
        matrix[:3, :3] = linear
    matrix[:3, 3] = offset
    return matrix
