import numpy as np
import pytest
import torch

from deepaction import Episode
from deepaction.registration.model import ShiftModel
from deepaction.training.registration.dagger import action_loss, dagger


@pytest.fixture(scope="module")
def truth(pair, pair_agent):
    return pair.shift.to_ultrasound(pair_agent.match.anchors)


@pytest.fixture(scope="module")
def shipped(pair_agent):
    """The shipped model, as training holds it."""
    model = ShiftModel(pair_agent.model.spec).initialise()
    model.load_state_dict(pair_agent.model.state_dict())
    return model


def losses(model, match, truth, count):
    return dagger(model, [(match, truth)], np.random.default_rng(0), [0.0] * count)


def test_the_loss_is_the_distance_to_the_demonstrators_action_limited_by_beta():
    x, still = torch.tensor([[1.0, 0, 0]]), torch.zeros(1, 3)
    assert action_loss(0.3 * x, 0.3 * x, beta=1) == 0
    assert action_loss(-0.1 * x, 0.3 * x, beta=1) == pytest.approx(0.4, abs=1e-3)
    assert action_loss(still, 50 * x, beta=1.5) == pytest.approx(3, abs=1e-3)
    assert action_loss(20 * x, 50 * x, beta=1) == pytest.approx(0, abs=1e-3)


def test_the_demonstrator_points_at_the_truth(shipped, pair_agent, truth):
    with torch.no_grad():
        right, wrong = (np.mean([*losses(shipped, pair_agent.match, target, 4)]) for target in (truth, truth + 2))
    assert right < 0.8 and wrong > 1.2


def test_the_actor_and_not_the_demonstrator_chooses_the_states(shipped, pair_agent, truth, monkeypatch):
    def visited(target):
        steps = []
        with monkeypatch.context() as patch:
            patch.setattr(Episode, "take", lambda *arguments: steps.append(take(*arguments)))
            list(losses(shipped, pair_agent.match, target, 2))
        assert len(steps) == 6 and all(0.1 < step.moved_mm.max() <= 1.001 for step in steps)
        return [step.state.points for step in steps]

    take = Episode.take
    np.testing.assert_array_equal(visited(truth), visited(truth + 2))


def test_an_untrained_actor_learns(pair_agent, truth):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = ShiftModel(pair_agent.model.spec).initialise()
    optimiser = torch.optim.Adam(model.actor.parameters(), 0.01)
    with torch.no_grad():
        before = np.mean([*losses(model, pair_agent.match, truth, 4)])
    for loss in losses(model, pair_agent.match, truth, 15):
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        after = np.mean([*losses(model, pair_agent.match, truth, 4)])
    assert after < 0.9 * before, (before, after)
