"""Landmark tables from Slicer, navigation systems and spreadsheets, and the unit and axes that their text names."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice, product

from deepaction.errors import InputError

FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SLICER_3_COLUMNS = "label,x,y,z,sel,vis"
_AXES = {"RAS": ("r", "a", "s"), "LPS": ("l", "p", "s"), None: ("x", "y", "z")}
_LABEL_HEADINGS = ("label", "name", "landmark", "point", "id")
_SUMMARY_LABELS = ("total", "sum", "mean", "average")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NO_AXIS = re.compile(r"\W*[a-z][\W_]+(n|no|nr|num|number|id|value)\b", re.IGNORECASE)  # S.No, S/N, p-value
_BOTH_ENDS = re.compile(r"\W*(r\W+l|l\W+r|a\W+p|p\W+a|s\W+i)(?![a-z])", re.IGNORECASE)  # an axis, but no direction
_DATE_OR_TRUTH = re.compile(r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\d\W]*", re.I)
_FCSV_STATUS_AT, _FCSV_UNPLACED = 14, ("0", "1", "3")  # undefined, preview, missing; no header names this cell

Line = tuple[int, list[str]]  # a line's number and its cells
_FILE_NAME = re.compile(r"(?i)\S+\.(nii|mnc|nrrd|mha|mhd|dcm|csv|fcsv|tag)\b\S*")

_UNITS = r"[cµμ]m|(?-i:cms)|microns?|(?:[cz]enti|deci|micro|nano)?m[eè]t(?:er|re)s?|inch(?:es)?|px|pixels?|vox(?:els?)?"
_ABOUT = r"unit|einheit|coord|position|landmark|point|length"
_OTHER_UNIT = re.compile(
    rf"""(?ix)
    (?<![a-z\d]) (?<!\d\ ) (?<!from\ ) ({_UNITS}) (?![a-z]) (?!\W*(?:size|spacing))  # not "3 cm tumour" or "voxel size"
    | units? \W+ 1\ ({_UNITS}) \b                             # "Unit: 1 cm"
    | (?:{_ABOUT}) .*? [\W_] ([dnu]?m) (?![\w'-]|\.\ \w)      # elsewhere "(M)" may be the patient's sex
    | (?:{_ABOUT}) .*? [(\[/_:=] \ ? (in) \W* $
    | (?:\bin\ |\[) ([dnu]?m) \b (?!\.\ \w)                   # "in m", "[m]"
    """
)

_SYSTEM = re.compile(r"(?:(?<![A-Za-z])(?i:ras|lps|ijk)|(?<![A-Z])[LR][AP][SI])(?![A-Za-z])")
_BETWEEN_AXES = r"[^\w.]+ (?:[xyz][\W_]+)?"
_SPELLED_SYSTEM = re.compile(  # "L-P-S" or "x (left), y (posterior), z (superior)", but no part of the body
    rf"""(?ix)
    (?<![a-z]) (left|right|(?-i:[LR])) {_BETWEEN_AXES} (anterior|posterior|(?-i:[AP])) {_BETWEEN_AXES}
    (superior|inferior|(?-i:[SI])) \b (?!\ (?!coord|system|space|frame|in\ )[a-z])
    """
)
_OTHER_SYSTEM = re.compile(r"(?i)\b(from|not) \w+")  # "converted from RAS"
_STATED_SYSTEM = re.compile(r"(?i)\W*coordinate[ _]?system[\s=:,]*(\w+)")
_OLD_SYSTEMS = {"0": "RAS", "1": "LPS", "2": "IJK"}


class UnknownCoordinateSystem(InputError):
    """The file does not say whether it is in RAS or LPS. Ask the user, and read it again."""


def as_text(label: str) -> str:
    """A label that a spreadsheet will take for neither a formula, a number nor a date."""
    return label if not label or (label[0].isalpha() and not _DATE_OR_TRUTH.fullmatch(label)) else "'" + label


def read_table(text: str, is_fcsv: bool) -> tuple[list[list[float]], list[str], set[str]]:
    """Coordinates, labels, and the coordinate systems that the file names."""
    is_slicer_3 = is_fcsv and bool(re.search(r"(?im)^\W*(fiducial list file|columns\W+label\W+x\W+y\W+z\W+sel)", text))
    text = re.sub(r"^(\"?)#\s*columns\s*=\s*", r"\1", text, flags=re.IGNORECASE | re.MULTILINE)
    # The right separator is the one that yields the most numbers; a comma may also be a decimal mark.
    splits = [_rows(text, separator) for separator in ";\t,|"]
    rows = max(splits, key=lambda rows: (_rows_with_a_point(rows), max((len(row[1]) for row in rows), default=0)))
    headings, body = _headings_and_body(rows, is_fcsv, is_slicer_3)
    system, axes = _axis_columns(headings) or (None, [])
    names = [_plain(heading) for heading in headings]
    label_at = next((names.index(name) for name in _LABEL_HEADINGS if name in names), None if 0 in axes else 0)
    body = [row for row in (_unbroken(body) if is_fcsv else body) if not _is_note(row, headings, axes)]

    lines = {line for line, _ in body}
    notes = [", ".join(filter(None, cells)) for line, cells in rows if line not in lines and cells != headings]
    if is_slicer_3:  # always RAS mm, whatever its list is named
        systems = {"RAS"}
    else:
        others = [] if is_fcsv else [n for n in range(len(headings)) if n not in axes and n != label_at]
        columns = [(headings[n], ["".join(cells[n : n + 1]) for _, cells in body]) for n in others]
        own_headings = [heading for n, heading in enumerate(headings) if n not in others]
        systems = check_notes(notes, own_headings, columns) | ({system} if system else set())

    points, labels = [], []
    for line, cells in body:
        if not is_fcsv and any(cells[len(headings) :]):
            raise InputError(f"line {line} has more cells than the header: is a comma in a label or number unquoted?")
        cells = cells + [""] * len(headings)
        undefined = "defined" in names and cells[names.index("defined")] == "0"
        if undefined or (is_fcsv and "".join(cells[_FCSV_STATUS_AT:][:1]) in _FCSV_UNPLACED):
            raise InputError(f"the point in line {line} has not been placed: place it or delete it.")
        points.append([_number(cells[n], line, names[n]) for n in axes])
        label = "" if label_at is None else cells[label_at]
        if summary := next((cell for cell in (label, cells[0]) if cell.lower() in _SUMMARY_LABELS), None):
            raise InputError(f"line {line} looks like a {summary} row and not a landmark: delete or rename it.")
        labels.append(label if is_fcsv else label.removeprefix("'"))
    return points, labels, systems


def _headings_and_body(rows: list[Line], is_fcsv: bool, is_slicer_3: bool) -> tuple[list[str], list[Line]]:
    if header := next((row for row in rows if _axis_columns(row[1])), None):
        return header[1], rows[rows.index(header) + 1 :]
    rows = [row for row in rows if not row[1][0].startswith("#") or (not is_fcsv and _is_numbered(row))]
    return ((_SLICER_3_COLUMNS if is_slicer_3 else FCSV_COLUMNS).split(","), rows) if is_fcsv else _without_header(rows)


def _unbroken(rows: list[Line]) -> list[Line]:
    """Slicer keeps the carriage return of a Windows file in a point's last text, and writes the status after it."""
    whole: list[Line] = []
    for line, cells in rows:
        if whole and len(whole[-1][1]) >= _FCSV_STATUS_AT and re.fullmatch(r"(,\d,\d)+,*", ",".join(cells)):
            whole[-1] = whole[-1][0], whole[-1][1][:_FCSV_STATUS_AT] + cells[1:]
        else:
            whole.append((line, cells))
    return whole


def _is_note(row: Line, headings: list[str], axes: list[int]) -> bool:
    """A comment, the header once more, or a row of units."""
    cells = row[1]
    is_units = all(re.fullmatch(r"\W*mm\W*", "".join(cells[n : n + 1]), re.IGNORECASE) for n in axes)
    return cells == headings or is_units or (cells[0].startswith("#") and not _rows_with_a_point([row]))


def _rows(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not a row of a table.") from error
    return [row for row in rows if any(row[1])]


def _rows_with_a_point(rows: list[Line]) -> int:
    return sum(sum(bool(_NUMBER.fullmatch(_bare(cell))) for cell in cells) >= 3 for _, cells in rows)


def _is_numbered(row: Line) -> bool:
    """`#1,4,5,6` is a landmark and no comment."""
    return bool(re.match(r"#\w", row[1][0]) and _rows_with_a_point([row]))


def _plain(heading: str) -> str:
    """`X (mm)`, `x_RAS` and `# x` are all `x`."""
    return "".join(re.findall(r"[a-z]+", heading.lower())[:1])


def _axis_columns(cells: list[str]) -> tuple[str | None, list[int]] | None:
    names = ["" if _NO_AXIS.match(cell) else _plain(cell) for cell in cells]
    for system, axes in _AXES.items():
        if all(axis in names for axis in axes):
            candidates = product(*([n for n, name in enumerate(names) if name == axis] for axis in axes))
            sets = [list(one) for one in islice(candidates, 1000)]
            if len(sets) > 1:  # `x, y, z` beside `X-ray`: the headings of one set differ by their letter alone
                sets = [one for one in sets if len({re.sub("[a-z]", "", cells[n].lower(), count=1) for n in one}) == 1]
            if len(sets) != 1:
                raise InputError("it has several sets of coordinate columns: keep one.")
            columns = sets[0]
            return None if any(_BOTH_ENDS.match(cells[n]) for n in columns) else system, columns
    return None


def _without_header(rows: list[Line]) -> tuple[list[str], list[Line]]:
    """Only three numbers, alone or after a label that is no number, are unambiguous."""
    first = next((row for row in rows if _rows_with_a_point([row])), None)
    shape = [bool(_NUMBER.fullmatch(_bare(cell))) for cell in first[1]] if first else []
    before = rows[: rows.index(first)] if first else []
    if shape not in ([True] * 3, [False, True, True, True]) or any(sum(map(bool, cells)) > 2 for _, cells in before):
        raise InputError(
            "expected a header such as label,r,a,s (for RAS) or label,l,p,s (for LPS), and then the points."
        )
    return ["label", "x", "y", "z"][-len(shape) :], rows[len(before) :]


def _bare(cell: str) -> str:
    return cell.replace("−", "-").removesuffix("mm").rstrip()


def _number(cell: str, line: int, name: str) -> float:
    plain = _bare(cell)
    if not _NUMBER.fullmatch(plain):
        raise InputError(f"line {line} should have a number for {name}, got {cell!r}.")
    return float(plain.replace(",", "."))


def check_notes(
    notes: Sequence[str], headings: Sequence[str] = (), columns: Sequence[tuple[str, list[str]]] = ()
) -> set[str]:
    """Refuse any unit but mm, and return the coordinate systems that are named.

    `headings` are those of the labels and coordinates. `columns` are all the others, each with its cells.
    """
    xyz = ", ".join(heading for heading in headings if re.match(r"(?i)\W*[xyz]", heading))
    in_table = [*headings, xyz, *(text for column in columns for text in _notes_in_column(*column))]
    notes = [_FILE_NAME.sub("", note) for note in (*notes, *(f"position ({text})" for text in in_table))]
    for note in notes:
        if unit := _OTHER_UNIT.search(note):
            raise InputError(f"its unit must be mm, got {unit[unit.lastindex or 0]}.")
    return set(filter(None, map(_system_in, notes)))


def _notes_in_column(heading: str, cells: list[str]) -> list[str]:
    """Those of its texts that are about the coordinates. A column that is headed as the unit may hold mm alone."""
    texts = [*dict.fromkeys(filter(None, cells))]
    if re.match(r"(?i)\W*(units?|uom)\b", heading):
        for text in texts:
            if not re.fullmatch(r"(?i)\W*(mm|millimet(er|re)s?)\W*", text):
                raise InputError(f"its unit must be mm, got {text}.")
    if re.search(r"(?i)unit|einheit|coord|system|space|frame", heading):
        return [heading, *texts] if re.match(r"(?i)\W*(unit|coord)", heading) else texts
    name_alone = rf"(?!CM$)\W*(in )?((?i:{_UNITS})|RAS|LPS)\W*"  # CM are someone's initials
    return [text for text in texts or [heading] if re.fullmatch(name_alone, text)]


def _system_in(note: str) -> str | None:
    """None if it names several."""
    note = _SPELLED_SYSTEM.sub(lambda found: "".join(word[0] for word in found.groups()).upper(), note)
    named = {name.upper() for name in _SYSTEM.findall(_OTHER_SYSTEM.sub("", note))}
    if not named and (stated := _STATED_SYSTEM.match(note)):
        return _OLD_SYSTEMS.get(stated[1], stated[1].upper())
    return named.pop() if len(named) == 1 else None
