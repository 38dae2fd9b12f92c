"""Every measured figure of docs/brain-shift.md.

usage, in Testing/: python -m benchmarks.brain_shift [STUDY ...] [--model FILE]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from data_folder import DATA

import deepaction
from benchmarks.choosing import parse_with_studies
from deepaction.backend import NUMPY
from deepaction.files.resect import find_pairs
from deepaction.geometry.transform import transform_points
from deepaction.registration.model import load_shift_model
from deepaction.registration.simulation.rng import Rng
from deepaction.training.registration.altered_sweeps import centred_on, halved, mirrored, moved
from deepaction.training.registration.evaluation import leaving_out, score_pair
from deepaction.training.registration.sources import Simulator, read_pair

BRAIN = DATA / "brain"


def real_pairs():
    return [read_pair(files) for files in find_pairs(BRAIN / "pairs")]


def blind(model, pair):
    return leaving_out(model, pair.name.split()[0])


def accuracy(model, options):
    """Mean landmark error on the real runs, each with an error scale that left its patient out."""
    pairs, rows, errors, expected, bounds = real_pairs(), [], [], [], []
    print(" " * 14, *(f"{name:>7}" for name in ("before", "result", "rigid", "expect", "bound", "conf", "share")))
    for pair in pairs:
        result = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, model=blind(model, pair))
        errors.append(np.linalg.norm(result.points - pair.ultrasound_points, axis=1))
        expected.append(result.expected_error_mm)
        bounds.append(result.error_bound_mm)
        rigid = pair.error_mm(transform_points(result.rigid, pair.mri_points))
        rows.append([pair.error_mm(pair.mri_points), errors[-1].mean(), rigid, expected[-1].mean(), bounds[-1].mean()])
        within = f"{np.sum(errors[-1] <= bounds[-1])} of {len(bounds[-1])} within"
        print(f"{pair.name:<13}", figures([*rows[-1], result.confidence, result.applied_share]), within)
    errors, expected, bounds = map(np.concatenate, (errors, expected, bounds))
    print(f"{'mean':<13}", figures(np.mean(rows, 0)), f"{np.sum(errors <= bounds)} of {len(bounds)} within")
    correlation = np.corrcoef(errors, expected)[0, 1]
    print(f"real over expected {errors.mean() / expected.mean():.2f}, correlation {correlation:.2f}")
    for a, b in pairwise(pairs):
        if a.name.split()[0] == b.name.split()[0]:
            both = score_pair(a, blind(model, a), [b.mri])
            print(f"{a.name} with {b.name}: {both.after:.2f}, bound {both.bound:.2f}", both.refusal)


def halves(model, options):
    """Each real run with half of its sweep set to zero: either half along each axis of the sweep's grid."""
    scores = []
    for pair in real_pairs():
        scores += [score_pair(replace(pair, ultrasound=half), blind(model, pair)) for half in halved(pair.ultrasound)]
        after = ("refused" if score.refusal else f"{score.after:7.2f}" for score in scores[-6:])
        print(f"{pair.name:<14} {scores[-1].before:.2f} ->", *after)
    done = [score for score in scores if not score.refusal]
    harm, bound = max(s.after - s.before for s in done), np.mean([s.bound for s in done])
    print(f"{len(scores) - len(done)} of {len(scores)} refused; most made worse {harm:.2f} mm")
    print(f"{sum(s.within for s in done)} of {sum(s.landmarks for s in done)} within bounds of {bound:.1f} mm")


def offsets(model, options):
    """25 extra offsets a run, of up to 20 mm and 5 degrees, with up to 15 % cut off each side of the sweep's box."""
    changes = []
    for number, pair in enumerate(real_pairs()):
        own, rng, refused = score_pair(pair, model).after, Rng(number), 0
        for _ in range(25):
            start, cut = (rng.uniform(0, 0.15, (2, 3)) * pair.ultrasound.size).astype(int)
            cropped = pair.ultrasound.crop(start, pair.ultrasound.size - cut)
            sweep, matrix = moved(cropped, rng.rotation(5), rng.direction() * rng.between(0, 20))
            truth = transform_points(matrix, pair.ultrasound_points)
            score = score_pair(replace(pair, ultrasound=sweep, ultrasound_points=truth), model)
            changes.append(score.after - own)
            refused += bool(score.refusal)
        print(f"{pair.name:<14} {np.sum(np.abs(changes[-25:]) <= 0.5)} of 25 within 0.5 mm, {refused} refused")
    within, not_worse = np.mean(np.abs(changes) <= 0.5), np.mean(np.less_equal(changes, 0.5))
    print(f"within 0.5 mm: {within:.0%}; at most 0.5 mm worse: {not_worse:.0%}; worst {max(changes):+.2f} mm")


