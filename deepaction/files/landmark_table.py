"""Landmarks as rows of text, the way Slicer, navigation systems and spreadsheets save them."""

import csv
import io
import re

from deepaction.errors import InputError

_AXES = {"RAS": ("r", "a", "s"), "LPS": ("l", "p", "s"), None: ("x", "y", "z")}
_LABEL_HEADINGS = ("label", "name", "landmark", "point", "id")
_SUMMARY_LABELS = ("total", "sum", "mean", "average")
_OLD_SYSTEMS = {"0": "RAS", "1": "LPS", "2": "IJK"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_OTHER_UNITS = r"cm|um|µm|px|pixels?|vox(?:els?)?|inch(?:es)?|(?:centi|micro)?met(?:er|re)s?"
_UNIT_IN_TITLE = re.compile(rf"(?:\bunits?\W+(?=m\b)|(?:\bunits?\W+|\bin\s+|[(\[])(?!m\b))(m|{_OTHER_UNITS})\b", re.I)
_BOTH_ENDS = re.compile(r"\W*(r\W+l|l\W+r|a\W+p|p\W+a|s\W+i)(?![a-z])", re.IGNORECASE)  # an axis, but no direction
_DATE_OR_TRUTH = re.compile(r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\d\W]*", re.I)
_FCSV_STATUS_AT, _FCSV_UNPLACED = 14, ("0", "1", "3")  # undefined, preview, missing; no header names this cell

Row = tuple[int, list[str]]  # a line's number and its cells


class UnknownCoordinateSystem(InputError):
    """The file does not say whether it is in RAS or LPS. Ask the user, and read it again."""


def as_text(label: str) -> str:
    """A label that a spreadsheet will take for neither a formula, a number nor a date."""
    return label if not label or (label[0].isalpha() and not _DATE_OR_TRUTH.fullmatch(label)) else "'" + label


def read_table(text: str, default_header: str | None) -> tuple[list[list[float]], list[str], str | None]:
    """Coordinates, labels, and the coordinate system if the file names one. `default_header` is for .fcsv."""
    named = re.findall(r"^\W*coordinate[ _]?system[\s=:,;\"]*(\w+)", text, re.IGNORECASE | re.MULTILINE)
    systems = {_OLD_SYSTEMS.get(name, name.upper()) for name in named}
    text = re.sub(r"^(\"?)#\s*columns\s*=\s*", r"\1", text, flags=re.IGNORECASE | re.MULTILINE)
    # The right separator is the one that yields the most numbers; a comma may also be a decimal mark.
    splits = [_rows(text, separator) for separator in ";\t,|"]
    rows = max(splits, key=lambda rows: (_rows_with_a_point(rows), max((len(row[1]) for row in rows), default=0)))
    titles = [" ".join(row[1]) for row in rows if not _rows_with_a_point([row]) and not _axis_columns(row[1])]
    header = next((row for row in rows if _axis_columns(row[1])), None)
    if header:
        headings, rows = header[1], rows[rows.index(header) + 1 :]
    else:
        rows = [row for row in rows if not row[1][0].startswith("#") or (not default_header and _is_numbered(row))]
        headings, rows = (default_header.split(","), rows) if default_header else _without_header(rows)
    system, axes = _axis_columns(headings) or (None, [])
    systems |= {system} - {None} | {word.upper() for n in axes for word in re.findall("(?i)ras|lps", headings[n])}
    if len(systems) > 1:
        raise InputError("it names two different coordinate systems.")
    in_heading = re.search(rf"(?i)[\s(\[_](m|{_OTHER_UNITS})\b", headings[axes[0]])
    if unit := in_heading or next(filter(None, map(_UNIT_IN_TITLE.search, titles)), None):
        raise InputError(f"its unit must be mm, got {unit[1]}.")
    names = [_plain(heading) for heading in headings]
    label_at = next((names.index(name) for name in _LABEL_HEADINGS if name in names), None if 0 in axes else 0)

    points, labels = [], []
    for line, cells in rows:
        if cells == headings or (cells[0].startswith("#") and not _rows_with_a_point([(line, cells)])):
            continue
        if not default_header and any(cells[len(headings) :]):
            raise InputError(f"line {line} has more cells than the header: is a comma in a label or number unquoted?")
        cells = cells + [""] * len(headings)
        undefined = "defined" in names and cells[names.index("defined")] == "0"
        if undefined or (default_header and "".join(cells[_FCSV_STATUS_AT:][:1]) in _FCSV_UNPLACED):
            raise InputError(f"the point in line {line} has not been placed: place it or delete it.")
        points.append([_number(cells[n], line, names[n]) for n in axes])
        label = "" if label_at is None else cells[label_at]
        if summary := next((cell for cell in (label, cells[0]) if cell.lower() in _SUMMARY_LABELS), None):
            raise InputError(f"line {line} looks like a {summary} row and not a landmark: delete or rename it.")
        labels.append(label if default_header else label.removeprefix("'"))
    return points, labels, next(iter(systems), None)


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not a row of a table.") from error
    return [row for row in rows if any(row[1])]


def _rows_with_a_point(rows: list[Row]) -> int:
    return sum(sum(bool(_NUMBER.fullmatch(cell.replace("−", "-"))) for cell in cells) >= 3 for _, cells in rows)


def _is_numbered(row: Row) -> bool:
    """`#1,4,5,6` is a landmark and no comment."""
    return bool(re.match(r"#\w", row[1][0]) and _rows_with_a_point([row]))


def _plain(heading: str) -> str:
    """`X (mm)`, `x_RAS` and `# x` are all `x`."""
    return "".join(re.findall(r"[a-z]+", heading.lower())[:1])


def _axis_columns(cells: list[str]) -> tuple[str | None, list[int]] | None:
    names = [_plain(cell) for cell in cells]
    for system, axes in _AXES.items():
        if all(axis in names for axis in axes):
            if any(names.count(axis) > 1 for axis in axes):
                raise InputError("it has several sets of coordinate columns: keep one.")
            columns = [names.index(axis) for axis in axes]
            return None if any(_BOTH_ENDS.match(cells[n]) for n in columns) else system, columns
    return None


def _without_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Only three numbers, alone or after a label that is no number, are unambiguous."""
    first = next((row for row in rows if _rows_with_a_point([row])), None)
    shape = [bool(_NUMBER.fullmatch(cell)) for cell in first[1]] if first else []
    before = rows[: rows.index(first)] if first else []
    if shape not in ([True] * 3, [False, True, True, True]) or any(sum(map(bool, cells)) > 2 for _, cells in before):
        raise InputError(
            "expected a header such as label,r,a,s (for RAS) or label,l,p,s (for LPS), and then the points."
        )
    return ["label", "x", "y", "z"][-len(shape) :], rows[len(before) :]


def _number(cell: str, line: int, name: str) -> float:
    plain = cell.replace("−", "-")
    if not _NUMBER.fullmatch(plain):
        raise InputError(f"line {line} should have a number for {name}, got {cell!r}.")
    return float(plain.replace(",", "."))
