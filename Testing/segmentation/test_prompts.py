"""The actor reads points that are, or are not, part of the organ."""

from dataclasses import replace

import numpy as np
import pytest

import deepaction
from deepaction.episode import Prompt, State
from deepaction.segmentation.mesh_agent import run_actor


@pytest.mark.parametrize("inside", [True, False])
def test_a_prompt_draws_the_actors_step_towards_it(demo, inside):
    episode = deepaction.segmentation_episode(demo[0], device="cpu")
    agent, points = episode.agent, episode.run().points[:642]
    state = State(points, agent.sphere(0).faces)
    towards = run_actor([agent], [state])[0].normals[0].numpy() * (1 if inside else -1)
    unprompted, gains = agent.propose(state, 12).moves["non_rigid"], []
    for vertex in range(0, 642, 40):
        prompted = replace(state, prompts=(Prompt(tuple(points[vertex] + 7 * towards[vertex]), inside),))
        gains.append((agent.propose(prompted, 12).moves["non_rigid"] - unprompted)[vertex] @ towards[vertex])
    assert np.median(gains) > 0.3
