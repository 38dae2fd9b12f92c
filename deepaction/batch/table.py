"""The cohort's volumes and flags as a CSV file, one row for each scan."""

import csv
from collections.abc import Sequence
from pathlib import Path

from deepaction.batch.row import Row
from deepaction.files.landmark_table import as_text
from deepaction.files.output import whole_file


def write_table(path: Path, rows: Sequence[Row], organs: Sequence[str]) -> None:
    per_organ = [f"{organ}_{column}" for organ in organs for column in ("ml", "flags", "expected_error_mm")]
    headings = ["path", "series", "status", "modality", "model", *per_organ, "segmentation", "message"]
    lines: list[Sequence[str | float | None]] = [headings, *(_cells(row, organs) for row in rows)]
    # Without the byte-order mark Excel misreads umlauts. The quotes keep a semicolon from starting a cell.
    with (
        whole_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in line] for line in lines
        )


def _cells(row: Row, organs: Sequence[str]) -> list[str | float | None]:
    cells: list[str | float | None] = [row.path, row.series, row.status, row.modality, row.model]
    for organ in organs:
        if measure := row.organs.get(organ):
            cells += [round(measure.volume_ml, 1), ", ".join(measure.flags), round(measure.expected_error_mm, 2)]
        else:
            cells += [None, "not found" if organ in row.not_found else "", None]
    return [*cells, "; ".join(row.segmentations), row.message]
