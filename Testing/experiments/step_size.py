"""The paper's Fig. 5: the distance over 50 non-rigid steps for several β, and for an actor that is to arrive in one."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from benchmarks.liver_accuracy import distance
from benchmarks.tables import table
from experiments.agents import ours, placed_episodes

STEPS, TRAINING_STEPS, LEARNING_RATE = 50, 1500, 0.2
_UNLIMITED_MM = 1000.0
_SHOWN = (1, 2, 5, 10, 20, 50)


def step_size(laboratory):
    curves = {
        f"β = {beta:g} mm": _distances(_actor(laboratory, beta, episode_steps))
        for beta, episode_steps in ((1.0, 45), (3.0, 22), (12.0, 9))
    }
    one_shot = _actor(laboratory, _UNLIMITED_MM, 1)
    curves["One-shot"] = _distances(one_shot)
    curves[f"One-shot, learning rate {LEARNING_RATE}"] = _distances(one_shot, LEARNING_RATE)

    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.semilogy(curve, label=name)
    axes.set(xlabel="Step", ylabel="Mean symmetric distance, mm", xlim=(0, STEPS))
    axes.set_yticks([2, 3, 5, 10, 20], [2, 3, 5, 10, 20])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(laboratory.output / "step_size.png")
    rows = [(name, *(f"{curve[t]:.2f}" for t in _SHOWN)) for name, curve in curves.items()]
    return table((f"mm after step (from {curves['One-shot'][0]:.1f})", *_SHOWN), rows)


def _actor(laboratory, beta, episode_steps):
    """Our coarse level alone, trained for this β."""
    recipe = ours()
    coarse = recipe.levels[0]
    actor = replace(coarse.actor, steps=TRAINING_STEPS, episode_steps=episode_steps, pinned=0)
    level = replace(coarse, actor=actor, value=replace(coarse.value, steps=1))
    recipe = replace(recipe, levels=(level,), training_beta=None, settings=replace(recipe.settings, beta=beta))
    return laboratory.train(recipe, laboratory.folds[0])


def _distances(trained, rate=1.0):
    curves = []
    for patient in trained.held_out:
        for episode in placed_episodes(trained.model, patient):
            for _ in range(STEPS):
                proposal = episode.propose()
                episode.take(replace(proposal, moves={"non_rigid": rate * proposal.moves["non_rigid"]}), "non_rigid")
            curves.append([distance(episode, step.state, patient.truths["liver"]) for step in episode.steps])
    return np.mean(curves, axis=0)
