"""A pool of running episodes on training samples, from which both the actor and the value network learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepaction.episode import Episode, Prompt, Proposal, State
from deepaction.segmentation.corrections.response import drag
from deepaction.segmentation.mesh_agent import MeshAgent, present_error, proposals, run_actor
from deepaction.segmentation.model import Model
from deepaction.segmentation.networks import ActorOutput
from deepaction.segmentation.observation import Observation
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.samples import AugmentedScan, SampleGenerator, TrainingSample

_WIDER_BEND = (22.0, 1.3)  # wider than after a user's click, so that the actor has more to correct


@dataclass(eq=False)
class Rollout:
    """One running episode on a training sample."""

    sample: TrainingSample
    episode: Episode[MeshAgent]
    steps_left: int
    clicks_left: int = 0
    uses_prompts: bool = False  # or else boundary points

    def click(self, rng: np.random.Generator) -> None:
        """One correction by a simulated user, and the steps that follow it."""
        (self._prompt if self.uses_prompts else self._pin)(rng)
        self.clicks_left, self.steps_left = self.clicks_left - 1, 2

    def _prompt(self, rng: np.random.Generator) -> None:
        """Click inside the thickest error, or inside one that the image does not show."""
        state, sample = self.episode.state, self.sample
        vertices = tensor(state.points)
        if rng.random() < 0.35:
            sample = self.sample = self._overruled(vertices, rng)[0]
        gap = sample.gaps(vertices)
        # Each pair is a point of one surface and the nearest of the other. The error lies between the two.
        stray = (gap.at_faces.abs() * sample.weight(gap.centres)).topk(8).indices
        missed = (gap.from_truth * sample.surface_weight).topk(8).indices
        on_mesh = gap.centres[torch.cat([stray, gap.nearest_face[missed]])]
        on_truth = torch.stack([*map(self._nearest_truth, gap.centres[stray]), *sample.surface[missed]])
        errors = torch.cat([gap.at_faces[stray].abs(), gap.from_truth[missed]])
        chosen = (errors * tensor(rng.uniform(0.6, 1, len(errors)))).argmax()
        point = on_truth[chosen].lerp(on_mesh[chosen], rng.uniform(0.3, 0.7))
        prompt = Prompt(tuple(point.tolist()), bool(sample.signed_distance(point[None]) < 0))
        self.episode.start_from(replace(state, prompts=(*state.prompts, prompt)))

    def _pin(self, rng: np.random.Generator) -> None:
        """Click as a user would: where the mesh is furthest from the truth, or against what the image suggests."""
        state = self.episode.state
        vertices = tensor(state.points)
        if rng.random() < 0.5:
            self.sample, click = self._overruled(vertices, rng)
        else:
            gap = self.sample.gaps(vertices)
            missed = gap.from_truth * self.sample.surface_weight
            stray = gap.at_faces.abs() * self.sample.weight(gap.centres)
            click = self.sample.surface[missed.argmax()] if missed.max() > stray.max() else gap.centres[stray.argmax()]
        self.episode.start_from(drag(state, self._nearest_truth(click).numpy(), bend=_WIDER_BEND)[0])

    def _overruled(self, vertices: Tensor, rng: np.random.Generator) -> tuple[TrainingSample, Tensor]:
        """The sample with a bump in its truth alone, and the bump's tip."""
        vertex, width = int(rng.integers(len(vertices))), rng.uniform(9, 20)
        at = self._nearest_truth(vertices[vertex])
        pull = self.sample.mesh.normals(vertices)[vertex] * width * rng.uniform(0.3, 0.9) * rng.choice((-1, 1))
        return self.sample.overruled(at, width, pull), at + pull

    def _nearest_truth(self, point: Tensor) -> Tensor:
        return self.sample.surface[(self.sample.surface - point).norm(dim=1).argmin()]


class RolloutBatch(NamedTuple):
    """The actor's output for a batch of states. It is on the CPU, like the ground truth."""

    rollouts: Sequence[Rollout]
    states: Sequence[State]
    observation: Observation
    output: ActorOutput
    beta: Tensor  # (B, 1, 1)
    moves: Tensor  # (4, B, N, 3)

    def proposals(self, moves: Tensor, q_values: Tensor | None = None) -> list[Proposal]:
        q_values = torch.zeros(len(self.states), len(moves)) if q_values is None else q_values
        return proposals(self.states, moves, q_values, present_error(self.observation, self.output))


class RolloutPool:
    """Running episodes of one level. Each batch is drawn from them, so that its samples are unrelated."""

    def __init__(self, model: Model, generator: SampleGenerator, rng: np.random.Generator, pool_size: int = 0) -> None:
        self.model, self.generator, self.rng = model, generator, rng
        self.level = model.levels[generator.level]
        self.training = generator.training
        self._pool: list[Rollout | None] = [None] * pool_size
        self._scans: list[AugmentedScan] = []  # one entry for each episode that is still to use it

    def begin(self, case: int | None = None) -> Rollout:
        """A new rollout on the generator's case of this number, or on a random one."""
        if not self._scans or case not in (None, self._scans[0].case):
            self._scans = [self.generator.augmented(self.rng, case)] * self.training.episodes_per_scan
        rng, (sample, start) = self.rng, self.generator.draw(self.rng, self._scans.pop())
        agent = MeshAgent(self.model, sample.organ, sample)
        # Users may change β, so it varies here too.
        beta = self.generator.recipe.beta * (np.exp(rng.uniform(-0.5, 0.9)) if rng.random() < 0.4 else 1)
        episode = Episode(agent, replace(agent.settings, beta=float(beta)))
        episode.start_from(start)
        steps = round(self.training.episode_steps * (2 if rng.random() < 0.1 else rng.uniform(0.7, 1.2)))
        return Rollout(sample, episode, max(steps, 1))

    def pick(self, count: int) -> list[Rollout]:
        """`count` different rollouts, each with a step to take. New ones replace those that have ended."""
        picked = []
        for slot in self.rng.choice(len(self._pool), count, replace=False):
            rollout = self._pool[slot]
            if rollout is None or not (rollout.steps_left or rollout.clicks_left):
                rollout = self._pool[slot] = self.begin()
                kind = self.rng.random()
                rollout.uses_prompts = kind < self.training.prompted
                if kind < self.training.prompted + self.training.pinned:
                    rollout.clicks_left = int(self.rng.integers(1, 4))
            if not rollout.steps_left:
                rollout.click(self.rng)
            rollout.steps_left -= 1
            picked.append(rollout)
        return picked

    def batch(self, rollouts: Sequence[Rollout], states: Sequence[State] | None = None) -> RolloutBatch:
        """Runs the actor on one state of each rollout: by default its latest."""
        states = states or [rollout.episode.state for rollout in rollouts]
        observation, output = run_actor([rollout.episode.agent for rollout in rollouts], states)
        output = ActorOutput(*(part.cpu() for part in output))
        observation = Observation(*(part.cpu() for part in observation))
        beta = (
            tensor([rollout.episode.settings.beta for rollout in rollouts]).view(-1, 1, 1) * self.level.spec.beta_share
        )
        return RolloutBatch(rollouts, states, observation, output, beta, output.moves(observation.vertices, beta))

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
            ends = [one.sample.distortion.to_scan(tensor(one.episode.state.points)) for one in rollouts]
            results.append(torch.stack(ends))
        return results
