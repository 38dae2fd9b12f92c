"""The actor reads points that are, or are not, part of the organ."""

from dataclasses import replace

import numpy as np
import pytest

import deepaction
from deepaction.episode import Prompt, State


@pytest.mark.parametrize("inside", [True, False])
def test_the_actor_moves_the_surface_to_obey_a_prompt_and_leaves_the_far_side(demo, inside):
    episode = deepaction.segmentation_episode(demo[0], device="cpu")
    agent, points = episode.agent, episode.run().points[:642]
    state, vertex = State(points, agent.sphere(0).faces), points[:, 0].argmax()
    outward = np.array([1 if inside else -1, 0, 0])
    prompted = replace(state, prompts=(Prompt(tuple(points[vertex] + 7 * outward), inside),))
    change = np.subtract(*(agent.propose(one, 12).moves["non_rigid"] for one in (prompted, state)))
    assert change[vertex] @ outward > 2
    assert np.linalg.norm(change[points[:, 0] < 0], axis=1).mean() < 0.3
