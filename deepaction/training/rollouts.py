"""A pool of running episodes on lessons, from which both the actor and the value network learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import CPU
from deepaction.episode import Episode, Proposal, State
from deepaction.segmentation.correction import drag
from deepaction.segmentation.mesh_agent import MeshAgent, present_error, proposals, stack_observations
from deepaction.segmentation.model import Model
from deepaction.segmentation.networks import ActorOutput
from deepaction.segmentation.observation import Observation
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.samples import SampleGenerator, TrainingSample

_WIDER_BEND = (22.0, 1.3)  # than after a user's click, which leaves the actor more to put right


@dataclass(eq=False)
class Rollout:
    sample: TrainingSample
    episode: Episode[MeshAgent]
    steps_left: int
    pins_left: int = 0

    def correct(self, rng: np.random.Generator) -> None:
        """Click as a user would: where the mesh is furthest from the truth, or against what the image suggests."""
        state = self.episode.state
        vertices = tensor(state.points)
        if rng.random() < 0.5:
            vertex, width = int(rng.integers(len(vertices))), rng.uniform(9, 20)
            at = self._nearest_truth(vertices[vertex])
            pull = self.sample.mesh.normals(vertices)[vertex] * width * rng.uniform(0.3, 0.9) * rng.choice((-1, 1))
            self.sample, click = self.sample.overruled(at, width, pull), at + pull
        else:
            gap = self.sample.gaps(vertices)
            missed = gap.from_truth * self.sample.surface_weight
            stray = gap.at_faces.abs() * self.sample.weight(gap.centres)
            click = self.sample.surface[missed.argmax()] if missed.max() > stray.max() else gap.centres[stray.argmax()]
        self.episode.start_from(drag(state, self._nearest_truth(click).numpy(), bend=_WIDER_BEND)[0])
        self.pins_left -= 1

    def _nearest_truth(self, point: Tensor) -> Tensor:
        return self.sample.surface[(self.sample.surface - point).norm(dim=1).argmin()]


class RolloutBatch(NamedTuple):
    """The actor's answer to a batch of states, on the CPU, where the truth is."""

    rollouts: Sequence[Rollout]
    states: Sequence[State]
    seen: Observation
    output: ActorOutput
    beta: Tensor  # (B, 1, 1)
    moves: Tensor  # (4, B, N, 3)

    def proposals(self, moves: Tensor, q_values: Tensor | None = None) -> list[Proposal]:
        q_values = torch.zeros(len(self.states), len(moves)) if q_values is None else q_values
        return proposals(self.states, moves, q_values, present_error(self.seen, self.output))


class RolloutPool:
    def __init__(self, model: Model, generator: SampleGenerator, rng: np.random.Generator, pool_size: int = 0) -> None:
        self.model, self.generator, self.rng = model, generator, rng
        self.level = model.level(generator.level)
        self.training = generator.training
        self._pool: list[Rollout | None] = [None] * pool_size

    def begin(self, case: int | None = None) -> Rollout:
        rng, (sample, start) = self.rng, self.generator.draw(self.rng, case)
        agent = MeshAgent(self.model, sample.organ, sample)
        # Users may change β, so it varies here too.
        beta = agent.settings.beta * (np.exp(rng.uniform(-0.5, 0.9)) if rng.random() < 0.4 else 1)
        episode = Episode(agent, replace(agent.settings, beta=float(beta)))
        episode.start_from(State(start.numpy(), agent.sphere(self.generator.level).faces, self.generator.level))
        steps = round(self.training.episode_steps * (2 if rng.random() < 0.1 else rng.uniform(0.7, 1.2)))
        return Rollout(sample, episode, max(steps, 1))

    def pick(self, count: int) -> list[Rollout]:
        """Different running exercises; those that have ended are replaced."""
        picked = []
        for slot in self.rng.choice(len(self._pool), count, replace=False):
            rollout = self._pool[slot]
            if rollout is None or not (rollout.steps_left or rollout.pins_left):
                rollout = self._pool[slot] = self.begin()
                rollout.pins_left = int(self.rng.integers(1, 4)) if self.rng.random() < self.training.pinned else 0
            if not rollout.steps_left:
                rollout.correct(self.rng)
                rollout.steps_left = 2
            rollout.steps_left -= 1
            picked.append(rollout)
        return picked

    def batch(self, rollouts: Sequence[Rollout], states: Sequence[State] | None = None) -> RolloutBatch:
        states = states or [rollout.episode.state for rollout in rollouts]
        agents = [rollout.episode.agent for rollout in rollouts]
        seen = stack_observations([agent.observe(state) for agent, state in zip(agents, states, strict=True)])
        organs = torch.tensor([agent.model.spec.organs.index(agent.organ) for agent in agents], device=agents[0].device)
        output = ActorOutput(*(part.to(CPU) for part in self.level.actor(seen, organs)))
        seen = Observation(*(part.to(CPU) for part in seen))
        beta = (
            tensor([rollout.episode.settings.beta for rollout in rollouts]).view(-1, 1, 1) * self.level.spec.beta_share
        )
        return RolloutBatch(rollouts, states, seen, output, beta, output.moves(seen.vertices, beta))

    @torch.no_grad()
    def results(self, per_case: int) -> list[Tensor]:
        """For each case, where the actor's non-rigid steps end, in the scan's space: the next level's starts."""
        results = []
        for case in range(len(self.generator.cases)):
            rollouts = [self.begin(case) for _ in range(per_case)]
            for _ in range(max(self.training.episode_steps * 2 // 3, 1)):
                batch = self.batch(rollouts)
                for rollout, proposal in zip(rollouts, batch.proposals(batch.moves), strict=True):
                    rollout.episode.take(proposal, "non_rigid")
            results.append(torch.stack([e.sample.distortion.to_scan(tensor(e.episode.state.points)) for e in rollouts]))
        return results
