"""The CT liver model: its accuracy, and what its value network gains."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch

import deepaction
from benchmarks.patients import read, run_studies
from deepaction import Volume
from deepaction.actions import ACTIONS
from deepaction.backend.on_torch import CPU
from deepaction.geometry.folds import crossing_faces, folded_faces
from deepaction.geometry.metrics import dice, score
from deepaction.segmentation.surface import topology
from deepaction.training.distances import gaps
from deepaction.training.truth import truth_of

SCHEDULES = ("", "t", "tt", "ts", "tr", "tsr", "ttsr", "tntn")  # first letters of the actions; then all non-rigid


@dataclass
class Patient:
    name: str
    scan: Volume
    liver: Volume

    def episode(self):
        return deepaction.segmentation_episode(self.scan)

    @cached_property
    def truth(self):
        return truth_of(self.liver, np.random.default_rng(0))

    def random_starts(self, count):
        """As in the paper: the template up to 40 mm off the true place on each axis."""
        return self.truth.surface.mean(0).numpy() + np.random.default_rng([*self.name.encode()]).uniform(
            -40, 40, (count, 3)
        )


def distance(episode, state, truth):
    """dist(V, G) of Eq. 4."""
    mesh = topology(episode.agent.model.spec.levels[state.level].subdivisions, CPU)
    gap = gaps(torch.tensor(state.points), mesh, truth.distance.interpolate, truth.surface[:4000])
    return float((gap.areas * gap.at_faces.abs()).mean() + gap.from_truth.mean()) / 2


@cache
def patients(group):
    return [Patient(one.name, one.scan, one.mask()) for one in read("ct", group)]


def result_of(episode):
    return deepaction.Segmentation.from_episodes([episode]).organs["liver"]


def automatic(group):
    rows = []
    for patient in patients(group):
        episode = patient.episode()
        episode.run()
        liver, sphere = result_of(episode), episode.agent.sphere(-1)
        flaws = len(folded_faces(liver.mesh.vertices, sphere)) + len(crossing_faces(liver.mesh.vertices, sphere))
        rows.append(score(liver.mask, patient.liver))
        actions = "".join(
            step.action[0] if step.state.level == 0 else step.action[0].upper() for step in liver.steps[1:]
        )
        expected = f"expected error {liver.expected_error_mm.mean():.2f}"
        print(patient.name, np.round(rows[-1], 2), actions, expected, f"{flaws} folds or crossings", *liver.flags)
    print("mean", np.abs(rows).mean(axis=0).round(2), f"worst Dice {min(rows).dice:.2f}")


def starts(group):
    scores = []
    for patient in patients(group):
        episode = patient.episode()
        for start in patient.random_starts(5):
            episode.place(start)
            episode.run()
            scores.append(dice(result_of(episode).mask, patient.liver))
    print(f"{len(scores)} random starts: mean Dice {np.mean(scores):.2f}, worst {min(scores):.2f}")


def value(group):
    """Mean surface distance in mm after equal numbers of steps, and Q against what was then gained."""
    rng, by_letter, marks = np.random.default_rng(0), {action[0]: action for action in ACTIONS}, (1, 2, 4, 8, 12)
    policies = {"value network": lambda t: None, "random": lambda t: str(rng.choice(ACTIONS))}
    for letters in SCHEDULES:
        policies[f"fixed {letters}n..."] = lambda t, letters=letters: by_letter[letters[t : t + 1] or "n"]
    for name, policy in policies.items():
        distances = []
        for patient in patients(group):
            episode = patient.episode()
            episode.settings = replace(episode.settings, q_min=-np.inf, t_max=marks[-1])
            for start in patient.random_starts(3):
                episode.place(start)
                states = [episode.step(policy(t)).state for t in range(marks[-1])]
                distances.append([distance(episode, states[t - 1], patient.truth) for t in marks])
        print(f"{name:<18} after {marks} steps:", np.mean(distances, axis=0).round(3))

    pairs = []
    for patient in patients(group):
        episode = patient.episode()
        for start in patient.random_starts(3):
            episode.place(start)
            taken = []
            while not episode.end_reason:
                before, step = episode.propose().state, episode.step()
                was, now = (distance(episode, state, patient.truth) for state in (before, step.state))
                taken.append((step, was - now))
            for level, recipe in enumerate(episode.agent.model.card["recipe"]["levels"]):
                realised = 0.0
                for step, reward in reversed([pair for pair in taken if pair[0].state.level == level]):
                    realised = reward + recipe["value"]["gamma"] * realised
                    pairs.append((step.q_values[step.action], realised))
    q, realised = np.transpose(pairs)
    ranks = np.corrcoef(q.argsort().argsort(), realised.argsort().argsort())[0, 1]
    print(
        f"Q against the return over {len(q)} steps: Pearson {np.corrcoef(q, realised)[0, 1]:.3f}, Spearman {ranks:.3f}"
    )


if __name__ == "__main__":
    run_studies(__doc__, automatic, starts, value)
