"""The validation curve of a training run, as a table and a plot."""

import csv
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from deepaction.files.output import whole_file


def write_curve(rows: list[dict[str, Any]], folder: Path) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with whole_file(folder / "curve.csv") as scratch, scratch.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)

    stages = list(dict.fromkeys(row["stage"] for row in rows))
    figure = Figure((3.6 * len(stages), 3), layout="constrained")
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        points = [row for row in rows if row["stage"] == stage]
        score = [*points[0]][:5][-1]  # the first validation score or, without one, the loss
        axes.plot([row["step"] for row in points], [row[score] for row in points], "o-")
        axes.set(title=stage, xlabel="step", ylabel=score)
    with whole_file(folder / "curve.png") as scratch:
        figure.savefig(scratch)
