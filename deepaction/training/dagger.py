"""Training the actor by DAGGER (Algorithm 1): on the states that it reaches, from the demonstrator's actions."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.actions import ACTIONS
from deepaction.episode import Proposal
from deepaction.segmentation.model import Model
from deepaction.segmentation.observation import COVERING_VERTICES, sample_positions
from deepaction.segmentation.surface import dot, gather, length
from deepaction.training.demonstrator import demonstrated_moves, optimal_field
from deepaction.training.distances import Gaps, irregularity
from deepaction.training.rollouts import RolloutBatch, RolloutPool
from deepaction.training.samples import SampleGenerator, TrainingSample
from deepaction.training.segment_recipe import ActorTraining

POOL_PER_BATCH = 12


def dagger(
    model: Model, generator: SampleGenerator, rng: np.random.Generator, progress: Sequence[float]
) -> Iterator[Tensor]:
    """Yields the loss of one batch for each entry of `progress`, the share of the stage that is done."""
    training = generator.training
    pool = RolloutPool(model, generator, rng, POOL_PER_BATCH * training.batch)
    for done in progress:
        rollouts = pool.pick(training.batch)
        # The aggregated data are the histories of the running episodes.
        histories = [rollout.episode.steps for rollout in rollouts]
        states = [
            steps[rng.integers(len(steps)) if rng.random() < training.revisited else -1].state for steps in histories
        ]
        batch = pool.batch(rollouts, states)
        loss, demonstrated = actor_loss(batch, training, is_near=generator.level > 0)

        moves = demonstrated if rng.random() * training.demonstrated > done else batch.moves
        for rollout, proposal in zip(rollouts, batch.proposals(moves), strict=True):
            episode = rollout.episode
            if proposal.state is episode.state:
                episode.take(proposal, _explore(proposal, episode.settings.beta, rng))
        yield loss


def _explore(proposal: Proposal, beta: float, rng: np.random.Generator) -> str:
    """Stands in for the value network, which is trained later: translate while far off, and try the rest at times."""
    if not (proposal.state.pins or proposal.state.prompts):
        if np.linalg.norm(proposal.moves["translation"][0]) > 1.3 * beta and rng.random() < 0.7:
            return "translation"
        if rng.random() < 0.05:
            return ACTIONS[rng.integers(3)]
    return "non_rigid"


def actor_loss(batch: RolloutBatch, training: ActorTraining, is_near: bool) -> tuple[Tensor, Tensor]:
    """The loss of a batch, and the demonstrator's moves."""
    samples = [rollout.sample for rollout in batch.rollouts]
    vertices, output, moves, beta = batch.observation.vertices, batch.output, batch.moves, batch.beta
    field = torch.stack([optimal_field(sample, v, is_near) for sample, v in zip(samples, vertices, strict=True)])
    targets = demonstrated_moves(vertices, field, beta, training.targets == "unit sphere")

    # Eq. 10, in units of β.
    misses = (dot(moves - targets, moves - targets) / beta[..., 0]).mean((1, 2))
    loss = training.rigid * misses[:3].mean() + training.non_rigid * misses[3]
    loss = loss + training.norm * ((length(moves[3]).amax(1) - beta.view(-1)).square() / beta.view(-1)).mean()
    loss = loss + 0.05 * length(output.votes - field).mean()

    # Eq. 11, and what else is asked of the mesh after the step.
    moved = vertices + moves[3]
    loss = loss + training.regularity * irregularity(moved, samples[0].mesh)
    for n, (sample, state) in enumerate(zip(samples, batch.states, strict=True)):
        pinned = torch.tensor([pin.vertex for pin in state.pins], dtype=torch.long)
        after = moved[n].index_copy(0, pinned, vertices[n, pinned])
        gap, weight = sample.gaps(after), torch.where(batch.observation.in_view[n], 1.0, 0.3)
        to_fit = (weight * length(after - sample.fit)).mean()
        own = 2 * training.distance * sample.distance(gap) + training.correspondence * to_fit
        own = own + 0.1 * (output.signed_distance[n] - sample.signed_distance(vertices[n])).abs().mean()
        expected = output.expected_error[n]  # the likelihood of an exponential distribution, whose best fit is the mean
        own = own + 0.1 * ((_vertex_errors(sample, gap) + 0.05) / expected + expected.log()).mean()
        own = own + (training.inside and training.inside * _inside_loss(batch, n))
        loss = loss + own / len(samples)
    return loss, targets


def _inside_loss(batch: RolloutBatch, n: int) -> Tensor:
    """Every sample has a label, which says far more about the image than one distance for each vertex does."""
    some = slice(batch.rollouts[n].steps_left % 2, COVERING_VERTICES, 2)  # looking up the labels takes time
    rollout, logits = batch.rollouts[n], batch.output.inside[n, some].float()
    spec = rollout.episode.agent.model.spec.levels[batch.states[n].level]
    positions = sample_positions(batch.observation.vertices[n, some], batch.observation.normals[n, some], spec)
    inside = (0.5 - rollout.sample.signed_distance(positions) / (2 * spec.voxel_mm)).clamp(0, 1)
    return functional.binary_cross_entropy_with_logits(2 * logits, inside, rollout.sample.weight(positions))


@torch.no_grad()
def _vertex_errors(sample: TrainingSample, gap: Gaps) -> Tensor:
    """A vertex errs by its distance from the truth, or by the mean distance of the truth that is nearest to it."""
    corners = gather(sample.mesh.faces, gap.nearest_face[:, None]).view(-1)
    missed = torch.zeros_like(gap.at_vertices)
    missed.scatter_reduce_(0, corners, gap.from_truth.repeat_interleave(3), "mean", include_self=False)
    return torch.maximum(gap.at_vertices.abs(), missed)
