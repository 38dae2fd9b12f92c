"""A pool of running episodes on lessons, from which both the actor and the value network learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepaction.agent.block import CPU
from deepaction.agent.correction import drag
from deepaction.agent.episode import Episode, Proposal, State
from deepaction.agent.networks import Intent
from deepaction.agent.observation import Observation
from deepaction.segmentation.mesh_agent import MeshAgent, batch, present_error, proposals
from deepaction.segmentation.model import Model
from deepaction.training.distortion import tensor
from deepaction.training.lesson import Lesson, Lessons

_WIDER_BEND = (22.0, 1.3)  # than after a user's click, which leaves the actor more to put right


@dataclass(eq=False)
class Exercise:
    lesson: Lesson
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
            pull = self.lesson.mesh.normals(vertices)[vertex] * width * rng.uniform(0.3, 0.9) * rng.choice((-1, 1))
            self.lesson, click = self.lesson.overruled(at, width, pull), at + pull
        else:
            gap = self.lesson.gaps(vertices)
            missed = gap.from_truth * self.lesson.surface_weight
            stray = gap.at_faces.abs() * self.lesson.weight(gap.centres)
            click = self.lesson.surface[missed.argmax()] if missed.max() > stray.max() else gap.centres[stray.argmax()]
        self.episode.start_from(drag(state, self._nearest_truth(click).numpy(), bend=_WIDER_BEND)[0])
        self.pins_left -= 1

    def _nearest_truth(self, point: Tensor) -> Tensor:
        return self.lesson.surface[(self.lesson.surface - point).norm(dim=1).argmin()]


class Attempt(NamedTuple):
    """The actor's answer to a batch of states, on the CPU, where the truth is."""

    exercises: Sequence[Exercise]
    states: Sequence[State]
    seen: Observation
    intent: Intent
    beta: Tensor  # (B, 1, 1)
    moves: Tensor  # (4, B, N, 3)

    def proposals(self, moves: Tensor, q_values: Tensor | None = None) -> list[Proposal]:
        q_values = torch.zeros(len(self.states), len(moves)) if q_values is None else q_values
        return proposals(self.states, moves, q_values, present_error(self.seen, self.intent))


class Practice:
    def __init__(self, model: Model, lessons: Lessons, rng: np.random.Generator, pool_size: int = 0) -> None:
        self.model, self.lessons, self.rng = model, lessons, rng
        self.level = model.level(lessons.level)
        self.training = lessons.training
        self._pool: list[Exercise | None] = [None] * pool_size

    def begin(self, case: int | None = None) -> Exercise:
        rng, (lesson, start) = self.rng, self.lessons.draw(self.rng, case)
        agent = MeshAgent(self.model, lesson.organ, lesson)
        # Users may change β, so it varies here too.
        beta = agent.settings.beta * (np.exp(rng.uniform(-0.5, 0.9)) if rng.random() < 0.4 else 1)
        episode = Episode(agent, replace(agent.settings, beta=float(beta)))
        episode.start_from(State(start.numpy(), agent.sphere(self.lessons.level).faces, self.lessons.level))
        steps = round(self.training.episode_steps * (2 if rng.random() < 0.1 else rng.uniform(0.7, 1.2)))
        return Exercise(lesson, episode, max(steps, 1))

    def pick(self, count: int) -> list[Exercise]:
        """Different running exercises; those that have ended are replaced."""
        picked = []
        for slot in self.rng.choice(len(self._pool), count, replace=False):
            exercise = self._pool[slot]
            if exercise is None or not (exercise.steps_left or exercise.pins_left):
                exercise = self._pool[slot] = self.begin()
                exercise.pins_left = int(self.rng.integers(1, 4)) if self.rng.random() < self.training.pinned else 0
            if not exercise.steps_left:
                exercise.correct(self.rng)
                exercise.steps_left = 2
            exercise.steps_left -= 1
            picked.append(exercise)
        return picked

    def attempt(self, exercises: Sequence[Exercise], states: Sequence[State] | None = None) -> Attempt:
        states = states or [exercise.episode.state for exercise in exercises]
        agents = [exercise.episode.agent for exercise in exercises]
        seen = batch([agent.observe(state) for agent, state in zip(agents, states, strict=True)])
        organs = torch.tensor([agent.model.spec.organs.index(agent.organ) for agent in agents], device=agents[0].device)
        intent = Intent(*(part.to(CPU) for part in self.level.actor(seen, organs)))
        seen = Observation(*(part.to(CPU) for part in seen))
        beta = (
            tensor([exercise.episode.settings.beta for exercise in exercises]).view(-1, 1, 1)
            * self.level.spec.beta_share
        )
        return Attempt(exercises, states, seen, intent, beta, intent.moves(seen.vertices, beta))

    @torch.no_grad()
    def results(self, per_case: int) -> list[Tensor]:
        """For each case, where the actor's non-rigid steps end, in the scan's space: the next level's starts."""
        results = []
        for case in range(len(self.lessons.cases)):
            exercises = [self.begin(case) for _ in range(per_case)]
            for _ in range(max(self.training.episode_steps * 2 // 3, 1)):
                attempt = self.attempt(exercises)
                for exercise, proposal in zip(exercises, attempt.proposals(attempt.moves), strict=True):
                    exercise.episode.take(proposal, "non_rigid")
            results.append(
                torch.stack([e.lesson.distortion.to_scan(tensor(e.episode.state.points)) for e in exercises])
            )
        return results
