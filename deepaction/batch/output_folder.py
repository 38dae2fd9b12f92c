"""The output folder, which holds all that a batch needs to resume."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from deepaction.batch.record import ScanRecord
from deepaction.errors import InputError
from deepaction.files.output import new_folder, write_json
from deepaction.schema import build

SETTINGS_FILE = "deepaction-batch.json"  # also marks the folder, so that no batch takes its labelmaps for scans
_MADE_BY = "Made by DeepAction"
TABLE, PAGE, RESULTS, _PROGRESS, _SUPERSEDED = "volumes.csv", "index.html", "segmentations", "progress", "superseded"


@dataclass(frozen=True)
class OutputFolder:
    folder: Path

    @contextmanager
    def claimed(self, scans: Path, settings: dict[str, Any]) -> Iterator[None]:
        """Lock the folder for one run.

        Raises InputError unless it is unused, or was begun with the same scans and settings.
        """
        self._require_apart_from(scans)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another batch is writing to {self.folder}: wait for it, or stop it.") from error
        except OSError as error:
            raise InputError(f"Cannot write to the folder {self.folder}: {error.strerror}.") from error
        with lock:
            # Both ways to name the scans' folder are kept, so that the results can move alone or along with it.
            places = [str(scans), os.path.relpath(scans, self.folder) if scans.drive == self.folder.drive else None]
            taken = [name for name in (TABLE, PAGE, RESULTS, _PROGRESS) if (self.folder / name).exists()]
            if taken and not (self.folder / SETTINGS_FILE).exists():
                raise InputError(f"{self.folder} already holds {taken[0]}, which no batch made: choose another folder.")
            if RESULTS in taken or _PROGRESS in taken:  # without results, the settings may still change
                self._resume(places, settings)
            write_json(self.folder / SETTINGS_FILE, {"scans": places, "settings": settings})
            for pattern in ("", f"{RESULTS}/", f"{_PROGRESS}/"):  # what a killed run was writing
                for scratch in self.folder.glob(pattern + ".deepaction-*"):
                    shutil.rmtree(scratch, ignore_errors=True)
            yield

    def finished(self, record: ScanRecord) -> ScanRecord | None:
        """The scan's saved record, if the scan has not changed since and all its outputs are there."""
        try:
            recorded = build(ScanRecord, json.loads(self._record_file(record).read_bytes()))
        except (OSError, ValueError):
            return None
        files = [self.folder / name for name in (*recorded.segmentations, *recorded.other_files)]
        files += [self.thumbnail(record)] if recorded.status == "done" else []
        whole = recorded.stamp == record.stamp and all(path.is_file() for path in files)
        return replace(recorded, series=record.series) if whole else None

    def save(self, record: ScanRecord) -> None:
        """Call it last: from then on the scan counts as finished."""
        write_json(self._record_file(record), asdict(record))

    def supersede(self, record: ScanRecord) -> None:
        """Move a scan's old outputs away before it is done again. They are kept, as the user may have edited them."""
        try:
            self._record_file(record).unlink(missing_ok=True)
            if old := list((self.folder / RESULTS).glob(f"{record.name}[._]*")):
                place = new_folder(self.folder / _SUPERSEDED, time.strftime("%Y-%m-%d-"))
                for path in old:
                    path.rename(place / path.name)
        except OSError as error:
            raise InputError(f"Cannot move the earlier results to {_SUPERSEDED}: {error.strerror}.") from error

    def thumbnail(self, record: ScanRecord) -> Path:
        return self.folder / _PROGRESS / f"{record.name}.jpg"

    def recorded_names(self) -> set[str]:
        return {path.stem for path in (self.folder / _PROGRESS).glob("*.json")}

    def _record_file(self, record: ScanRecord) -> Path:
        return self.folder / _PROGRESS / f"{record.name}.json"

    def _require_apart_from(self, scans: Path) -> None:
        if scans == self.folder or any(scans.is_relative_to(self.folder / own) for own in (RESULTS, _PROGRESS)):
            raise InputError(
                f"The results would lie among the scans: give another folder, such as {scans / 'results'}."
            )

    def _resume(self, places: list[str | None], settings: dict[str, Any]) -> None:
        """The settings must be the same. After an update, the version and the shipped models may differ."""
        path = self.folder / SETTINGS_FILE
        try:
            begun = json.loads(path.read_bytes())
            same_scans = any(old and old == new for old, new in zip(begun["scans"], places, strict=True))
            before, version = begun["settings"], begun["settings"]["version"]
            is_updated = _numbers(version) < _numbers(settings["version"])
            updated = {key: new for key, new in settings.items() if is_updated and not key.startswith("--")}
            changes = differences(before | updated, settings)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot resume: {path} is damaged. Choose another output folder.") from error
        if not same_scans:
            raise InputError(f"{self.folder} holds the results of {begun['scans'][0]}: choose another output folder.")
        if changes:
            raise InputError(
                f"{self.folder} was begun with other settings: {changes}. Use the same, or another output folder."
            )
        if is_updated:
            self._mark_as_made_by(version)

    def _mark_as_made_by(self, version: str) -> None:
        """So that the table shows which records come from other models."""
        for path in (self.folder / _PROGRESS).glob("*.json"):
            with suppress(ValueError):  # a damaged record is done again
                record = build(ScanRecord, json.loads(path.read_bytes()))
                if not record.message.startswith(_MADE_BY):
                    self.save(replace(record, message=f"{_MADE_BY} {version}. {record.message}".strip()))


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The settings that differ, as in "--beta unset instead of 8.0"; empty if none does."""

    def shown(value: Any) -> str:
        return "unset" if value is None else " ".join(value) if isinstance(value, list) else str(value)

    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{key} {shown(old.get(key))} instead of {shown(new.get(key))}" for key in changed)
