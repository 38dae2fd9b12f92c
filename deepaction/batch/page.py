"""One HTML page to look through a cohort's results, least certain first. It needs no other file."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path

from deepaction.batch.row import Row, tally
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


def write_page(path: Path, rows: Sequence[Row], thumbnail: Callable[[Row], bytes]) -> None:
    """`thumbnail` gives a row's JPEG. Only one is in memory at a time."""
    with whole_file(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_parts(rows, thumbnail))


def _parts(rows: Sequence[Row], thumbnail: Callable[[Row], bytes]) -> Iterator[str]:
    results = sorted((row for row in rows if row.status == "done"), key=lambda row: row.doubt, reverse=True)
    others = sorted((row for row in rows if row.status != "done"), key=lambda row: row.status)
    yield _HEAD
    yield f"<p>{tally(rows)}. Flagged “check this”: {sum(row.doubt[0] for row in results)}. "
    yield '<a href="#others">Scans without a result</a> are at the end. ' * bool(results and others)
    yield "Research use only.</p>\n"
    if results:
        yield "<h2>Results, least certain first</h2>\n<table>\n"
        yield from (_result(row, thumbnail(row)) for row in results)
        yield "</table>\n"
    if others:
        yield '<h2 id="others">Without a result</h2>\n<table>\n<tr><th>Scan</th><th>Status</th><th>Why</th></tr>\n'
        for row in others:
            why = escape(row.message) + f"<p>{escape(row.summary)}</p>" * bool(row.organs)
            yield f"<tr><td>{escape(row.title)}</td><td>{row.status}</td><td>{why}</td></tr>\n"
        yield "</table>\n"
    yield "</body>\n</html>\n"


def _result(row: Row, jpeg: bytes) -> str:
    lines = [f"<b>{escape(row.title)}</b>"]
    for organ, finding in row.findings.items():
        measure, text = row.organs.get(organ), escape(f"{spoken(organ)}: {finding}")
        error = f" <small>expected error {measure.expected_error_mm:.1f} mm</small>" if measure else ""
        lines.append((text if measure and not measure.flags else f'<span class="flagged">{text}</span>') + error)
    notes = row.message, f"Modality: {row.modality}. Model: {row.model}.", *row.segmentations
    lines += [f"<small>{escape(note)}</small>" for note in notes if note]
    image = f'<img alt="Three slices with the outlines" src="data:image/jpeg;base64,{b64encode(jpeg).decode()}">'
    return f"<tr><td>{image}</td><td>{''.join(f'<p>{line}</p>' for line in lines)}</td></tr>\n"
