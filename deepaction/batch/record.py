"""The outcome of one scan. Its fields are the keys of the batch folder's progress files."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from deepaction.organs import CHECK_THIS, flag_suffix

# refused: read, but not fit to segment. failed: could not be read or written. skipped: not a 3D CT or MRI.
Status = Literal["done", "not found", "refused", "failed", "skipped", "waiting"]


@dataclass(frozen=True)
class OrganMeasurement:
    volume_ml: float
    flags: tuple[str, ...]
    expected_error_mm: float

    def __str__(self) -> str:
        return f"{self.volume_ml:.0f} ml" + flag_suffix(self.flags)

    @property
    def uncertainty(self) -> tuple[bool, float]:
        """A key for sorting. The flag comes first, as each model has its own threshold for it."""
        return CHECK_THIS in self.flags, self.expected_error_mm


@dataclass(frozen=True)
class ScanRecord:
    """One scan's status and figures. It holds nothing from the header but the modality, so it names no patient."""

    path: str  # relative to the input folder
    series: int | None  # where the path holds several series or frames
    name: str  # of its outputs, without an ending
    stamp: str  # a digest of the input files' names, sizes and times
    status: Status = "waiting"
    message: str = ""
    modality: str = ""
    model: str = ""
    organs: dict[str, OrganMeasurement] = field(default_factory=dict)
    not_found: tuple[str, ...] = ()
    segmentations: tuple[str, ...] = ()  # relative to the output folder
    other_files: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.path if self.series is None else f"{self.path} series {self.series}"

    @property
    def organ_summaries(self) -> dict[str, str]:
        return {organ: str(one) for organ, one in self.organs.items()} | dict.fromkeys(self.not_found, "not found")

    @property
    def summary(self) -> str:
        return "; ".join(f"{organ}: {finding}" for organ, finding in self.organ_summaries.items())

    @property
    def uncertainty(self) -> tuple[bool, float]:
        return max((measurement.uncertainty for measurement in self.organs.values()), default=(False, 0))


def status_counts(records: Iterable[ScanRecord]) -> str:
    """As in "12 done, 1 failed"."""
    counts = Counter(record.status for record in records)
    return ", ".join(f"{counts[status]} {status}" for status in get_args(Status) if counts[status])
