"""The actor and the value network (the paper's Fig. 2): matrix products, norms and gathers only."""

from functools import cached_property
from typing import NamedTuple

from deepaction.actions import limit_length, rigid_moves
from deepaction.backend import Array, backend_of
from deepaction.backend.layers import Linear
from deepaction.backend.network import Network, Weight
from deepaction.geometry.icosphere import icosphere
from deepaction.segmentation.observation import COVERING_VERTICES, LevelSpec, Observation, feature_count
from deepaction.segmentation.surface import dot, length, topology

_PLACE_SUBDIVISIONS = 2  # a vertex's place on the template is a code learned on this coarse icosphere


class _MixingBlock(Network):
    def __init__(self, spec: LevelSpec) -> None:
        width, self.pooling = spec.width, spec.pooling
        self.own, self.pooled, self.out = Linear(width, width, bias=False), Linear(width, width), Linear(width, width)
        self.nearby = Linear(width, width, bias=False) if spec.neighbours else None

    def __call__(self, features: Array, neighbours: Array) -> Array:
        xp = self.backend
        x = xp.layer_norm(features)
        mixed = self.own(x)
        mixed += self.pooled(x.mean(0) if self.pooling == "mean" else xp.amax(x, 0))
        if self.nearby is not None:
            mixed += self.nearby(xp.neighbour_mean(x, neighbours, symmetric=True))
        out = self.out(xp.relu_(mixed))
        out += features
        return out


class Trunk(Network):
    """The layers that actor and value share: (N, batch, features) -> (N, batch, width)."""

    def __init__(self, spec: LevelSpec, organ_count: int) -> None:
        self.subdivisions, place_count = spec.subdivisions, len(icosphere(_PLACE_SUBDIVISIONS).vertices)
        self.places: Array = Weight((place_count, organ_count, spec.width), normal=0.05)
        self.first, self.second = Linear(feature_count(spec), 2 * spec.width), Linear(2 * spec.width, spec.width)
        self.blocks = [_MixingBlock(spec) for _ in range(spec.blocks)]

    def __call__(self, features: Array, organs: Array) -> Array:
        xp = self.backend
        x = self.second(xp.relu_(self.first(features)))
        x += xp.cast(xp.take(self._frozen_codes if self.is_frozen else self._codes(), organs, 1), x)
        neighbours = topology(self.subdivisions, xp).neighbours
        for block in self.blocks:
            x = block(x, neighbours)
        return xp.layer_norm(x)

    def _codes(self) -> Array:
        """(N, organs, width): each new vertex of a finer icosphere lies between the ends of an edge."""
        xp, codes = self.backend, self.places
        for subdivisions in range(_PLACE_SUBDIVISIONS, self.subdivisions):
            codes = xp.concatenate([codes, xp.neighbour_mean(codes, topology(subdivisions, xp).edges)])
        return codes

    @cached_property
    def _frozen_codes(self) -> Array:
        return self._codes()


class ActorOutput(NamedTuple):
    """What the actor reads from a batch of observations, in mm, before β limits it."""

    step: Array  # (B, N, 3) the non-rigid step
    votes: Array  # (B, N, 3) the displacement to each vertex's final place, from which the rigid actions follow
    signed_distance: Array  # (B, N) to the true surface, positive outside it
    expected_error: Array  # (B, N)
    inside: Array  # (B, N, samples) logits that each sample lies in the organ: an auxiliary task

    def moves(self, vertices: Array, beta: float | Array) -> Array:
        """(4, B, N, 3) in the order of ACTIONS."""
        return backend_of(vertices).concatenate(
            [rigid_moves(vertices, self.votes, beta), limit_length(self.step, beta)[None]]
        )


class Actor(Network):
    """μ_a: from a batch of observations and their (B,) organ numbers to the actions, before β limits them."""

    def __init__(self, spec: LevelSpec, organ_count: int) -> None:
        self.unit_mm = spec.reach_mm / 15
        self.trunk, self.head = Trunk(spec, organ_count), Linear(spec.width, 10 + spec.sample_count, zero=True)

    def __call__(self, observation: Observation, organs: Array) -> ActorOutput:
        xp = self.backend
        out = self.head(self.trunk(xp.contiguous(xp.fast(observation.features).swapaxes(0, 1)), organs)).swapaxes(0, 1)
        read = xp.array(out[..., :10])
        along, free, relax, votes = read[..., :1], read[..., 1:4], read[..., 4:5], read[..., 5:8]
        step = self.unit_mm * (along * observation.normals + 0.5 * free) + xp.sigmoid(relax - 1) * observation.laplacian
        signed, error = read[..., 8], xp.exp(read[..., 9].clip(-4, 5))
        return ActorOutput(step, 4 * self.unit_mm * votes, self.unit_mm * signed, error, out[..., 10:])


class Value(Network):
    """μ_v of Eq. 5: the Q-value of each action, from its move and the actor's output at each vertex."""

    def __init__(self, width: int = 48) -> None:
        self.local = {0: Linear(12, width), 2: Linear(width, width)}  # numbered as in the model files
        self.pooled, self.mixed, self.head = Linear(width, width), Linear(width, width), Linear(width, 2)

    @staticmethod
    def inputs(observation: Observation, output: ActorOutput, moves: Array) -> Array:
        """The network's input, (B, 4, vertices, 12). It carries a gradient to the actor through `moves` alone."""
        xp, moves = backend_of(moves), moves[:, :, :COVERING_VERTICES]
        normals, in_view, step, votes, signed, error = (
            xp.detach(part[:, :COVERING_VERTICES]) for part in (observation.normals, observation.in_view, *output[:4])
        )
        outward = dot(moves, normals)
        lengths, distance = length(moves), xp.abs(signed)
        of_action = [lengths, outward, distance - xp.abs(signed + outward)]
        of_action += [length(wanted) - length(wanted - moves) for wanted in (step, votes)]
        of_state = [
            xp.detach(lengths[-1]),
            dot(step, normals),
            length(votes),
            signed,
            distance,
            error,
            xp.array(in_view),
        ]
        return xp.stack([*of_action, *(xp.broadcast_to(x, lengths.shape) for x in of_state)], -1).swapaxes(0, 1)

    @staticmethod
    def move_lengths(value_inputs: Array) -> Array:
        """At each vertex, the length of the action's move and of the non-rigid one."""
        return value_inputs[..., [0, 5]]

    def __call__(self, value_inputs: Array) -> Array:
        """Q in mm, (B, 4)."""
        xp = self.backend
        size = 2 * xp.abs(value_inputs)
        x = xp.fast(xp.log(size + xp.sqrt(size * size + 1)) * xp.sign(value_inputs))  # asinh, but vectorised
        for layer in self.local.values():
            x = xp.relu_(layer(x))
        mixed = self.mixed(x)
        mixed += self.pooled(x.mean(-2, keepdims=True))
        # As shares of the moves' lengths, Q stays precise as the steps die out.
        return (xp.array(self.head(xp.relu_(mixed))) * self.move_lengths(value_inputs)).sum((-2, -1)) / x.shape[-2]


class Level(Network):
    """The networks of one level."""

    def __init__(self, spec: LevelSpec, organ_count: int) -> None:
        self.spec, self.actor, self.value = spec, Actor(spec, organ_count), Value()
