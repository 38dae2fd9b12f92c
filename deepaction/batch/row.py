"""What became of one scan."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from deepaction.organs import CHECK_THIS, flag_suffix

# refused: read, but no scan to segment as it is. failed: not read, or not finished. skipped: no 3D CT or MRI.
Status = Literal["done", "not found", "refused", "failed", "skipped", "waiting"]


@dataclass(frozen=True)
class Measure:
    volume_ml: float
    flags: tuple[str, ...]
    expected_error_mm: float

    def __str__(self) -> str:
        return f"{self.volume_ml:.0f} ml" + flag_suffix(self.flags)

    @property
    def doubt(self) -> tuple[bool, float]:
        """Each model has its own limit for the flag, so the flag counts before the millimetres."""
        return CHECK_THIS in self.flags, self.expected_error_mm


@dataclass(frozen=True)
class Row:
    """Of the scan's header it holds the modality alone."""

    path: str  # relative to the input folder
    series: int | None  # where the path holds several series or frames
    name: str  # of its outputs, without an ending
    stamp: str  # of the input's files when they were found
    status: Status = "waiting"
    message: str = ""
    modality: str = ""
    model: str = ""
    organs: dict[str, Measure] = field(default_factory=dict)
    not_found: tuple[str, ...] = ()
    segmentations: tuple[str, ...] = ()  # relative to the output folder
    other_files: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.path if self.series is None else f"{self.path} series {self.series}"

    @property
    def findings(self) -> dict[str, str]:
        return {organ: str(one) for organ, one in self.organs.items()} | dict.fromkeys(self.not_found, "not found")

    @property
    def summary(self) -> str:
        return "; ".join(f"{organ}: {finding}" for organ, finding in self.findings.items())

    @property
    def doubt(self) -> tuple[bool, float]:
        return max((measure.doubt for measure in self.organs.values()), default=(False, 0))


def tally(rows: Iterable[Row]) -> str:
    """As in "12 done, 1 failed"."""
    counts = Counter(row.status for row in rows)
    return ", ".join(f"{counts[status]} {status}" for status in get_args(Status) if counts[status])
