"""The agent that moves an organ's template mesh."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from deepaction.actions import ACTIONS
from deepaction.backend import Array, backend_of
from deepaction.episode import Handover, Proposal, State
from deepaction.geometry.folds import unfold, untangle
from deepaction.geometry.icosphere import Icosphere, icosphere, subdivided
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import transform_points
from deepaction.organs import require_known
from deepaction.segmentation.corrections.response import pinned
from deepaction.segmentation.model import Model
from deepaction.segmentation.networks import ActorOutput
from deepaction.segmentation.observation import Clicks, LevelSpec, Observation, observe
from deepaction.segmentation.surface import dot


class ImageSampler(Protocol):
    """The image that the agent observes: a scan, or in training an augmented one."""

    def sample(self, points: Array, around: np.ndarray, spec: LevelSpec) -> Array:
        """(channels, ...) values at (..., 3) `points`, which lie near the (N, 3) vertices `around`; NaN outside."""


class MeshAgent:
    """The `Agent` of an `Episode` for one organ of a model. Coordinates are those of the `sampler`, in mm."""

    def __init__(self, model: Model, organ: str, sampler: ImageSampler) -> None:
        require_known(organ, model.spec.organs)
        self.model, self.organ, self.sampler = model, organ, sampler
        self.backend, self.device, self.settings = model.backend, model.backend.device, model.spec.settings
        self.handovers = [Handover(level.handover, level.settled) for level in model.spec.levels[:-1]]

    @property
    def role(self) -> str:
        """The organ whose template and weights are used. See `ScanAgent.role`."""
        return self.organ

    @property
    def template(self) -> Mesh:
        return self.model.template(self.role)

    def sphere(self, level: int) -> Icosphere:
        return icosphere(self.model.spec.levels[level].subdivisions)

    def start(self, placement: np.ndarray | None) -> State:
        template = self.template
        points = template.vertices if placement is None else transform_points(placement, template.vertices)
        return State(points.astype(np.float32), template.faces)

    def as_seen(self, state: State) -> State:
        """In the frame of the `sampler`."""
        return state

    def as_proposed(self, seen: Proposal, state: State) -> Proposal:
        """The proposal for `state`, from that for `as_seen(state)`."""
        return seen

    def propose(self, state: State, beta: float) -> Proposal:
        return propose_together([self], [state], beta)[0]

    def coarse_errors(self, state: State) -> np.ndarray:
        """The error in mm that the coarsest level's actor expects at each of its vertices."""
        sphere = self.sphere(0)
        coarse = replace(state, points=state.points[: len(sphere.vertices)], faces=sphere.faces, level=0)
        with self.backend.no_grad():
            return self.backend.numpy(present_error(*run_actor([self], [coarse]))[0])

    def move(self, state: State, displacement: np.ndarray) -> State:
        points = (state.points + displacement).astype(np.float32)
        for vertex, position in state.held.items():
            points[vertex] = position
        return replace(state, points=unfold(points, self.sphere(state.level), [*state.held]))

    def clean_mesh(self, state: State) -> Mesh:
        """The state's mesh, smoothed where it passes through itself: too slow a check for every step."""
        sphere = self.sphere(state.level)
        return Mesh(untangle(state.points, sphere, [*state.held]), sphere.faces.copy())

    def refine(self, state: State) -> State:
        coarse, fine = (level.subdivisions for level in self.model.spec.levels[state.level : state.level + 2])
        return replace(
            state, points=subdivided(state.points, coarse, fine), faces=icosphere(fine).faces, level=state.level + 1
        )

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        return pinned(self, state, position, vertex, beta)


# The agents of a batch share one model, and their states are on one level.


def run_actor(agents: Sequence[MeshAgent], states: Sequence[State]) -> tuple[Observation, ActorOutput]:
    """The states are in the frames of the agents' samplers."""
    model, level = agents[0].model, agents[0].model.levels[states[0].level]
    samplers = [
        partial(agent.sampler.sample, around=state.points, spec=level.spec)
        for agent, state in zip(agents, states, strict=True)
    ]
    vertices = model.backend.array(np.stack([state.points for state in states]))
    observation = observe(samplers, vertices, [*map(_clicks, states)], level.spec, model.spec.sampled_window)
    organs = model.backend.indices([model.spec.organs.index(agent.role) for agent in agents])
    return observation, level.actor(observation, organs)


def run_networks(agents: Sequence[MeshAgent], states: Sequence[State], beta: float) -> tuple[Array, Array, Array]:
    """Moves, Q-values and expected errors, still on the device."""
    level = agents[0].model.levels[states[0].level]
    with level.backend.no_grad():
        observation, output = run_actor(agents, states)
        moves = output.moves(observation.vertices, beta * level.spec.beta_share)
        return moves, level.value(level.value.inputs(observation, output, moves)), present_error(observation, output)


def propose_together(agents: Sequence[MeshAgent], states: Sequence[State], beta: float) -> list[Proposal]:
    """Each agent's proposal for its state, from one pass through the networks."""
    seen = [agent.as_seen(state) for agent, state in zip(agents, states, strict=True)]
    proposed = proposals(seen, *run_networks(agents, seen, beta))
    return [agent.as_proposed(one, state) for agent, one, state in zip(agents, proposed, states, strict=True)]


def _clicks(state: State) -> Clicks:
    prompts = ([one.position for one in state.prompts if one.inside == inside] for inside in (True, False))
    return Clicks([pin.position for pin in state.pins], *prompts)


def present_error(observation: Observation, output: ActorOutput) -> Array:
    """(B, N) mm. The actor predicts the error after its step, so the step's own length is added."""
    return backend_of(output.step).hypot(output.expected_error, dot(output.step, observation.normals))


def proposals(states: Sequence[State], moves: Array, q_values: Array, errors: Array) -> list[Proposal]:
    """Split a batch: `moves` is (4, B, N, 3), `q_values` (B, 4) and `errors` (B, N)."""
    rows = zip(states, *(backend_of(x).numpy(x) for x in (moves.swapaxes(0, 1), q_values, errors)), strict=True)
    return [
        Proposal(state, dict(zip(ACTIONS, move, strict=True)), dict(zip(ACTIONS, q.tolist(), strict=True)), error)
        for state, move, q, error in rows
    ]
