"""Landmark files: Slicer's .mrk.json and .fcsv, MNI .tag, CSV and TSV. In memory landmarks are always RAS mm."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepaction.errors import InputError
from deepaction.files.landmark_table import FCSV_COLUMNS, UnknownCoordinateSystem, as_text, check_notes, read_table
from deepaction.files.output import PathLike, whole_file
from deepaction.geometry.transform import LPS_TO_RAS, transform_points

__all__ = ["Landmarks", "UnknownCoordinateSystem", "landmark_ending", "read_landmarks", "write_landmarks"]

_ENDINGS = (".json", ".fcsv", ".tag", ".csv", ".tsv")
# Slicer recognises its format by this address. Nothing is fetched.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points, and a label for each."""

    points: np.ndarray  # (N, 3) RAS mm
    labels: Sequence[str]


def landmark_ending(path: PathLike) -> str:
    """The ending that decides a landmark file's format. Raises InputError for an unknown one."""
    ending = Path(path).suffix.lower()
    if ending not in _ENDINGS:
        raise InputError(f"{path} is no landmark file: its name must end in .mrk.json, .fcsv, .tag, .csv or .tsv.")
    return ending


def read_landmarks(path: PathLike, coordinates: str | None = None, *, second_volume: bool = False) -> Landmarks:
    """Read a landmark file into RAS mm.

    Args:
        path: A .mrk.json, .fcsv, .tag, .csv or .tsv file.
        coordinates: "RAS" or "LPS", for a file that does not say.
        second_volume: Take each point's second place, from a .tag file that holds it in two volumes.

    Raises:
        UnknownCoordinateSystem: Neither the file nor `coordinates` names the system.
        InputError: The file is faulty, is not in mm, or contradicts `coordinates`.
    """
    ending = landmark_ending(path)
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        if ending == ".json":
            rows, labels, stated = _read_markups(text)
        elif ending == ".tag":
            rows, labels, stated = _read_tag(text, second_volume)
        else:
            rows, labels, stated = read_table(text, is_fcsv=ending == ".fcsv")
        points = np.array(rows, dtype=float).reshape(-1, 3)
        if not len(points):
            raise InputError("it holds no landmarks.")
        if not np.isfinite(points).all():
            raise InputError("a coordinate is not a finite number.")
        if _coordinate_system(stated, coordinates) == "LPS":
            points = transform_points(LPS_TO_RAS, points)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {path}: save it as UTF-8 text.") from error
    except InputError as error:
        raise type(error)(f"Cannot read {path}: {error}") from error
    return Landmarks(points, labels)


