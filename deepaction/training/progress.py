"""What a training run reports: progress lines with the time left, and the validation curve."""

import csv
import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from matplotlib.figure import Figure

from deepaction.files.output import whole_file
from deepaction.training import processes

log = logging.getLogger("deepaction")

T = TypeVar("T")
_FIRST_S, _EVERY_S = 2.0, 30.0


class Progress:
    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self._name, self._total, self._done, self._done_before = name, total, done, done
        self._began = time.monotonic()
        self._due = self._began + _FIRST_S

    def over(self, items: Iterable[T]) -> Iterator[T]:
        """Counts each item once the caller has dealt with it."""
        for item in items:
            yield item
            self._done += 1
            if time.monotonic() >= self._due and self._done < self._total:
                self.report()

    def report(self, figures: str = "") -> None:
        now = time.monotonic()
        seconds = (now - self._began) / max(self._done - self._done_before, 1) * (self._total - self._done)
        left = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
        if not processes.rank():
            log.info("%s: %d of %d%s; %s left", self._name, self._done, self._total, figures and f", {figures}", left)
        self._due = now + _EVERY_S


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