def refusals(model, options):
    """Each real MRI with other patients' sweeps centred on its own, with its own mirrored, and swapped."""
    pairs = real_pairs()
    sweeps = {pair.name.split()[0]: pair.ultrasound for pair in pairs}
    sweeps |= {path.name[:6]: deepaction.Volume.from_image(sitk.ReadImage(path)) for path in BRAIN.glob("us_only/*")}
    kinds = {"other patient": [], "mirrored": [], "swapped": []}
    for pair in pairs:
        others = [sweep for patient, sweep in sweeps.items() if not pair.name.startswith(patient)]
        kinds["other patient"] += [replace(pair, ultrasound=centred_on(sweep, pair.ultrasound)) for sweep in others]
        kinds["mirrored"] += [replace(pair, ultrasound=mirrored(pair.ultrasound, axis)) for axis in range(3)]
        kinds["swapped"].append(replace(pair, mri=pair.ultrasound, ultrasound=pair.mri))
    for kind, cases in kinds.items():
        scores = [score_pair(case, model) for case in cases]
        named = sum("are swapped" in score.refusal for score in scores)
        accepted = [f"{score.name} at {score.confidence:.2f}" for score in scores if not score.refusal]
        print(
            f"{kind}: {len(scores) - len(accepted)} of {len(scores)} refused, {named} as swapped", *accepted, sep="; "
        )


def simulated(model, options):
    """Whole heads from the label maps that neither training nor validation saw."""
    simulator, maps = Simulator(BRAIN), model.card["recipe"]["unused_maps"]
    for cavity in (False, True):
        scores = []
        for number in range(options.pairs):
            pair = simulator.pair(maps, number, Rng([7, cavity, number]), cavity=cavity)
            scores.append(score_pair(pair, model))
            print(f"{pair.name:<14}", figures(scores[-1][1:5]), scores[-1].refusal[:40], flush=True)
        done = np.array([score[2:4] for score in scores if not score.refusal])
        print(
            f"{'with' if cavity else 'without'} a cavity: before {np.mean([s.before for s in scores]):.2f}, "
            f"after {np.mean([s.after for s in scores]):.2f} mm; {len(scores) - len(done)} of {len(scores)} refused; "
            f"the others {done[:, 0].mean():.2f} (worst {done[:, 0].max():.2f}, expected {done[:, 1].mean():.2f})"
        )


def peer(model, options):
    """NiftyReg's mean landmark error on the real runs."""
    if not shutil.which("reg_aladin"):
        sys.exit("NiftyReg's reg_aladin is not on the PATH: install conda-forge's niftyreg.")
    errors = []
    for files in find_pairs(BRAIN / "pairs"):
        pair = read_pair(files)
        errors.append(pair.error_mm(transform_points(niftyreg(files.mri, files.ultrasound), pair.mri_points)))
        print(f"{pair.name:<14}", figures(errors[-1:]))
    print(f"{'mean':<14}", figures([np.mean(errors)]))


def niftyreg(mri, ultrasound):
    """The rigid matrix from the MRI to the ultrasound, masked to the sweep."""
    with tempfile.TemporaryDirectory() as folder:
        mask, matrix, result = (Path(folder, name) for name in ("mask.nii", "matrix.txt", "result.nii"))
        sitk.WriteImage(sitk.ReadImage(ultrasound) > 0, mask)
        files = ["-ref", ultrasound, "-flo", mri, "-rmask", mask, "-aff", matrix, "-res", result]
        settings = ["-rigOnly", "-nac", "-ln", "3", "-lp", "2", "-omp", str(NUMPY.threads)]
        subprocess.run(["reg_aladin", *files, *settings], check=True, capture_output=True)
        return np.linalg.inv(np.loadtxt(matrix))


def figures(values):
    return "".join(f"{value:8.2f}" for value in values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--pairs", type=int, default=12, help="simulated pairs of each kind")
    options = parse_with_studies(parser, accuracy, halves, offsets, refusals, simulated, peer)
    for study in options.studies:
        print(f"\n{study.__name__}: {study.__doc__}", flush=True)
        study(load_shift_model(options.model, options.device), options)
