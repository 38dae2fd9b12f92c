"""The actor and the value network (the paper's Fig. 2): matrix products, norms and gathers only."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepaction.actions import limit_length, rigid_moves
from deepaction.backend.device import fast_dtype
from deepaction.geometry.icosphere import icosphere, subdivided
from deepaction.segmentation.observation import COVERING_VERTICES, LevelSpec, Observation, feature_count
from deepaction.segmentation.surface import dot, length, topology

_PLACE_SUBDIVISIONS = 2  # a vertex's place on the template is a code learned on this coarse icosphere


def fast_precision(device: torch.device) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)


def layer_norm(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])


class _NeighbourMean(torch.autograd.Function):
    """The neighbour relation is symmetric, so the gradient is the same cheap gather."""

    @staticmethod
    def forward(context: Any, features: Tensor, neighbours: Tensor) -> Tensor:
        context.neighbours = neighbours
        total = functional.embedding_bag(neighbours, features.detach().flatten(1).contiguous(), mode="sum")
        return total.view(features.shape).mul_(1 / neighbours.shape[1])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _NeighbourMean.forward(context, gradients[0], context.neighbours), None


class _MixingBlock(nn.Module):
    def __init__(self, spec: LevelSpec) -> None:
        super().__init__()
        width, self.pooling = spec.width, spec.pooling
        self.own, self.pooled, self.out = (
            nn.Linear(width, width, False),
            nn.Linear(width, width),
            nn.Linear(width, width),
        )
        self.nearby = nn.Linear(width, width, bias=False) if spec.neighbours else None

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        x = layer_norm(features)
        mixed = self.own(x).add_(self.pooled(x.mean(0) if self.pooling == "mean" else x.amax(0)))
        if self.nearby is not None:
            mixed.add_(self.nearby(_NeighbourMean.apply(x, neighbours)))
        return self.out(mixed.relu_()).add_(features)


class Trunk(nn.Module):
    """The layers that actor and value share: (N, batch, features) -> (N, batch, width)."""

    place_weights: Tensor

    def __init__(self, spec: LevelSpec, organ_count: int) -> None:
        super().__init__()
        self.subdivisions = spec.subdivisions
        places = np.eye(len(icosphere(_PLACE_SUBDIVISIONS).vertices), dtype=np.float32)
        weights = torch.from_numpy(subdivided(places, _PLACE_SUBDIVISIONS, spec.subdivisions))
        self.register_buffer("place_weights", weights, persistent=False)
        self.places = nn.Parameter(0.05 * torch.randn(len(places), organ_count, spec.width))
        self.first, self.second = nn.Linear(feature_count(spec), 2 * spec.width), nn.Linear(2 * spec.width, spec.width)
        self.blocks = nn.ModuleList(_MixingBlock(spec) for _ in range(spec.blocks))

    def forward(self, features: Tensor, organs: Tensor) -> Tensor:
        x = self.second(self.first(features).relu_())
        places = (
            self._codes(self.places[:, organs])
            if self.places.requires_grad
            else self._frozen_codes.index_select(1, organs)
        )
        x = x.add_(places)
        neighbours = topology(self.subdivisions, x.device).neighbours
        for block in self.blocks:
            x = block(x, neighbours)
        return layer_norm(x)

    def _codes(self, places: Tensor) -> Tensor:
        return (self.place_weights @ places.flatten(1)).unflatten(1, places.shape[1:])

    @cached_property
    def _frozen_codes(self) -> Tensor:
        """Of all organs, for a model that was loaded from a file and no longer learns."""
        with torch.autocast("cpu", enabled=False), torch.inference_mode(False):
            return self._codes(self.places)


class ActorOutput(NamedTuple):
    """What the actor reads from a batch of observations, in mm, before β limits it."""

    step: Tensor  # (B, N, 3) the non-rigid step
    votes: Tensor  # (B, N, 3) the displacement to each vertex's final place, from which the rigid actions follow
    signed_distance: Tensor  # (B, N) to the true surface, positive outside it
    expected_error: Tensor  # (B, N)
    inside: Tensor  # (B, N, samples) logits that each sample lies in the organ: an auxiliary task

    def moves(self, vertices: Tensor, beta: float | Tensor) -> Tensor:
        """(4, B, N, 3) in the order of ACTIONS."""
        return torch.cat([rigid_moves(vertices, self.votes, beta), limit_length(self.step, beta)[None]])


class Actor(nn.Module):
    """μ_a: from a batch of observations and their (B,) organ numbers to the actions, before β limits them."""

    def __init__(self, spec: LevelSpec, organ_count: int) -> None:
        super().__init__()
        self.unit_mm = spec.reach_mm / 15
        self.trunk, self.head = Trunk(spec, organ_count), nn.Linear(spec.width, 10 + spec.sample_count)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, observation: Observation, organs: Tensor) -> ActorOutput:
        with fast_precision(observation.features.device):
            out = self.head(self.trunk(observation.features.transpose(0, 1).contiguous(), organs))
        out = out.transpose(0, 1)
        along, free, relax, votes, signed, error = out[..., :10].float().split([1, 3, 1, 3, 1, 1], dim=2)
        step = self.unit_mm * (along * observation.normals + 0.5 * free) + (relax - 1).sigmoid() * observation.laplacian
        error = error[..., 0].clamp(-4, 5).exp()
        return ActorOutput(step, 4 * self.unit_mm * votes, self.unit_mm * signed[..., 0], error, out[..., 10:])


class Value(nn.Module):
    """μ_v of Eq. 5: the Q-value of each action, from its move and the actor's output at each vertex."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Linear(12, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.pooled, self.mixed, self.head = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 2)

    @staticmethod
    def inputs(observation: Observation, output: ActorOutput, moves: Tensor) -> Tensor:
        """The network's input, (B, 4, vertices, 12). It carries a gradient to the actor through `moves` alone."""
        moves = moves[:, :, :COVERING_VERTICES]
        normals, in_view, step, votes, signed, error = (
            part[:, :COVERING_VERTICES].detach() for part in (observation.normals, observation.in_view, *output[:4])
        )
        outward = dot(moves, normals)
        of_action = [length(moves), outward, signed.abs() - (signed + outward).abs()]
        of_action += [length(wanted) - length(wanted - moves) for wanted in (step, votes)]
        of_state = [length(moves[-1]).detach(), dot(step, normals), length(votes), signed, signed.abs(), error, in_view]
        return torch.stack(torch.broadcast_tensors(*of_action, *(x.float() for x in of_state)), dim=-1).transpose(0, 1)

    @staticmethod
    def move_lengths(value_inputs: Tensor) -> Tensor:
        """At each vertex, the length of the action's move and of the non-rigid one."""
        return value_inputs[..., [0, 5]]

    def forward(self, value_inputs: Tensor) -> Tensor:
        """Q in mm, (B, 4)."""
        size = 2 * value_inputs.abs()
        squashed = (
            size + (size.square() + 1).sqrt()
        ).log() * value_inputs.sign()  # asinh; torch's own is not vectorised
        with fast_precision(value_inputs.device):
            x = self.local(squashed)
            x = self.head((self.mixed(x) + self.pooled(x.mean(-2, keepdim=True))).relu())
        # As shares of the moves' lengths, Q stays precise as the steps die out.
        return (x.float() * self.move_lengths(value_inputs)).sum(-1).mean(-1)


class Level(nn.Module):
    """The networks of one level."""

    def __init__(self, spec: LevelSpec, organ_count: int) -> None:
        super().__init__()
        self.spec, self.actor, self.value = spec, Actor(spec, organ_count), Value()
