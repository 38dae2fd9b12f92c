"""Trains agents on a part of the patients, and scores them on the rest."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepaction.episode import Episode
from deepaction.files.dataset import find_cases
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import transform_points
from deepaction.schema import build
from deepaction.segmentation.scan_agent import ScanAgent
from deepaction.training.recipe import load_recipe
from deepaction.training.run import Run
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.segment_training import SegmentTraining
from deepaction.training.validation import upright

FOLDS, STARTS, START_RANGE_MM = 3, 3, 40


class Trained(NamedTuple):
    model: object
    patients: list
    held_out: list
    minutes: float  # of one core, without reading the scans and fitting the template


class Laboratory:
    def __init__(self, data: Path, output: Path):
        self.data, self.output = data, output
        names = sorted(case.name for case in find_cases(data))
        self.folds = [tuple(names[n::FOLDS]) for n in range(FOLDS)]

    def run(self):
        """Whatever it has computed once is kept, so experiments share their models and resume."""
        return Run(self.output / "checkpoints", seed=0)

    def train(self, recipe, held_out):
        """The agent alone: as in the paper, it is started near the liver and needs no detector."""
        recipe = replace(recipe, validation=held_out, train_on_validation=False)
        training = SegmentTraining(recipe, [self.data], self.run(), "cpu")
        unseen, training.validation = training.validation, []

        def timed(_):
            began, cpu = time.monotonic(), time.process_time()
            training.train_agent()
            logged = sum(row["seconds"] for row in training.run.curve)
            was_resumed = time.monotonic() - began < logged
            return (logged if was_resumed else time.process_time() - cpu) / 60, training.model.state_dict()

        minutes, weights = self.run().cached("agent", (self.data, recipe), timed)
        training.model.load_state_dict(weights)
        return Trained(training.model, training.patients, unseen, minutes)


def shortened(name, *steps):
    """A shipped recipe with these (actor, value) steps for each level, counted so as to take about nine minutes."""
    recipe = build(SegmentRecipe, load_recipe(name))
    levels = [
        replace(level, actor=replace(level.actor, steps=actor), value=replace(level.value, steps=value))
        for level, (actor, value) in zip(recipe.levels, steps, strict=True)
    ]
    return replace(recipe, levels=tuple(levels), template_rounds=2, template_cases=12)


def ours():
    return shortened("ct_liver_quick", (2800, 200), (2200, 150))


def the_papers():
    return shortened("paper_ct_liver", (2600, 400))


def placed_episodes(model, patient):
    """From the same random starts for every model."""
    agent = ScanAgent(model, "liver", upright(model, patient))
    mask = patient.masks["liver"]
    centre = transform_points(mask.ijk_to_ras, np.argwhere(mask.array).mean(axis=0)[::-1])
    rng = np.random.default_rng(list(patient.name.encode()))
    for offset in rng.uniform(-START_RANGE_MM, START_RANGE_MM, (STARTS, 3)):
        episode = Episode(agent)
        episode.place(centre + offset)
        yield episode


def agent_dice(trained, run=Episode.run):
    """For each held-out patient, the mean over the starts."""
    return np.array(
        [
            np.mean([dice(rasterise(run(episode).mesh, patient.scan), patient.masks["liver"]) for episode in episodes])
            for patient in trained.held_out
            for episodes in [placed_episodes(trained.model, patient)]
        ]
    )
