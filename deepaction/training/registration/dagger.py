"""DAGGER: the actor walks by itself, and at every state it meets the demonstrator says what it should have done."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from deepaction.actions import limit_length
from deepaction.episode import Episode, Proposal
from deepaction.geometry.transform import affine
from deepaction.registration.evidence import Evidence
from deepaction.registration.grids import block_offsets
from deepaction.registration.match import Match
from deepaction.registration.model import ShiftModel
from deepaction.registration.point_agent import NON_RIGID, PointAgent
from deepaction.registration.simulation.chance import Chance

Lesson = tuple[Match, np.ndarray]  # a match, and where its support points truly lie in the ultrasound

_RUNNING, _BATCH, _EPISODE_STEPS = 32, 3, 7


def dagger(
    model: ShiftModel, lessons: Sequence[Lesson], rng: np.random.Generator, shares: Sequence[float]
) -> Iterator[torch.Tensor]:
    chance, beta = Chance(int(rng.integers(2**62))), model.spec.settings.beta
    running = [_new_episode(model, lessons, chance) for _ in range(_RUNNING)]
    for _ in shares:
        losses = []
        for slot in rng.choice(_RUNNING, _BATCH, replace=False):
            episode, truth = running[slot]
            way = episode.agent.way(episode.state)
            demonstrated = limit_length(way.new_tensor(truth - episode.state.points), 2 * beta)
            losses.append((limit_length(way, 2 * beta) - demonstrated).norm(dim=1).mean())  # the first term of Eq. 10
            move = episode.agent.normalised(way.detach().cpu().numpy(), beta)
            episode.take(Proposal(episode.state, {NON_RIGID: move}, {}, np.zeros(len(move))))
            if episode.t >= _EPISODE_STEPS:
                running[slot] = _new_episode(model, lessons, chance)
        yield torch.stack(losses).mean()


def _new_episode(
    model: ShiftModel, lessons: Sequence[Lesson], chance: Chance
) -> tuple[Episode[PointAgent], np.ndarray]:
    (match, truth), (other, _) = (lessons[chance.index(len(lessons))] for _ in range(2))
    tables = match.tables * chance.between(0.5, 1)
    if chance.happens(0.7):
        tables = tables + _clutter(match, other, chance) + _slopes(match, chance)
    episode = Episode(PointAgent(model, Evidence.unweighed(model, replace(match, tables=tables)), truth[:0]))

    turn, centre = chance.rotation(3), match.placed.mean(0)
    jolt = affine(turn, centre - turn @ centre + chance.direction() * chance.between(0, 2))
    episode.place(jolt @ np.linalg.inv(match.placement.ultrasound_to_mri))
    return episode, truth


def _clutter(match: Match, other: Match, chance: Chance) -> torch.Tensor:
    """Real images match less cleanly than simulated ones: another pair's scores, displaced, make false peaks."""
    picks = (torch.arange(len(match.tables)) + chance.index(len(other.tables))) % len(other.tables)
    clutter = other.tables[picks] * chance.between(0, 0.5)
    for axis, side in enumerate(clutter.shape[1:], 1):
        displaced = (torch.arange(side) + int(chance.rng.choice([-2, -1, 1, 2]))).clamp(0, side - 1)
        clutter = clutter.index_select(axis, displaced.to(clutter.device))
    return clutter


def _slopes(match: Match, chance: Chance) -> torch.Tensor:
    """Where a real sweep shows little, whole regions lean one way. Only a peak is evidence, and a slope is not."""
    waves = np.sin(match.placed @ chance.rng.normal(0, 1 / 20, (3, 3)) + chance.rng.uniform(0, 2 * np.pi, 3))
    offsets = block_offsets(match.tables.shape[1] // 2, match.tables.device)
    steepness = chance.between(0, 0.5) * match.tables.std()
    return steepness * (match.tables.new_tensor(waves) @ offsets.T).view_as(match.tables)
