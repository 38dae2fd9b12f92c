"""Finding every scan in a folder and below it."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from deepaction.batch.record import ScanRecord, Status
from deepaction.errors import InputError
from deepaction.files.batch_folder import ScansNotFound, ScanSource, is_batch_folder
from deepaction.files.dicom import DicomTree, SeriesFiles, modalities_in_archive, series_among
from deepaction.files.images import count_frames, data_files, image_stem
from deepaction.geometry.volume import UNSTATED, Volume

_MAX_STEM = 50  # characters, of up to 4 bytes each


@dataclass(frozen=True)
class FoundScan:
    """A scan's record, and where to read it from."""

    record: ScanRecord
    root: Path
    source: ScanSource = field(default_factory=ScanSource)

    def read(self) -> Volume:
        return self.source.read(self.root)

    def ended(self, status: Status, message: str) -> "FoundScan":
        """A copy whose record has this status."""
        return replace(self, record=replace(self.record, status=status, message=message))


def find_scans(root: Path, modality: str | None = None, below: str = "") -> list[FoundScan]:
    """Every scan, or those `below` a relative path, in the order of their paths.

    One that is not a 3D CT or MRI, or not of `modality`, is skipped.
    """
    found, tree = [], DicomTree()
    for folder, files in _walk(root / below):
        if files is None:
            found.append(FoundScan(_new_record(root, folder), root).ended("failed", "The folder cannot be opened."))
            continue
        others = []
        for path in files:
            if image_stem(path):
                found += _in_file(root, path, [""] * (count_frames(path) if os.path.isfile(path) else 1))
            elif path.suffix.lower() == ".zip":
                found += _in_archive(root, path)
            else:
                others.append(path)
        if damaged := tree.add_folder(others):
            message = f"Damaged or unreadable DICOM files, {len(damaged)} in all. Copy or export them again."
            found.append(FoundScan(_new_record(root, damaged[0]), root).ended("failed", message))
    found += _numbered([scan for group in tree.groups() for scan in _in_group(root, group)])
    found = [_unless_other_modality(scan, [modality] if modality else ["CT", "MR"]) for scan in found]
    return sorted(found, key=lambda scan: (scan.record.path, scan.record.series or 0))


def source_of(record: ScanRecord, root: Path) -> ScanSource:
    """Where a recorded scan is now. Raises ScansNotFound if its series is gone."""
    if not record.path.endswith("/"):
        return ScanSource(record.path, number=record.series)
    for scan in find_scans(root, below=record.path):
        if scan.record.name == record.name:
            return scan.source
    raise ScansNotFound(f"The scan {record.title} is no longer in {root}.")


def _walk(folder: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[Path, list[Path] | None]]:
    """Each folder with its files, or None if it cannot be listed. Links are followed, but not in a circle."""
    real = os.path.realpath(folder)
    if real in above or (above and is_batch_folder(folder)):
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder, None
        return
    yield folder, [path for path in entries if not os.path.isdir(path)]
    for path in filter(os.path.isdir, entries):
        yield from _walk(path, (*above, real))


def _in_file(root: Path, path: Path, modalities: Sequence[str]) -> Iterator[FoundScan]:
    files = data_files(path) if os.path.isfile(path) else [path]
    for number, modality in enumerate(modalities, 1):
        series = number if len(modalities) > 1 else None
        record = replace(_new_record(root, path, files, str(number)), series=series, modality=modality)
        yield FoundScan(record, root, ScanSource(record.path, number=series))


def _in_archive(root: Path, path: Path) -> list[FoundScan]:
    try:
        scans = list(_in_file(root, path, modalities_in_archive(path)))
    except InputError as error:
        return [FoundScan(_new_record(root, path), root).ended("failed", without_root(error, root))]
    return scans or [
        FoundScan(_new_record(root, path), root).ended("skipped", "No 3D DICOM series. Unpack it if it holds scans.")
    ]


def _in_group(root: Path, group: SeriesFiles) -> Iterator[FoundScan]:
    parts = len(series_among(group.paths)[0])
    for part in range(1, max(parts, 1) + 1):
        # Groups may share a UID and a common folder, but not the folder that they begin in.
        record = _new_record(
            root, group.folder, group.paths, f"{group.uid} {group.paths[0].parent.relative_to(root)} {part}"
        )
        source = ScanSource(None, tuple(path.relative_to(root).as_posix() for path in group.paths), part)
        scan = FoundScan(replace(record, modality=group.modality), root, source)
        yield scan if parts else scan.ended("skipped", "Not a 3D series.")


def _numbered(scans: list[FoundScan]) -> Iterator[FoundScan]:
    """Number the series of each folder that has several."""
    totals, seen = Counter(scan.record.path for scan in scans if scan.record.status == "waiting"), Counter[str]()
    for scan in scans:
        if scan.record.status == "waiting" and totals[scan.record.path] > 1:
            seen[scan.record.path] += 1
            scan = replace(scan, record=replace(scan.record, series=seen[scan.record.path]))
        yield scan


def _unless_other_modality(scan: FoundScan, wanted: Sequence[str]) -> FoundScan:
    if scan.record.modality.upper() in (*wanted, *UNSTATED):
        return scan
    return scan.ended("skipped", f"The series is not {' or '.join(wanted)}.")


def _new_record(root: Path, path: Path, files: Sequence[Path] = (), which: str = "") -> ScanRecord:
    """Its name depends on no other scan, and is unique also where a file system ignores letter case."""
    relative = path.relative_to(root)
    shown = relative.as_posix() + "/" * os.path.isdir(path)  # without it, a spreadsheet reads MAR1 as a date
    stem = re.sub(r"[^\w-]+", "_", str(relative.parent / (image_stem(path) or relative.name)))[-_MAX_STEM:]
    states = [(os.path.relpath(file, root), _state(file)) for file in files]
    return ScanRecord(shown, None, f"{stem.strip('_-') or 'scan'}-{_digest((shown, which))[:12]}", _digest(states))


def _state(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _digest(data: object) -> str:
    return hashlib.sha256(ascii(data).encode()).hexdigest()


def without_root(message: object, root: Path) -> str:
    """The table gives relative paths only: the folders above may name a patient or a user."""
    return str(message).replace(f"{root}{os.sep}", "").replace(str(root), ".")
