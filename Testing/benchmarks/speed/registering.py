"""Brain shift: from the images and landmarks to the moved landmarks and the warped MRI."""

import shutil
from functools import partial

import numpy as np
import SimpleITK as sitk

import deepaction
from benchmarks.brain_shift import niftyreg, real_pairs
from benchmarks.speed import modules
from benchmarks.speed.timing import command, once, python_steps, seconds, size_of
from benchmarks.tables import table
from deepaction.files.landmarks import Landmarks, write_landmarks


def register(folder):
    pairs = {pair.name: pair for pair in real_pairs()[:3]} | {"Generated whole head": deepaction.sample_pair()}
    rows = [(f"{name} {size_of(pair.mri.to_image())}", *_times(pair, folder)) for name, pair in pairs.items()]
    header = "Seconds", "Python", "Module", "Command", "NiftyReg", "Step: Python", "Module", "Dragged landmark: module"
    return table(header, rows)


def _times(pair, folder):
    mri, sweep, landmarks = folder / "mri.nii", folder / "us.nii", folder / "landmarks.mrk.json"
    sitk.WriteImage(pair.mri.to_image(), mri)
    sitk.WriteImage(pair.ultrasound.to_image(), sweep)
    write_landmarks(landmarks, Landmarks(pair.mri_points, [f"L{n}" for n in range(len(pair.mri_points))]))
    files = ["--mri", mri, "--us", sweep, "--landmarks", landmarks]
    files += ["-o", folder / "moved.csv", "--warped", folder / "warped.nii"]
    images = pair.mri, pair.ultrasound, pair.mri_points
    call = seconds(lambda: deepaction.register(*images).warped_mri(), 2)
    step = np.median(python_steps(deepaction.registration_episode(*images)))
    click, *interactions = modules.in_module(modules.register_clicks, pair)
    times = call, click, once(partial(command, "register", *files))
    peer = f"{once(partial(niftyreg, mri, sweep)):.1f}" if shutil.which("reg_aladin") else "not installed"
    return *(f"{took:.1f}" for took in times), peer, *(f"{took:.3f}" for took in (step, *interactions))
