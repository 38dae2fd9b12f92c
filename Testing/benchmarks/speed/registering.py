"""Brain shift: from the images and landmarks to the moved landmarks and the warped MRI."""

import shutil
from functools import partial

import numpy as np
import SimpleITK as sitk

import deepaction
from benchmarks.brain_shift import niftyreg, real_pairs
from benchmarks.speed import modules
from benchmarks.speed.timing import command, in_turns, once, python_steps, size_of
from benchmarks.tables import table
from deepaction.files.landmarks import Landmarks, write_landmarks


def register(folder):
    """Torch, numpy and NiftyReg in turns, and then the other interfaces."""
    pairs = {pair.name: pair for pair in real_pairs()[:3]} | {"Generated whole head": deepaction.sample_pair()}
    mri, sweep, against_peer, interfaces = folder / "mri.nii", folder / "us.nii", [], []
    for name, pair in pairs.items():
        sitk.WriteImage(pair.mri.to_image(), mri)
        sitk.WriteImage(pair.ultrasound.to_image(), sweep)
        against_peer.append((f"{name} {size_of(pair.mri.to_image())}", *_against_peer(pair, mri, sweep)))
        interfaces.append((name, *_interfaces(pair, mri, sweep, folder)))
    first = table(("Seconds", "torch", "numpy", "NiftyReg", "torch / NiftyReg", "numpy / NiftyReg"), against_peer)
    header = "Seconds", "Module", "Command", "Step: Python", "Module", "Dragged landmark: module"
    return f"{first}\n\n{table(header, interfaces)}"


def _against_peer(pair, mri, sweep):
    def ours(device):
        return deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, device=device).warped_mri()

    rivals = [partial(ours, "cpu"), partial(ours, "numpy")]
    rivals += [partial(niftyreg, mri, sweep)] if shutil.which("reg_aladin") else []
    times = in_turns([partial(once, rival) for rival in rivals], 3)
    figures = [f"{figure:.2f}" for figure in (*times, *(took / peer for peer in times[2:] for took in times[:2]))]
    return figures + ["not installed"] * (5 - len(figures))


def _interfaces(pair, mri, sweep, folder):
    landmarks = folder / "landmarks.mrk.json"
    write_landmarks(landmarks, Landmarks(pair.mri_points, [f"L{n}" for n in range(len(pair.mri_points))]))
    files = ["--mri", mri, "--us", sweep, "--landmarks", landmarks]
    files += ["-o", folder / "moved.csv", "--warped", folder / "warped.nii"]
    step = np.median(python_steps(deepaction.registration_episode(pair.mri, pair.ultrasound, pair.mri_points)))
    click, *interactions = modules.in_module(modules.register_clicks, pair)
    times = click, once(partial(command, "register", *files))
    return *(f"{took:.1f}" for took in times), *(f"{took:.3f}" for took in (step, *interactions))
