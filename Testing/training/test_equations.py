"""The paper's equations, each on a case whose answer is known. Eqs. 3 and 7-9 are also tested with the episode."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from geometry.shapes import GRID, ellipsoid, on_grid
from scipy.spatial.transform import Rotation

from deepaction.backend.on_torch import CPU
from deepaction.episode import State
from deepaction.geometry.rasterise import rasterise
from deepaction.segmentation.networks import ActorOutput, Value
from deepaction.segmentation.observation import Observation
from deepaction.segmentation.surface import length, topology
from deepaction.training.augmentation.distortion import Distortion, tensor
from deepaction.training.dagger import actor_loss
from deepaction.training.demonstrator import demonstrated_moves, optimal_field
from deepaction.training.q_learning import Experience, q_target, reward, value_loss
from deepaction.training.rollouts import RolloutBatch
from deepaction.training.samples import TrainingSample
from deepaction.training.segment_recipe import ActorTraining
from deepaction.training.truth import truth_of

BETA = torch.full((1, 1, 1), 8.0)


def ball(radius, centre=(0, 0, 0)):
    return tensor(ellipsoid(radius, centre).vertices)


@pytest.fixture(scope="module")
def sample():
    """The truth is a ball of radius 35 mm around the origin."""
    truth = truth_of(on_grid(rasterise(ellipsoid(35, subdivisions=4), GRID), GRID), np.random.default_rng(0))
    none = Distortion(torch.eye(3), torch.zeros(3), torch.zeros(3, 1), torch.zeros(1), torch.zeros(1, 3))
    return TrainingSample(truth, "ball", truth.distance, none, none, topology(3, CPU), truth.surface[:2000], ball(35))


@pytest.mark.parametrize("radius", [25, 35, 44])
def test_eq_4_is_the_mean_distance_between_the_surfaces(sample, radius):
    assert float(sample.distance(sample.gaps(ball(radius)))) == pytest.approx(abs(radius - 35), abs=0.9)


def test_eq_4_also_counts_the_truth_that_the_mesh_misses(sample):
    cap = ball(3, (35, 0, 0))  # lies on the true surface, whose points are 47 mm from there on average
    assert float(sample.distance(sample.gaps(cap))) == pytest.approx(47 / 2, abs=2.5)


def test_eq_5_scores_each_action_by_its_own_move(sample):
    torch.manual_seed(0)
    batch = batch_with(sample, ball(40), ball(35) - ball(40))
    moves = torch.stack([batch.moves[3], batch.moves[3], -batch.moves[3], 0 * batch.moves[3]])
    same, again, *others = Value().initialise()(Value.inputs(batch.observation, batch.output, moves))[0].tolist()
    assert same == again and same not in others


@pytest.mark.parametrize(("start", "is_near"), [(ball(40), True), (ball(28), True), (ball(20, (45, 0, 0)), False)])
def test_eq_6_takes_every_vertex_to_the_true_surface_and_covers_it(sample, start, is_near):
    moved = start + optimal_field(sample, start, is_near)
    assert length(moved).numpy() == pytest.approx(35, abs=2)
    assert length(moved.mean(0)) < 1


def test_eq_6_moves_neighbours_alike(sample):
    start = ball(35)
    start[7] *= 1.5
    field = optimal_field(sample, start, is_near=True)
    assert length(field[sample.mesh.neighbours[7]]).mean() > 0.5  # without smoothing they would stay


def test_eqs_7_to_9_give_the_rigid_part_of_the_field():
    vertices = tensor(ellipsoid((30, 50, 70)).vertices)
    turn = tensor(Rotation.from_rotvec((0, 0.02, 0.03)).apply(vertices.numpy())) - vertices
    parts = torch.tensor([3.0, -2, 1]).expand_as(vertices), 0.03 * vertices, turn
    moves = demonstrated_moves(vertices[None], sum(parts)[None], BETA, unit_sphere=False)
    assert moves[:3, 0].numpy() == pytest.approx(torch.stack(parts).numpy(), abs=0.1)


def test_the_demonstrators_step_is_normalised_and_scaled_by_beta():
    vertices, field = ball(40)[None], torch.zeros(1, 642, 3)
    field[0, :2, 0] = torch.tensor([40.0, 2])
    limited, scaled = (demonstrated_moves(vertices, field, BETA, unit)[3, 0, :2, 0] for unit in (False, True))
    assert limited.tolist() == pytest.approx([8, 2], abs=0.01) and scaled.tolist() == pytest.approx([8, 0.4])


def batch_with(sample, vertices, step):
    """As if the actor had proposed `step`, and rigid actions that do nothing."""
    mesh, count = sample.mesh, len(vertices)
    parts = vertices, vertices, mesh.normals(vertices), mesh.laplacian(vertices), torch.ones(count, dtype=torch.bool)
    zeros = torch.zeros(1, count)
    output = ActorOutput(step[None], torch.zeros(1, count, 3), zeros, zeros + 1, zeros)
    observation, states = Observation(*(part[None] for part in parts)), [State(vertices.numpy())]
    moves = output.moves(vertices[None], BETA)
    return RolloutBatch([SimpleNamespace(sample=sample)], states, observation, output, BETA, moves)


def term(batch, name):
    """What one weight of the recipe adds to the actor's loss."""
    none = ActorTraining(1, rigid=0, distance=0, inside=0, regularity=0)
    return float(actor_loss(batch, replace(none, **{name: 1}), True)[0] - actor_loss(batch, none, True)[0])


