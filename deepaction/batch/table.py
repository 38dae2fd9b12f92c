"""A cohort's results as a CSV table."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from deepaction.batch.record import OrganMeasurement, Row, ScanRecord
from deepaction.files.batch_folder import REJECTED
from deepaction.files.landmark_table import as_text
from deepaction.files.output import whole_file

Cells = dict[str, str | float | None]  # by their headings

_LIVER_TO_SPLEEN = {
    "liver_parenchyma_hu": "liver_hu",
    "spleen_parenchyma_hu": "spleen_hu",
    "liver_to_spleen_ratio": "ratio",
    "liver_minus_spleen_hu": "difference_hu",
}


def write_table(path: Path, rows: Sequence[Row], organs: Sequence[str]) -> None:
    """One line for each scan."""
    headings = _cells(Row(ScanRecord("", None, "", "")), organs)
    lines: list[Iterable[str | float | None]] = [headings, *(_cells(row, organs).values() for row in rows)]
    # Without the byte-order mark Excel misreads umlauts. The quotes keep a semicolon from starting a cell.
    with (
        whole_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in line] for line in lines
        )


def _cells(row: Row, organs: Sequence[str]) -> Cells:
    """The columns of version 0.1.0 come first, for programs that count them."""
    record = row.result
    if row.verdict == REJECTED:  # so that no analysis takes in its figures by oversight
        record = replace(record, organs={}, liver_to_spleen=None, segmentations=())
    cells: Cells = {name: getattr(record, name) for name in ("path", "series", "status", "modality", "model")}
    for organ in organs:
        found = record.organs.get(organ)
        cells[f"{organ}_ml"] = _volume(found)
        cells[f"{organ}_flags"] = ", ".join(found.flags) if found else "not found" * (organ in record.not_found)
        cells[f"{organ}_expected_error_mm"] = found.report()["expected_surface_error_mm"] if found else None
    cells |= {"segmentation": "; ".join(record.segmentations), "message": record.message, "verdict": row.verdict}
    cells["corrected"] = ", ".join(row.corrected)
    cells["intensity_unit"] = record.intensity_unit
    for organ in organs:
        found = record.organs.get(organ)
        for end, limit in zip(("low", "high"), (found and found.volume_range_ml) or (None, None), strict=True):
            cells[f"{organ}_{end}_ml"] = limit and round(limit, 1)
        for figure in "mean_intensity", "median_intensity", "craniocaudal_mm":
            cells[f"{organ}_{figure}"] = getattr(found, figure, None)
        cells[f"{organ}_automatic_ml"] = _volume(row.automatic.organs.get(organ))
    if {"liver", "spleen"} <= set(organs):
        figures = record.liver_to_spleen.report() if record.liver_to_spleen else {}
        cells |= {heading: figures.get(key) for heading, key in _LIVER_TO_SPLEEN.items()}
    return cells | {"automatic_segmentation": "; ".join(row.automatic.segmentations)}


def _volume(organ: OrganMeasurement | None) -> float | None:
    return round(organ.volume_ml, 1) if organ else None
