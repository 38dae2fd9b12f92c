"""Training the value network by double DQN, and the actor slowly along its gradient (Algorithm 2)."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.actions import ACTIONS, TRANSLATION_MM
from deepaction.segmentation.model import Model
from deepaction.segmentation.networks import Value
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.dagger import POOL_PER_BATCH, actor_loss
from deepaction.training.rollouts import Rollout, RolloutPool
from deepaction.training.samples import SampleGenerator

_REPLAY_SIZE = 2000


class Experience(NamedTuple):
    """States are kept as the value network sees them, which is far smaller than an observation."""

    taken: Tensor  # (vertices, features) the state with the action taken in it
    reward: Tensor
    following: Tensor  # (4, vertices, features) the next state with each of its actions
    beta: Tensor
    distance: Tensor  # before the action: d_max, as no more than that can be gained


def q_learning(
    model: Model, generator: SampleGenerator, rng: np.random.Generator, progress: Sequence[float]
) -> Iterator[Tensor]:
    """Yields one loss for each entry of `progress`: of a replayed batch and, at times, of the actor too."""
    recipe = generator.recipe.levels[generator.level]
    training, value, device = recipe.value, model.levels[generator.level].value, model.templates.device
    pool = RolloutPool(model, generator, rng, POOL_PER_BATCH * generator.training.batch)
    replay: deque[Experience] = deque(maxlen=_REPLAY_SIZE)
    last_action: dict[Rollout, tuple[Tensor, Tensor]] = {}

    for step in range(len(progress)):
        if step % training.target_every == 0:
            target = Value().load({name: x.copy() for name, x in value.arrays().items()}, model.backend)
        trains_actor = bool(training.actor_every) and step % training.actor_every == training.actor_every - 1
        rollouts = pool.pick(generator.training.batch)
        with torch.set_grad_enabled(trains_actor):
            batch = pool.batch(rollouts)
            value_inputs = Value.inputs(batch.observation, batch.output, batch.moves)
            q_values = target(value_inputs.to(device)).cpu()

        proposals = batch.proposals(batch.moves, q_values)
        for rollout, proposal, inputs, beta in zip(rollouts, proposals, value_inputs.detach(), batch.beta, strict=True):
            distance = rollout.sample.distance(rollout.sample.gaps(tensor(proposal.state.points)))
            if rollout in last_action:
                taken, before = last_action.pop(rollout)
                replay.append(Experience(taken, reward(before, distance), inputs.half(), beta.squeeze(), before))
            action = int(rng.integers(4)) if rng.random() < training.epsilon else ACTIONS.index(proposal.best)
            rollout.episode.take(proposal, ACTIONS[action])
            if rollout.steps_left:
                last_action[rollout] = inputs[action].half(), distance

        loss = torch.zeros((), requires_grad=True)
        if replay:
            drawn = zip(*(replay[n] for n in rng.integers(len(replay), size=training.batch)), strict=True)
            experience = Experience(*(torch.stack(column).float().to(device) for column in drawn))
            loss = value_loss(value, target, experience, training.gamma).cpu()
        if trains_actor:
            # The imitation loss stays on, so that the actor cannot exploit the value network's errors.
            loss = loss + actor_loss(batch, generator.training, is_near=generator.level > 0)[0] - 0.2 * q_values.mean()
        yield loss


def reward(distance_before: Tensor, distance_after: Tensor) -> Tensor:
    """Eq. 12, with its sign reversed so that coming nearer is rewarded."""
    return distance_before - distance_after


@torch.no_grad()
def q_target(value: Value, target: Value, experience: Experience, gamma: float) -> Tensor:
    """Eq. 13 as double DQN has it, kept within the bounds of Eq. 14."""
    best = value(experience.following).argmax(1)
    future = target(experience.following[torch.arange(len(best), device=best.device), best])
    wanted = experience.reward + gamma * future.relu()  # the episode ends rather than take a losing action
    # r- is the paper's outer bound -β, and r+ is the length of the longest action.
    bound = experience.beta / (1 - gamma)
    return wanted.clamp(-bound, torch.minimum(TRANSLATION_MM * bound, experience.distance))


def value_loss(value: Value, target: Value, experience: Experience, gamma: float) -> Tensor:
    """Eq. 2."""
    wanted = q_target(value, target, experience, gamma)
    # Relative to the size of the moves: the last hundredths of a millimetre decide when to stop.
    scale = 0.1 + Value.move_lengths(experience.taken).sum(-1).mean(-1)
    return functional.smooth_l1_loss(value(experience.taken) / scale, wanted / scale, beta=0.3) * 10
