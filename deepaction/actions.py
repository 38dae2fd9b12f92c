"""The four actions, each given as the displacement it causes, normalised and scaled by β."""

import math
from functools import cache

import numpy as np

from deepaction.backend import Array, Backend, backend_of

ACTIONS = ("translation", "scaling", "rotation", "non_rigid")

# The range of each rigid action when β is 1 mm. They may go further than a non-rigid step, as they cannot fold a mesh.
TRANSLATION_MM, _LOG_SCALE, _ROTATION_RADIANS = 3.0, 0.02, math.radians(1.5)


def limit_length(displacement: Array, beta: float | Array) -> Array:
    """Leave short (..., 3) vectors as they are, and bring long ones smoothly down to length β."""
    ratio = (displacement * displacement).sum(-1, keepdims=True) / beta**2
    return displacement / ((1 + ratio * ratio) ** 0.5) ** 0.5  # two roots are faster than any other power


def rigid_moves(points: Array, field: Array, beta: float | Array) -> Array:
    """The translation, scaling and rotation that each come nearest to a displacement field (Eqs. 7-9).

    `points` and `field` are (..., N, 3); the result is (3, ..., N, 3). Scaling and rotation are about the centroid.
    """
    xp = backend_of(points)
    arms = points - points.mean(-2, keepdims=True)
    translation = limit_length(field.mean(-2, keepdims=True), beta * TRANSLATION_MM)

    squares = (arms**2).sum(-2, keepdims=True)
    scale = limit_length((arms * field).sum(-2, keepdims=True) / squares, beta * _LOG_SCALE)

    inertia = squares.sum(-1, keepdims=True) * _identity(xp) - arms.swapaxes(-1, -2) @ arms
    torque = xp.cross(arms, field).sum(-2)
    axis = limit_length(xp.solve(inertia, torque[..., None]).swapaxes(-1, -2), beta * _ROTATION_RADIANS)
    angle = xp.sqrt((axis**2).sum(-1, keepdims=True) + 1e-12)
    axis = axis / angle
    swing = xp.cross(axis, arms)
    rotation = xp.sin(angle) * swing + (1 - xp.cos(angle)) * xp.cross(axis, swing)  # Rodrigues' formula
    return xp.stack([xp.broadcast_to(translation, arms.shape), arms * xp.expm1(scale), rotation])


@cache
def _identity(xp: Backend) -> Array:
    return xp.array(np.eye(3))
