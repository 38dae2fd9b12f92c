"""Every measured figure of docs/brain-shift.md.

usage, in Testing/: python -m benchmarks.brain_shift [STUDY ...] [--model FILE]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

import deepaction
from benchmarks.choosing import parse_with_studies
from benchmarks.reference_scan import DATA
from deepaction.agent.brain_shift.model import load_shift_model
from deepaction.files.resect import find_pairs
from deepaction.geometry.transform import transform_points
from deepaction.simulation.chance import Chance
from deepaction.training.brain_shift.evaluation import score_pair
from deepaction.training.brain_shift.impostors import centred_on, mirrored, moved
from deepaction.training.brain_shift.sources import Simulator, read_pair

BRAIN = DATA / "brain"


def real_pairs():
    return [read_pair(files) for files in find_pairs(BRAIN / "pairs")]


def accuracy(model, options):
    """Mean landmark error on the real runs, and after the placement alone."""
    rows = []
    for pair in real_pairs():
        score = score_pair(pair, model)
        placed = rigid = np.nan
        if not score.refusal:
            result = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, model=model)
            placed = pair.error_mm(result.steps[0].state.points[: len(pair.mri_points)])
            rigid = pair.error_mm(transform_points(result.rigid, pair.mri_points))
        rows.append([score.before, placed, score.after, rigid, score.expected, score.confidence])
        print(f"{pair.name:<14}", figures(rows[-1]), score.refusal)
    print(f"{'mean':<14}", figures(np.mean(rows, 0)), "= before, placed, result, its rigid fit, expected, confidence")
    print(f"most made worse: {max(row[2] - row[0] for row in rows):.2f} mm")


def offsets(model, options):
    """25 extra offsets a run, of up to 20 mm and 5 degrees, with up to 15 % cut off each side of the sweep's box."""
    changes = []
    for number, pair in enumerate(real_pairs()):
        own, chance, refused = score_pair(pair, model).after, Chance(number), 0
        for _ in range(25):
            start, cut = (chance.rng.uniform(0, 0.15, (2, 3)) * pair.ultrasound.size).astype(int)
            cropped = pair.ultrasound.crop(start, pair.ultrasound.size - cut)
            sweep, matrix = moved(cropped, chance.rotation(5), chance.direction() * chance.between(0, 20))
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
            pair = simulator.pair(maps, number, Chance([7, cavity, number]), cavity=cavity)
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
        settings = ["-rigOnly", "-nac", "-ln", "3", "-lp", "2", "-omp", str(torch.get_num_threads())]
        subprocess.run(["reg_aladin", *files, *settings], check=True, capture_output=True)
        return np.linalg.inv(np.loadtxt(matrix))


def figures(values):
    return "".join(f"{value:8.2f}" for value in values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--pairs", type=int, default=12, help="simulated pairs of each kind")
    options = parse_with_studies(parser, accuracy, offsets, refusals, simulated, peer)
    for study in options.studies:
        print(f"\n{study.__name__}: {study.__doc__}", flush=True)
        study(load_shift_model(options.model, torch.device("cpu")), options)