def write_landmarks(
    path: PathLike, landmarks: Landmarks, columns: Mapping[str, Sequence[object]] | None = None
) -> None:
    """Write the format that the ending names. Raises InputError for an unknown one, or if writing fails.

    `columns` hold one value for each landmark. Formats without columns get them as a description or comment.
    """
    ending, columns = landmark_ending(path), columns or {}
    ras, labels = landmarks.points.round(6).tolist(), landmarks.labels
    lps = transform_points(LPS_TO_RAS, landmarks.points).round(6).tolist()
    notes = ["; ".join(f"{name} {values[n]}" for name, values in columns.items()) for n in range(len(ras))]
    text = io.StringIO()
    table = csv.writer(text, delimiter="\t" if ending == ".tsv" else ",", lineterminator="\n")
    if ending == ".json":
        points = [
            {"id": str(n), "label": label, "description": note, "position": point, "positionStatus": "defined"}
            for n, (label, note, point) in enumerate(zip(labels, notes, lps, strict=True), 1)
        ]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": points}
        text.write(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2, ensure_ascii=False) + "\n")
    elif ending == ".fcsv":
        text.write(f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {FCSV_COLUMNS}\n")
        for n, (label, note, point) in enumerate(zip(labels, notes, lps, strict=True), 1):
            table.writerow([n, *point, 0, 0, 0, 1, 1, 1, 0, label, note, ""])
    elif ending == ".tag":
        text.write("MNI Tag Point File\nVolumes = 1;\n")
        text.writelines(f"% Point {n}: {note}\n" for n, note in enumerate(notes, 1) if note)
        # The format has no way to write a quotation mark or a line break within a label.
        quoted = (" ".join(label.replace('"', "'").splitlines()) for label in labels)
        rows = [f'\n {x:.6f} {y:.6f} {z:.6f} "{label}"' for (x, y, z), label in zip(ras, quoted, strict=True)]
        text.write(f"\nPoints ={''.join(rows)};\n")
    else:
        table.writerow(["label", "r", "a", "s", *columns])
        for label, point, *values in zip(labels, ras, *columns.values(), strict=True):
            table.writerow([as_text(label), *point, *values])
    with whole_file(path) as scratch:
        scratch.write_text(text.getvalue(), encoding="utf-8", newline="")


def _coordinate_system(named: set[str], asked: str | None) -> str:
    if len(named) > 1:
        raise InputError(f"it names two different coordinate systems, {' and '.join(sorted(named))}.")
    stated, asked = next(iter(named), None), asked and asked.upper()
    if stated and asked and stated != asked:
        raise InputError(f"it says that it is in {stated}, but {asked} was asked for.")
    system = stated or asked
    if not system:
        raise UnknownCoordinateSystem(
            "it does not say whether its points are RAS or LPS. Head the columns r,a,s or l,p,s, or give --coordinates."
        )
    if system not in ("RAS", "LPS"):
        raise InputError(f"the coordinate system must be RAS or LPS, got {system}.")
    return system


def _read_markups(text: str) -> tuple[list[list[float]], list[str], set[str]]:
    try:
        rows, labels, systems = [], [], set()
        for markup in json.loads(text)["markups"]:
            systems.add(markup.get("coordinateSystem", "LPS").upper())  # the schema's default
            unit = markup.get("coordinateUnits", "mm")
            if (unit if isinstance(unit, str) else unit[0]) != "mm":
                raise InputError(f"its unit must be mm, got {unit}.")
            for point in markup.get("controlPoints", []):
                labels.append(str(point.get("label") or ""))
                if point.get("positionStatus", "").lower() in ("undefined", "preview", "missing"):
                    raise InputError(f"the point {labels[-1]!r} has not been placed: place it or delete it.")
                x, y, z = map(float, point["position"])
                rows.append([x, y, z])
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"it is not valid JSON at line {error.lineno}.") from error
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError("expected Slicer's markups, each control point with a position of three numbers.") from error
    return rows, labels, systems


def _read_tag(text: str, second_volume: bool) -> tuple[list[list[float]], list[str], set[str]]:
    comments = [found[1] for found in re.finditer(r'"[^"\n]*"|[%#](.*)', text) if found[1]]
    systems = {"RAS"} | check_notes(comments)
    text = re.sub(r'("[^"\n]*")|[%#].*', lambda found: found[1] or "", text)
    head = re.search(r"Volumes\s*=\s*([12])\s*;.*?Points\s*=", text, re.IGNORECASE | re.DOTALL)
    if not head:
        raise InputError('expected an MNI tag file, with "Volumes = 1;" or "Volumes = 2;" and then "Points =".')
    body, count = text[head.end() :].rstrip(), 3 * int(head[1])
    if not body.endswith(";"):
        raise InputError("the points do not end in a semicolon, so the file may be cut short.")
    rows, labels = [], []
    for number, line in enumerate(body[:-1].split("\n"), text[: head.end()].count("\n") + 1):
        figures, _, label = line.partition('"')
        words = figures.split()
        if not words:
            continue
        if not label and len(words) in (count + 1, count + 4) and not re.fullmatch(r"[+-]?\d*[.,]\d.*", words[-1]):
            label = words.pop()
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        if len(values) not in (count, count + 3):  # a weight, a structure and a patient may follow
            raise InputError(f"line {number} should hold {count} coordinates, got {line.strip()!r}.")
        rows.append(values[count - 3 : count] if second_volume else values[:3])
        labels.append(label.partition('"')[0])
    return rows, labels, systems
