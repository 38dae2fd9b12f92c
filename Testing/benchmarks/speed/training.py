"""From raw files to a CT liver model, and its Dice on the test patients."""

from functools import partial

import numpy as np

from benchmarks.patients import read
from benchmarks.reference_scan import DATA
from benchmarks.speed.timing import command, once
from benchmarks.tables import table


def training(folder):
    model = folder / "quick.npz"
    took = once(partial(command, "train", "ct_liver_quick", "--data", DATA / "ct/train", "-o", model))
    dice = [patient.dice(model=model) for patient in read("ct", "test")]
    row = "`ct_liver_quick`", f"{took / 60:.1f}", f"{np.mean(dice):.2f}", f"{min(dice):.1f}"
    return table(("", "Minutes", "Mean Dice", "Worst"), [row])
