"""The agent and the U-Net on new patients (the paper's Table 1) and on another data set (Table 2)."""

from dataclasses import replace

import numpy as np

from experiments.agents import agent_dice, ours
from experiments.report import dice_report
from experiments.unet import unet_dice

LITS_WINDOW = (-45.0, 160.0)  # all that those scans hold


def cross_validation(laboratory):
    return _compared(laboratory, ours(), laboratory.folds, "cross_validation")


def transfer(laboratory):
    return _compared(laboratory, replace(ours(), window=LITS_WINDOW), [("lits_*",)], "transfer")


def _compared(laboratory, recipe, splits, name):
    scores, minutes = {"DeepAction": [], "3D U-Net": []}, []
    for held_out in splits:
        trained = laboratory.train(recipe, held_out)
        minutes.append(trained.minutes)
        scores["DeepAction"].extend(agent_dice(trained))
        scores["3D U-Net"].extend(unet_dice(laboratory, trained))
    wins = np.count_nonzero(np.greater(*scores.values()))
    report = dice_report(scores, dict.fromkeys(scores, np.mean(minutes)), laboratory.output / f"{name}.png")
    return f"{report}\n\nDeepAction scores higher on {wins} of the patients."
