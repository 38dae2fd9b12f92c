"""DAGGER: the actor runs its own episodes, and the demonstrator labels every state that it visits."""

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
from deepaction.registration.simulation.rng import Rng

TrainingSample = tuple[Match, np.ndarray]  # a match, and where its support points truly lie in the ultrasound

_RUNNING, _BATCH, _EPISODE_STEPS = 32, 3, 7


def dagger(
    model: ShiftModel, samples: Sequence[TrainingSample], generator: np.random.Generator, shares: Sequence[float]
) -> Iterator[torch.Tensor]:
    """Yield one loss for each of `shares`, each from one step of a few running episodes."""
    rng, beta = Rng(int(generator.integers(2**62))), model.spec.settings.beta
    running = [_new_episode(model, samples, rng) for _ in range(_RUNNING)]
    for _ in shares:
        losses = []
        for slot in generator.choice(_RUNNING, _BATCH, replace=False):
            episode, truth = running[slot]
            displacement = episode.agent.displacement(episode.state)
            losses.append(action_loss(displacement, displacement.new_tensor(truth - episode.state.points), beta))
            move = episode.agent.normalised(displacement.numpy(force=True), beta)
            episode.take(Proposal(episode.state, {NON_RIGID: move}, {}, np.zeros(len(move))))
            if episode.t >= _EPISODE_STEPS:
                running[slot] = _new_episode(model, samples, rng)
        yield torch.stack(losses).mean()


def action_loss(predicted: torch.Tensor, to_truth: torch.Tensor, beta: float) -> torch.Tensor:
    """The first term of Eq. 10, unsquared: the mean distance in mm between the actor's and the demonstrator's action.

    The support points have known partners, so the demonstrator's D* (Eq. 6) is the (N, 3) vector `to_truth`.
    Both actions are limited to 2β.
    """
    return (limit_length(predicted, 2 * beta) - limit_length(to_truth, 2 * beta)).norm(dim=1).mean()


def _new_episode(
    model: ShiftModel, samples: Sequence[TrainingSample], rng: Rng
) -> tuple[Episode[PointAgent], np.ndarray]:
    (match, truth), (other, _) = (samples[rng.index(len(samples))] for _ in range(2))
    tables = match.tables * rng.between(0.5, 1)
    if rng.happens(0.7):
        tables = tables + _clutter(match, other, rng) + _slopes(match, rng)
    episode = Episode(PointAgent(model, Evidence.without_error(model, replace(match, tables=tables)), truth[:0]))

    rotation, centre = rng.rotation(3), match.placed.mean(0)
    perturbation = affine(rotation, centre - rotation @ centre + rng.direction() * rng.between(0, 2))
    episode.place(perturbation @ np.linalg.inv(match.placement.ultrasound_to_mri))
    return episode, truth


def _clutter(match: Match, other: Match, rng: Rng) -> np.ndarray:
    """Real images match less cleanly than simulated ones, so add another pair's scores as false peaks."""
    picks = (np.arange(len(match.tables)) + rng.index(len(other.tables))) % len(other.tables)
    clutter = other.tables[picks] * rng.between(0, 0.5)
    for axis, side in enumerate(clutter.shape[1:], 1):
        displaced = (np.arange(side) + int(rng.choice([-2, -1, 1, 2]))).clip(0, side - 1)
        clutter = clutter.take(displaced, axis)
    return clutter


def _slopes(match: Match, rng: Rng) -> np.ndarray:
    """Where a real sweep shows little, scores slope one way over whole regions. The actor learns to ignore that."""
    waves = np.sin(match.placed @ rng.normal(0, 1 / 20, (3, 3)) + rng.uniform(0, 2 * np.pi, 3))
    offsets = block_offsets(match.tables.shape[1] // 2)
    steepness = rng.between(0, 0.5) * match.tables.std()
    return steepness * (waves.astype(np.float32) @ offsets.T).reshape(match.tables.shape)
