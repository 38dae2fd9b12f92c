"""Every accuracy figure of the liver model beyond what `deepaction evaluate` prints.

usage: python Testing/benchmarks/liver_accuracy.py [STUDY ...] [--model FILE] [--validation]
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from reference_scan import DATA
from scipy import ndimage
from scipy.spatial import KDTree

import deepaction
from deepaction import InputError, OrganNotFound, Volume
from deepaction.agent.actions import ACTIONS
from deepaction.agent.block import CPU
from deepaction.agent.surface import topology
from deepaction.files.dataset import find_cases, organ_mask
from deepaction.geometry.folds import crossing_faces, folded_faces
from deepaction.geometry.metrics import border_points, dice, score
from deepaction.geometry.transform import affine
from deepaction.training.distances import gaps
from deepaction.training.recipe import load_recipe
from deepaction.training.truth import truth_of

FULL_RANGE = ("lidc_chest.nii.gz", "totalseg_example.nii.gz")
SCHEDULES = ("", "t", "tt", "ts", "tr", "tsr", "ttsr", "tntn")  # first letters of the actions; then all non-rigid


@dataclass
class Patient:
    name: str
    scan: Volume
    liver: Volume
    model: Path | None

    def episode(self):
        return deepaction.segmentation_episode(self.scan, model=self.model)

    def segment(self, scan=None):
        return deepaction.segment(scan or self.scan, model=self.model).organs["liver"]

    @cached_property
    def truth(self):
        return truth_of(self.liver, np.random.default_rng(0))

    def random_starts(self, count):
        """As in the paper: the template up to 40 mm off the true place on each axis."""
        return self.truth.surface.mean(0).numpy() + np.random.default_rng([*self.name.encode()]).uniform(
            -40, 40, (count, 3)
        )

    def distance(self, episode, state):
        mesh = topology(episode.agent.model.spec.levels[state.level].subdivisions, CPU)
        gap = gaps(torch.tensor(state.points), mesh, self.truth.distance.interpolate, self.truth.surface[:4000])
        return float((gap.areas * gap.at_faces.abs()).mean() + gap.from_truth.mean()) / 2


def result_of(episode):
    return deepaction.Segmentation.from_episodes([episode]).organs["liver"]


def automatic(patients):
    rows = []
    for patient in patients:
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


def starts(patients):
    scores = []
    for patient in patients:
        episode = patient.episode()
        for start in patient.random_starts(5):
            episode.place(start)
            episode.run()
            scores.append(dice(result_of(episode).mask, patient.liver))
    print(f"{len(scores)} random starts: mean Dice {np.mean(scores):.2f}, worst {min(scores):.2f}")


def value(patients):
    """Mean surface distance in mm after equal numbers of steps, and Q against what was then gained."""
    rng, by_letter, marks = np.random.default_rng(0), {action[0]: action for action in ACTIONS}, (1, 2, 4, 8, 12)
    policies = {"value network": lambda t: None, "random": lambda t: str(rng.choice(ACTIONS))}
    for letters in SCHEDULES:
        policies[f"fixed {letters}n..."] = lambda t, letters=letters: by_letter[letters[t : t + 1] or "n"]
    for name, policy in policies.items():
        distances = []
        for patient in patients:
            episode = patient.episode()
            episode.settings = replace(episode.settings, q_min=-np.inf, t_max=marks[-1])
            for start in patient.random_starts(3):
                episode.place(start)
                states = [episode.step(policy(t)).state for t in range(marks[-1])]
                distances.append([patient.distance(episode, states[t - 1]) for t in marks])
        print(f"{name:<18} after {marks} steps:", np.mean(distances, axis=0).round(3))

    pairs = []
    for patient in patients:
        episode = patient.episode()
        for start in patient.random_starts(3):
            episode.place(start)
            taken = []
            while not episode.end_reason:
                before, step = episode.propose().state, episode.step()
                taken.append((step, patient.distance(episode, before) - patient.distance(episode, step.state)))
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


def corrections(patients):
    """Each click is on the true boundary, where it is furthest from the result's or nearest to the result's worst."""
    rows, misses = [], []
    for patient in patients:
        episode, truth, row = patient.episode(), border_points(patient.liver), []
        episode.run()
        for clicks in range(4):
            mask = result_of(episode).mask
            ours = border_points(mask)
            missed, (stray, nearest) = KDTree(ours).query(truth)[0], KDTree(truth).query(ours)
            row.append((max(missed.max(), stray.max()), dice(mask, patient.liver)))
            if clicks < 3:
                episode.pin(truth[missed.argmax() if missed.max() > stray.max() else nearest[stray.argmax()]])
        misses += [KDTree(result_of(episode).mesh.vertices).query(pin.position)[0] for pin in episode.state.pins]
        rows.append(row)
        print(patient.name, np.round(row, 1).T.tolist())
    largest, dices = np.mean(rows, axis=0).T
    print(f"after 0 to 3 clicks: largest distance {largest.round(1)}, Dice {dices.round(2)}")
    print(f"cut by {100 * (1 - largest[-1] / largest[0]):.1f} %; furthest click from the surface {max(misses):.3f} mm")


def slab(volume, start, stop):
    return volume.crop(np.array([0, 0, start]), np.array([*volume.size[:2], stop]))


def thickened(volume, mm):
    """Thick slices, and the same grid's middle slices for a label."""
    factor = max(round(mm / volume.spacing[2]), 1)
    array = ndimage.uniform_filter1d(volume.array.astype(np.float32), factor, axis=0)[factor // 2 :: factor]
    array = (array >= 0.5).astype(np.uint8) if volume.array.dtype == np.uint8 else array
    return Volume(array, volume.ijk_to_ras @ affine(np.diag([1, 1, factor]), (0, 0, (factor - 1) / 2)))


def degraded(patients):
    outcomes = {}
    for patient in patients:
        scan, liver = patient.scan, patient.liver
        middle = int(np.searchsorted(np.cumsum(liver.array.sum(axis=(1, 2))), liver.array.sum() / 2))
        noise = 40 * np.random.default_rng(0).standard_normal(scan.array.shape, np.float32)
        for name, (changed, truth) in {
            "40 HU of noise": (Volume(scan.array + noise, scan.ijk_to_ras), liver),
            "slices of about 8 mm": (thickened(scan, 8), thickened(liver, 8)),
            "first half cut away": (slab(scan, middle, scan.size[2]), slab(liver, middle, scan.size[2])),
            "second half cut away": (slab(scan, 0, middle), slab(liver, 0, middle)),
        }.items():
            try:
                result = patient.segment(changed)
                outcomes.setdefault(name, []).append((dice(result.mask, truth), "partial" in result.flags))
            except (InputError, OrganNotFound):
                outcomes.setdefault(name, []).append((0, False))
    for name, rows in outcomes.items():
        dices, partial = np.transpose(rows)
        print(f"{name}: mean Dice {dices.mean():.2f}, worst {dices.min():.2f}, {partial.sum():.0f} flagged partial")


def refusals(patients):
    def count(name, scans):
        delivered = []
        for scan in scans:
            try:
                delivered.append("check this" in patients[0].segment(scan).flags)
            except (InputError, OrganNotFound):
                delivered.append(None)
        print(f"{name}: {delivered.count(None)} of {len(delivered)} refused, {delivered.count(True)} more flagged")

    crops = []
    for patient in patients:
        used, slices = np.flatnonzero(patient.liver.array.any(axis=(1, 2))), patient.scan.size[2]
        for gap in np.round(np.array([5, 20, 50]) / patient.scan.spacing[2]).astype(int):
            crops += [slab(patient.scan, a, b) for a, b in ((0, used[0] - gap), (used[-1] + gap, slices)) if b - a > 4]
    count("crops beside the liver", crops)
    count("abdominal MRI", sorted(DATA.glob("mr/*/images/*")))
    count("brain MRI and ultrasound", sorted([*DATA.glob("brain/pairs/*/*.gz"), *DATA.glob("brain/us_only/*")]))
    for axis, name in enumerate(("left and right", "front and back", "head and feet")):
        mirror = affine(np.diag(1 - 2 * np.eye(3)[axis]))
        count(f"{name} swapped", [Volume(p.scan.array, mirror @ p.scan.ijk_to_ras) for p in patients])
    count("CTs that show the liver", [*DATA.glob("ct/*/images/*"), *(DATA / "ct/extra" / name for name in FULL_RANGE)])


def read_patients(validation, model):
    wanted = load_recipe("ct_liver")["validation"]
    patients = []
    for case in find_cases(DATA / ("ct/train" if validation else "ct/test")):
        if not validation or case.name in wanted:
            with tempfile.TemporaryDirectory() as folder:
                if case.image is None:
                    shutil.unpack_archive(DATA / "dicom" / f"{case.name}.zip", folder)
                scan, labels = replace(case, image=case.image or Path(folder)).read()
            patients.append(Patient(case.name, scan, organ_mask(labels, (1,)), model))
    return patients


if __name__ == "__main__":
    studies = {study.__name__: study for study in (automatic, starts, value, corrections, degraded, refusals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=studies, help=", ".join(studies))
    parser.add_argument("--model", type=Path)
    parser.add_argument("--validation", action="store_true", help="use the validation patients, not the test patients")
    options = parser.parse_args()
    everyone = read_patients(options.validation, options.model)
    for chosen in options.studies:
        print(f"== {chosen}")
        studies[chosen](everyone)
