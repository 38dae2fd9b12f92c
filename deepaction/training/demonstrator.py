"""The demonstrator (Eqs. 6-9): the best actions, worked out from the ground truth."""

import torch
from torch import Tensor
from torch.nn import functional

from deepaction.actions import limit_length, rigid_moves
from deepaction.segmentation.surface import length
from deepaction.training.samples import TrainingSample

_SMOOTHING = 0.5  # stands for λ of Eq. 6


def optimal_field(sample: TrainingSample, vertices: Tensor, is_near: bool, iterations: int = 2) -> Tensor:
    """D* of Eq. 6, by turns smoothing the field and projecting onto the true surface.

    Far from the organ, nearest points would collapse the mesh onto one side of it, so the search starts from the
    fitted template unless the estimate `is_near`.
    """
    field = torch.zeros_like(vertices) if is_near else sample.fit - vertices
    for _ in range(iterations):
        with torch.enable_grad():
            points = (vertices + field).requires_grad_()
            distance = sample.signed_distance(points)
            (slope,) = torch.autograd.grad(distance.sum(), points)
        field = field - distance.detach()[:, None] * functional.normalize(slope, dim=1)
        field = field + _SMOOTHING * sample.mesh.laplacian(field)
    return field


def demonstrated_moves(vertices: Tensor, field: Tensor, beta: Tensor, unit_sphere: bool) -> Tensor:
    """The target actions a'_β, (4, B, N, 3): t*, s* and R* of Eqs. 7-9 and D*, each normalised and scaled by β."""
    non_rigid = beta * field / length(field).amax(1)[:, None, None] if unit_sphere else limit_length(field, beta)
    return torch.cat([rigid_moves(vertices, field, beta), non_rigid[None]])
