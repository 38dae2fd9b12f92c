"""A cohort's results as one self-contained HTML page, which shows the least certain first."""

import hashlib
import json
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

from deepaction.batch.record import Row, ScanRecord, least_certain_first, status_counts
from deepaction.files.batch_folder import ACCEPTED, REJECTED
from deepaction.files.output import whole_file
from deepaction.organs import CHECK_THIS, PARTIAL, title_of

_NOT_FOUND, _NO_FLAG, _CORRECTED, _UNREVIEWED = "not found", "no flag", "corrected", "not reviewed"

_STYLE = """
body { font: 14px/1.4 sans-serif; margin: 24px; color: #1c1c1c; background: #fff }
table { border-collapse: collapse }
td, th { border-bottom: 1px solid #ddd; padding: 8px 16px 8px 0; text-align: left; vertical-align: top }
thead th { position: sticky; top: 0; background: #fff; box-shadow: 0 1px #888; white-space: nowrap }
td p { margin: 0 0 3px }
.scan { overflow-wrap: anywhere; min-width: 13em; max-width: 22em }
.figures { min-width: 9.5em; max-width: 11em }
button { font: inherit; color: inherit; background: none; border: 0; padding: 0; cursor: pointer }
th button::after { content: " ↕"; color: #888 }
th[aria-sort=ascending] button::after { content: " ↑"; color: inherit }
th[aria-sort=descending] button::after { content: " ↓"; color: inherit }
td img { display: block; width: clamp(300px, 33vw, 780px); cursor: zoom-in }
label { margin-right: 16px }
small { color: #555 }
.tag { padding: 0 6px; border: 1px solid; border-radius: 9px; font-size: 12px; white-space: nowrap }
.check-this { color: #fff; background: #b3261e; border-color: #b3261e; font-weight: bold }
.partial { color: #0b57d0; border-style: dashed }
.not-found, .not-reviewed { color: #555 }
.accepted, .corrected { color: #146c2e }
.rejected { color: #b3261e }
tr[data-verdict=rejected] .figures b { text-decoration: line-through }
dialog { border: 0; padding: 0; max-width: none; max-height: none; color: #fff; background: #000; cursor: zoom-out }
dialog::backdrop { background: #000b }
dialog p { margin: 8px }
dialog canvas { display: block; width: min(96vw, 255vh) }
"""

_SCRIPT = """
const results = document.querySelector("#results"), rows = [...results.tBodies[0].rows];
const [flag, verdict] = document.querySelectorAll("select"), dialog = document.querySelector("dialog");

function filter() {
  for (const row of rows) {
    const hasFlag = !flag.value || row.dataset.flags.split(",").includes(flag.value);
    row.hidden = !hasFlag || Boolean(verdict.value && verdict.value !== row.dataset.verdict);
  }
  document.querySelector("output").value = `Showing ${rows.filter(row => !row.hidden).length} of ${rows.length}`;
}

function sort(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = rows.map(row => [JSON.parse(row.cells[heading.cellIndex].dataset.key), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);  // last, in either direction
    return sign * (typeof a === "string" ? a.localeCompare(b, undefined, {numeric: true}) : a - b);
  });
  for (const [, row] of keyed) results.tBodies[0].append(row);
}

function enlarge(picture) {
  const canvas = dialog.querySelector("canvas");
  [canvas.width, canvas.height] = [picture.naturalWidth, picture.naturalHeight];
  canvas.getContext("2d").drawImage(picture, 0, 0);
  dialog.querySelector("p").textContent = picture.closest("tr").querySelector(".scan b").textContent;
  dialog.showModal();
}

results.addEventListener("click", ({target}) => {
  const button = target.closest("button");
  if (button?.closest("th")) sort(button.closest("th"));
  else if (button) enlarge(button.querySelector("img"));
});
dialog.addEventListener("click", () => dialog.close());
flag.addEventListener("change", filter);
verdict.addEventListener("change", filter);
addEventListener("pageshow", filter);  // a reload keeps the choices
"""

# Only this one script may run, and nothing may be fetched.
_SCRIPT_HASH = b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_POLICY = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'"
_HEAD = f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>DeepAction cohort</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>DeepAction cohort</h1>
"""

JpegOf = Callable[[Row], bytes | None]


def write_page(path: Path, rows: Sequence[Row], organs: Sequence[str], jpeg_of: JpegOf) -> None:
    """`jpeg_of` gives a row's picture, if it has one. Only one is in memory at a time."""
    with whole_file(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_parts(rows, organs, jpeg_of))


def _parts(rows: Sequence[Row], organs: Sequence[str], jpeg_of: JpegOf) -> Iterator[str]:
    results = least_certain_first(row for row in rows if row.result.status == "done")
    others = sorted((row for row in rows if row.result.status != "done"), key=lambda row: row.result.status)
    yield _HEAD
    yield f"<p>{status_counts(row.result for row in rows)}. "
    yield '<a href="#others">Scans without a result</a> are at the end. ' * bool(results and others)
    yield 'All figures are in <a href="volumes.csv">volumes.csv</a>. Research use only.</p>\n'
    if results:
        yield from _results(results, organs, jpeg_of)
    if others:
        yield '<h2 id="others">Without a result</h2>\n<table>\n<tr><th>Scan</th><th>Status</th><th>Why</th></tr>\n'
        for row in others:
            record, verdict = row.result, f" {_tag(row.verdict)}" * bool(row.verdict)
            why = escape(record.message) + f"<p>{escape(record.summary)}</p>" * bool(record.organs)
            yield f'<tr><td class="scan">{escape(record.title)}</td>'
            yield f'<td class="figures">{record.status}{verdict}</td><td>{why}</td></tr>\n'
        yield "</table>\n"
    yield f"<dialog><canvas></canvas><p></p></dialog>\n<script>{_SCRIPT}</script>\n" * bool(results)
    yield "</body>\n</html>\n"