def test_eq_10_is_the_squared_distance_to_the_demonstrators_actions(sample):
    start = ball(39)
    idle, right = (batch_with(sample, start, step) for step in (0 * start, ball(35) - start))
    assert term(idle, "non_rigid") == pytest.approx(4**2 / 8, abs=0.5) and term(right, "non_rigid") < 0.1
    beside = batch_with(sample, ball(35, (9, 0, 0)), 0 * start)  # of the three, only a translation is called for
    shift = optimal_field(sample, beside.observation.vertices[0], True).mean(0)
    assert shift[0] < -2 and term(beside, "rigid") == pytest.approx(float(shift.square().sum()) / 8 / 3, rel=0.1)


def test_eq_10_holds_the_steps_length_to_beta(sample):
    short, full = (batch_with(sample, ball(39), ball(mm)) for mm in (2, 200))
    assert term(short, "norm") == pytest.approx(6**2 / 8, abs=0.05) and term(full, "norm") < 0.01


def test_eq_11_is_the_distance_that_the_step_leaves(sample):
    start = ball(41)
    idle, half = (batch_with(sample, start, step) for step in (0 * start, ball(38) - start))
    assert [term(idle, "distance"), term(half, "distance")] == pytest.approx([2 * 6, 2 * 3], abs=1)


def test_eq_12_rewards_coming_nearer():
    assert reward(torch.tensor(5.0), torch.tensor(3.5)) == 1.5


def experience(reward, beta=30, distance=100):
    """The next state has two actions, each with two numbers: the value network's Q, and the target network's."""
    following = torch.tensor([[[9.0, 2], [1, 7]]])
    return Experience(torch.zeros(1, 2), torch.tensor([reward]), following, *torch.tensor([[beta], [distance]]))


def target_for(*arguments, **options):
    return float(q_target(lambda x: x[..., 0], lambda x: x[..., 1], experience(*arguments, **options), 0.4))


def test_eq_13_lets_the_value_network_choose_the_next_action_and_the_target_network_score_it():
    assert target_for(1.0) == pytest.approx(1 + 0.4 * 2)


def test_eq_14_bounds_the_target():
    assert target_for(20.0, distance=5) == 5
    assert [target_for(reward, beta=3) for reward in (-90.0, 90.0)] == pytest.approx([-3 / 0.6, 9 / 0.6])


def test_eq_2_is_least_where_q_meets_its_target():
    torch.manual_seed(0)
    value, taken = Value().initialise(), torch.rand(1, 10, 12)
    q = value(taken).detach()

    def loss(miss):
        step = Experience(taken, q + miss, torch.rand(1, 4, 10, 12), *torch.tensor([[30], [100]]))
        return value_loss(value, value, step, gamma=0).item()

    assert loss(0) == pytest.approx(0, abs=1e-6) and 0 < loss(-0.5) < loss(2)
