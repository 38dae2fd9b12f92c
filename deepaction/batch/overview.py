"""A cohort's results as a CSV table, and as one self-contained HTML page that shows the least certain first."""

import csv
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path

from deepaction.batch.record import ScanRecord, status_counts
from deepaction.files.landmark_table import as_text
from deepaction.files.output import whole_file
from deepaction.organs import spoken

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>DeepAction cohort</title>
<style>
body { font: 15px/1.4 sans-serif; margin: 24px; color: #1c1c1c; background: #fff }
table { border-collapse: collapse }
td, th { border-top: 1px solid #ccc; padding: 8px 16px 8px 0; text-align: left; vertical-align: top }
td { overflow-wrap: anywhere; min-width: 6em }
td p { margin: 0 0 4px }
img { display: block; max-width: 60vw }
small { color: #555 }
.flagged { color: #b3261e; font-weight: bold }
</style>
</head>
<body>
<h1>DeepAction cohort</h1>
"""


def write_table(path: Path, records: Sequence[ScanRecord], organs: Sequence[str]) -> None:
    """One row for each scan, with three columns for each organ."""
    per_organ = [f"{organ}_{column}" for organ in organs for column in ("ml", "flags", "expected_error_mm")]
    headings = ["path", "series", "status", "modality", "model", *per_organ, "segmentation", "message"]
    lines: list[Sequence[str | float | None]] = [headings, *(_cells(record, organs) for record in records)]
    # Without the byte-order mark Excel misreads umlauts. The quotes keep a semicolon from starting a cell.
    with (
        whole_file(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in line] for line in lines
        )


def _cells(record: ScanRecord, organs: Sequence[str]) -> list[str | float | None]:
    cells: list[str | float | None] = [record.path, record.series, record.status, record.modality, record.model]
    for organ in organs:
        if measurement := record.organs.get(organ):
            cells += [
                round(measurement.volume_ml, 1),
                ", ".join(measurement.flags),
                round(measurement.expected_error_mm, 2),
            ]
        else:
            cells += [None, "not found" if organ in record.not_found else "", None]
    return [*cells, "; ".join(record.segmentations), record.message]


def write_page(path: Path, records: Sequence[ScanRecord], thumbnail: Callable[[ScanRecord], bytes]) -> None:
    """`thumbnail` gives a record's JPEG. Only one is in memory at a time."""
    with whole_file(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_parts(records, thumbnail))


def _parts(records: Sequence[ScanRecord], thumbnail: Callable[[ScanRecord], bytes]) -> Iterator[str]:
    results = sorted(
        (record for record in records if record.status == "done"), key=lambda record: record.uncertainty, reverse=True
    )
    others = sorted((record for record in records if record.status != "done"), key=lambda record: record.status)
    yield _HEAD
    yield f"<p>{status_counts(records)}. Flagged “check this”: {sum(record.uncertainty[0] for record in results)}. "
    yield '<a href="#others">Scans without a result</a> are at the end. ' * bool(results and others)
    yield "Research use only.</p>\n"
    if results:
        yield "<h2>Results, least certain first</h2>\n<table>\n"
        yield from (_result(record, thumbnail(record)) for record in results)
        yield "</table>\n"
    if others:
        yield '<h2 id="others">Without a result</h2>\n<table>\n<tr><th>Scan</th><th>Status</th><th>Why</th></tr>\n'
        for record in others:
            why = escape(record.message) + f"<p>{escape(record.summary)}</p>" * bool(record.organs)
            yield f"<tr><td>{escape(record.title)}</td><td>{record.status}</td><td>{why}</td></tr>\n"
        yield "</table>\n"
    yield "</body>\n</html>\n"


def _result(record: ScanRecord, jpeg: bytes) -> str:
    lines = [f"<b>{escape(record.title)}</b>"]
    for organ, finding in record.organ_summaries.items():
        measurement, text = record.organs.get(organ), escape(f"{spoken(organ)}: {finding}")
        error = f" <small>expected error {measurement.expected_error_mm:.1f} mm</small>" if measurement else ""
        lines.append(
            (text if measurement and not measurement.flags else f'<span class="flagged">{text}</span>') + error
        )
    notes = record.message, f"Modality: {record.modality}. Model: {record.model}.", *record.segmentations
    lines += [f"<small>{escape(note)}</small>" for note in notes if note]
    image = f'<img alt="Three slices with the outlines" src="data:image/jpeg;base64,{b64encode(jpeg).decode()}">'
    return f"<tr><td>{image}</td><td>{''.join(f'<p>{line}</p>' for line in lines)}</td></tr>\n"
