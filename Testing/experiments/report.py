"""The table and the plot of an experiment that compares Dice."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.tables import table


def dice_report(scores, minutes, plot):
    """`scores` holds each method's Dice for each patient, and `minutes` its training time, where it has its own."""
    figure = Figure((7, 0.9 + 0.42 * len(scores)), layout="constrained")
    axes = figure.subplots()
    for row, dice in enumerate(scores.values()):
        axes.plot(dice, row + np.linspace(-0.2, 0.2, len(dice)), "o", markersize=4, alpha=0.7)
        axes.plot([np.mean(dice)] * 2, [row - 0.35, row + 0.35], "k")
    axes.set_yticks(range(len(scores)), scores)
    axes.set(xlabel="Dice of each held-out patient, and their mean", ylim=(len(scores) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(plot)
    rows = [
        (
            name,
            len(dice),
            f"{np.mean(dice):.1f} ± {np.std(dice):.1f}",
            f"{np.median(dice):.1f}",
            f"{min(dice):.1f}",
            f"{minutes[name]:.1f}" if name in minutes else "",
        )
        for name, dice in scores.items()
    ]
    return table(("", "Patients", "Dice, mean ± SD", "Median", "Worst", "Minutes of training"), rows)