def _results(rows: Sequence[Row], organs: Sequence[str], jpeg_of: JpegOf) -> Iterator[str]:
    has_ratio = any(row.result.liver_to_spleen for row in rows)
    flags = Counter(flag for row in rows for flag in _flags(row.result))
    verdicts = Counter(row.verdict or _UNREVIEWED for row in rows)
    yield f"<p>{_tag(CHECK_THIS)} The outline may be wrong. &emsp;"
    yield f"{_tag(PARTIAL)} The scan cuts the organ off, so its figures are of the part in view.</p>\n<p>"
    yield _choice("Flag", (CHECK_THIS, PARTIAL, _NOT_FOUND, _NO_FLAG), flags)
    yield _choice("Verdict", (_UNREVIEWED, ACCEPTED, REJECTED), verdicts)
    yield '<output></output></p>\n<table id="results">\n<thead><tr>'
    yield '<th aria-sort="ascending"><button>Certainty</button></th>'
    for heading in "Scan", *map(title_of, organs), *["Liver to spleen"] * has_ratio:
        yield f"<th><button>{escape(heading)}</button></th>"
    yield "</tr></thead>\n<tbody>\n"
    for rank, row in enumerate(rows):
        yield f'<tr data-flags="{",".join(_flags(row.result))}" data-verdict="{row.verdict or _UNREVIEWED}">'
        yield _cell(rank, "picture", _picture(jpeg_of(row)))
        yield _cell(row.result.title, "scan", *_about(row))
        yield from (_organ_cell(row, organ) for organ in organs)
        yield _ratio_cell(row.result) * has_ratio + "</tr>\n"
    yield "</tbody>\n</table>\n"


def _flags(record: ScanRecord) -> list[str]:
    found = [flag for flag in (CHECK_THIS, PARTIAL) if any(flag in organ.flags for organ in record.organs.values())]
    return found + [_NOT_FOUND] * bool(record.not_found) or [_NO_FLAG]


def _choice(name: str, values: Sequence[str], counts: Counter[str]) -> str:
    options = "".join(f'<option value="{value}">{value} ({counts[value]})</option>' for value in values)
    return f'<label>{name} <select name="{name.lower()}"><option value="">any</option>{options}</select></label>'


def _tag(text: str) -> str:
    return f'<span class="tag {escape(text.replace(" ", "-"))}">{escape(text)}</span>'


def _small(text: str) -> str:
    return text and f"<small>{escape(text)}</small>"


def _cell(key: str | float | None, kind: str, *lines: str) -> str:
    """`key` is what its column is sorted by."""
    content = "".join(f"<p>{line}</p>" for line in lines if line)
    return f'<td class="{kind}" data-key="{escape(json.dumps(key))}">{content}</td>'


def _picture(jpeg: bytes | None) -> str:
    if jpeg is None:
        return _small("The picture is missing.")
    source = f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"
    return f'<button title="Enlarge"><img alt="Three slices with the outlines" src="{source}"></button>'


def _about(row: Row) -> list[str]:
    record, automatic = row.result, _links(row.automatic) if row.review else ""
    return [
        f"<b>{escape(record.title)}</b> {_tag(row.verdict or _UNREVIEWED)}",
        _small(record.message),
        _small(f"Modality: {record.modality}. Model: {record.model or 'none'}."),
        f"<small>Files: {_links(record)}</small>",
        automatic and f"<small>Automatic result: {automatic}</small>",
    ]


def _links(record: ScanRecord) -> str:
    def link(path: str) -> str:
        ending = path.rpartition("/")[2].removeprefix(record.name).lstrip("_")
        return f'<a href="./{quote(path, errors="replace")}">{escape(ending)}</a>'

    return ", ".join(map(link, (*record.segmentations, *record.other_files)))


def _organ_cell(row: Row, name: str) -> str:
    record, organ, before = row.result, row.result.organs.get(name), row.automatic.organs.get(name)
    was = _small(f"automatic: {before.volume_ml:.0f} ml") if before and name in row.corrected else ""
    if organ is None:
        return _cell(None, "figures", _tag(_NOT_FOUND) * (name in record.not_found), was)
    lines = [
        f"<b>{organ.volume_ml:.0f} ml</b>",
        " ".join(map(_tag, (*organ.flags, *[_CORRECTED] * organ.corrected))),
        was,
    ]
    if organ.volume_range_ml:
        lines.append(_small("95 % range {:.0f} to {:.0f}".format(*organ.volume_range_ml)))
    if organ.median_intensity is not None:
        lines.append(_small(f"median {organ.median_intensity:.4g} {record.intensity_unit}".strip()))
    if organ.craniocaudal_mm is not None:
        lines.append(_small(f"length {organ.craniocaudal_mm:.0f} mm"))
    if organ.expected_error_mm is not None:
        lines.append(_small(f"outline about {organ.expected_error_mm:.1f} mm off on average"))
    return _cell(round(organ.volume_ml, 1), "figures", *lines)


def _ratio_cell(record: ScanRecord) -> str:
    if (both := record.liver_to_spleen) is None:
        return _cell(None, "figures")
    ratio = "" if both.ratio is None else f"<b>{both.ratio:.2f}</b>"
    lines = (
        f"liver {both.liver_hu:.0f} HU",
        f"spleen {both.spleen_hu:.0f} HU",
        f"difference {both.difference_hu:+.0f} HU",
    )
    return _cell(both.ratio, "figures", ratio, *map(_small, lines))
