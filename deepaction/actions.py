"""The four actions, each given as the displacement it causes, normalised and scaled by β."""

import math

import torch
from torch import Tensor

ACTIONS = ("translation", "scaling", "rotation", "non_rigid")

# The range of each rigid action when β is 1 mm. They may go further than a non-rigid step, as they cannot fold a mesh.
TRANSLATION_MM, _LOG_SCALE, _ROTATION_RADIANS = 3.0, 0.02, math.radians(1.5)


def limit_length(displacement: Tensor, beta: float | Tensor) -> Tensor:
    """Leave short (..., 3) vectors as they are, and bring long ones smoothly down to length β."""
    return displacement * (1 + (displacement.square().sum(-1, keepdim=True) / beta**2).square()) ** -0.25


def rigid_moves(points: Tensor, field: Tensor, beta: float | Tensor) -> Tensor:
    """The translation, scaling and rotation that each come nearest to a displacement field (Eqs. 7-9).

    `points` and `field` are (..., N, 3); the result is (3, ..., N, 3). Scaling and rotation are about the centroid.
    """
    arms = points - points.mean(-2, keepdim=True)
    translation = limit_length(field.mean(-2, keepdim=True), beta * TRANSLATION_MM)

    squares = arms.square().sum(-2, keepdim=True)
    scale = limit_length((arms * field).sum(-2, keepdim=True) / squares, beta * _LOG_SCALE)

    inertia = squares.sum(-1, keepdim=True) * torch.eye(3, dtype=points.dtype, device=points.device) - arms.mT @ arms
    torque = torch.linalg.cross(arms, field).sum(-2, keepdim=True)
    axis = limit_length(torch.linalg.solve_ex(inertia, torque.mT).result.mT, beta * _ROTATION_RADIANS)
    angle = (axis.square().sum(-1, keepdim=True) + 1e-12).sqrt()
    axis = (axis / angle).expand_as(arms)
    swing = torch.linalg.cross(axis, arms)
    rotation = angle.sin() * swing + (1 - angle.cos()) * torch.linalg.cross(axis, swing)  # Rodrigues' formula
    return torch.stack([translation.expand_as(arms), arms * scale.expm1(), rotation])
