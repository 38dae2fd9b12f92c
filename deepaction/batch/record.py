"""The outcome of one scan, and its review. Their fields are the keys of the batch folder's JSON files."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from deepaction.files.batch_folder import ScanSource
from deepaction.organs import CHECK_THIS, flag_suffix
from deepaction.segmentation.measurements import LiverToSpleen, Measurements

# refused: read, but not fit to segment. failed: could not be read or written. skipped: not a 3D CT or MRI.
Status = Literal["done", "not found", "refused", "failed", "skipped", "waiting"]
Verdict = Literal["accepted", "rejected"]


@dataclass(frozen=True)
class OrganMeasurement:
    """Version 0.1.0 recorded the first three. A corrected organ has no expected error, and so no range."""

    volume_ml: float
    flags: tuple[str, ...]
    expected_error_mm: float | None  # the mean over the surface
    expected_dice: float | None = None
    least_certain: tuple[float, float, float] | None = None  # RAS mm
    label: int | None = None
    corrected: bool = False
    volume_range_ml: tuple[float, float] | None = None
    mean_intensity: float | None = None
    median_intensity: float | None = None
    craniocaudal_mm: float | None = None

    def with_figures(self, figures: Measurements) -> "OrganMeasurement":
        exact: dict[str, Any] = {"volume_ml": figures.volume_ml, "volume_range_ml": figures.volume_range_ml}
        return replace(self, **figures.report() | exact)

    def report(self) -> dict[str, Any]:
        """Its entries in the JSON report."""
        kept = "label", "flags", "corrected", "mean_intensity", "median_intensity", "craniocaudal_mm"
        return {name: getattr(self, name) for name in kept} | {
            "volume_ml": round(self.volume_ml, 1),
            "volume_range_ml": self.volume_range_ml and [round(limit, 1) for limit in self.volume_range_ml],
            "expected_surface_error_mm": self.expected_error_mm and round(self.expected_error_mm, 2),
            "expected_dice": self.expected_dice and round(self.expected_dice, 1),
        }

    def __str__(self) -> str:
        return f"{self.volume_ml:.0f} ml" + flag_suffix(self.flags)

    @property
    def uncertainty(self) -> tuple[bool, float]:
        """A key for sorting. The flag comes first, as each model has its own threshold for it."""
        return CHECK_THIS in self.flags, self.expected_error_mm or 0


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
    fingerprint: str = ""  # of the image, once it has been read
    intensity_unit: str = ""
    liver_to_spleen: LiverToSpleen | None = None

    def with_note(self, sentence: str) -> "ScanRecord":
        """A copy whose message begins with the sentence."""
        return replace(self, message=f"{sentence} {self.message}".strip())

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

    @property
    def least_certain_first(self) -> list[str]:
        """The organs that were found."""
        return sorted(self.organs, key=lambda organ: self.organs[organ].uncertainty, reverse=True)


@dataclass(frozen=True)
class Review:
    verdict: Verdict
    result: ScanRecord  # as the reviewer left it, with the review's own files
    source: ScanSource


@dataclass(frozen=True)
class Row:
    """One scan of the table and the page."""

    automatic: ScanRecord
    review: Review | None = None
    note: str = ""  # why a review that is there does not count

    @property
    def result(self) -> ScanRecord:
        """As reviewed, or else the automatic one."""
        return self.review.result if self.review else self.automatic.with_note(self.note)

    @property
    def verdict(self) -> str:
        return self.review.verdict if self.review else ""

    @property
    def corrected(self) -> list[str]:
        """The organs that the reviewer changed, added or removed."""
        changed = [name for name, organ in self.result.organs.items() if organ.corrected]
        return changed + [name for name in self.automatic.organs if name not in self.result.organs]


def least_certain_first(rows: Iterable[Row]) -> list[Row]:
    """By the automatic results, so that a review does not change the order."""
    return sorted(rows, key=lambda row: row.automatic.uncertainty, reverse=True)


def status_counts(records: Iterable[ScanRecord]) -> str:
    """As in "12 done, 1 failed"."""
    counts = Counter(record.status for record in records)
    return ", ".join(f"{counts[status]} {status}" for status in get_args(Status) if counts[status])
