"""The output folder, which holds all that a batch needs to resume.

A batch never writes in the folders of the verdicts, and a review writes none of the batch's state. So neither needs
to lock the other out.
"""

import csv
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from deepaction.batch.record import Review, Row, ScanRecord
from deepaction.errors import InputError
from deepaction.files.batch_folder import ACCEPTED, REJECTED, REVIEW_FILE, SETTINGS_FILE, places_of, read_settings
from deepaction.files.landmark_table import as_text
from deepaction.files.output import new_folder, write_json
from deepaction.schema import build

_MADE_BY = "Made by DeepAction"
TABLE, PAGE, RESULTS, _PROGRESS, _SUPERSEDED = "volumes.csv", "index.html", "segmentations", "progress", "superseded"
THUMBNAIL, _LIST = "thumbnail.jpg", "deepaction-scans.json"
_OUTDATED = "The scan has changed since it was {verdict}: review it again."
_DAMAGED = "Its review is damaged: review it again."


@dataclass(frozen=True)
class OutputFolder:
    folder: Path

    @contextmanager
    def claimed(self, scans: Path, settings: dict[str, Any]) -> Iterator[None]:
        """Lock the folder for one run.

        Raises InputError unless it is unused, or was begun with the same scans and settings.
        """
        from filelock import FileLock, Timeout  # Slicer lacks it, and a review does not need it

        self._require_apart_from(scans)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another batch is writing to {self.folder}: wait for it, or stop it.") from error
        except OSError as error:
            raise InputError(f"Cannot write to the folder {self.folder}: {error.strerror}.") from error
        with lock:
            taken = [name for name in (TABLE, PAGE, RESULTS, _PROGRESS) if (self.folder / name).exists()]
            if taken and not (self.folder / SETTINGS_FILE).exists():
                raise InputError(f"{self.folder} already holds {taken[0]}, which no batch made: choose another folder.")
            if RESULTS in taken or _PROGRESS in taken:  # without results, the settings may still change
                self._resume(scans, settings)
            self.save_settings(scans, settings)
            for pattern in ("", f"{RESULTS}/", f"{_PROGRESS}/"):  # what a killed run was writing
                for scratch in self.folder.glob(pattern + ".deepaction-*"):
                    shutil.rmtree(scratch, ignore_errors=True)
            yield

    def save_settings(self, scans: Path, settings: dict[str, Any]) -> None:
        write_json(self.folder / SETTINGS_FILE, {"scans": places_of(scans, self.folder), "settings": settings})

    def finished(self, record: ScanRecord) -> ScanRecord | None:
        """The scan's saved record, if the scan has not changed since and all its outputs are there."""
        if (recorded := _read_record(self._record_file(record))) is None:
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
                place = self._new_superseded_folder()
                for path in old:
                    path.rename(place / path.name)
        except OSError as error:
            raise InputError(f"Cannot move the earlier results to {_SUPERSEDED}: {error.strerror}.") from error

    def save_list(self, records: Sequence[ScanRecord]) -> None:
        """All scans of a run, also those without a record, so that a review can write the whole table."""
        write_json(self.folder / _LIST, {"scans": [asdict(record) for record in records]})

    def listed(self) -> list[Row]:
        """Every scan of the latest run as it was listed, with its review. Raises InputError for a damaged list."""
        return [self._with_review(record) for record in self._listed_records()]

    def rows(self) -> list[Row]:
        """As `listed`, with the scans that a running or killed batch has finished since."""
        records = ((one.status == "waiting" and self.finished(one)) or one for one in self._listed_records())
        return [self._with_review(record) for record in records]

    @contextmanager
    def new_review(self, verdict: str, name: str) -> Iterator[Path]:
        """Yield an empty folder. If the block succeeds, it becomes the scan's review in one step."""
        moved: list[tuple[Path, Path]] = []
        try:
            with ExitStack() as stack:
                scratch = new_folder(self.folder, ".review-")
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                yield scratch
                for path in scratch.iterdir():  # so that a power cut leaves no review with empty files
                    with path.open("ab") as file:
                        os.fsync(file.fileno())
                (self.folder / verdict).mkdir(exist_ok=True)
                for earlier in filter(Path.exists, (self.folder / one / name for one in (ACCEPTED, REJECTED))):
                    moved.append((earlier.rename(self._new_superseded_folder() / name), earlier))
                scratch.rename(self.folder / verdict / name)
        except OSError as error:
            for path, earlier in moved:
                path.rename(earlier)
            raise InputError(f"Cannot save the review in {self.folder}: {error.strerror}.") from error

    def thumbnail_of(self, row: Row) -> Path:
        """Of its `result`."""
        return self.folder / row.verdict / row.result.name / THUMBNAIL if row.review else self.thumbnail(row.automatic)

    def thumbnail(self, record: ScanRecord) -> Path:
        return self.folder / _PROGRESS / f"{record.name}.jpg"

    def recorded_names(self) -> set[str]:
        return {path.stem for path in (self.folder / _PROGRESS).glob("*.json")}

    def _new_superseded_folder(self) -> Path:
        return new_folder(self.folder / _SUPERSEDED, time.strftime("%Y-%m-%d-"))

    def _with_review(self, record: ScanRecord) -> Row:
        for path in (self.folder / verdict / record.name / REVIEW_FILE for verdict in (REJECTED, ACCEPTED)):
            try:
                review = _review_in(path.read_bytes())
            except FileNotFoundError:
                continue
            except (OSError, ValueError):
                return Row(record, note=_DAMAGED)
            if record.fingerprint not in ("", review.result.fingerprint):
                return Row(record, note=_OUTDATED.format(verdict=review.verdict))
            return Row(record, replace(review, result=replace(review.result, series=record.series)))
        return Row(record)

    def _listed_records(self) -> Sequence[ScanRecord]:
        path = self.folder / _LIST
        try:
            return _records_in(path.read_bytes())
        except FileNotFoundError:
            return self._records_of_earlier_version()
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. Run the batch again, which keeps all results and reviews.") from error

    def _records_of_earlier_version(self) -> list[ScanRecord]:
        """Version 0.1.0 kept no list. Only its table knows which scans are gone, and which have no record."""
        records = [*filter(None, map(_read_record, (self.folder / _PROGRESS).glob("*.json")))]
        # A table that a spreadsheet has saved in its own way is passed over.
        with suppress(OSError, ValueError, KeyError, csv.Error):
            with (self.folder / TABLE).open(encoding="utf-8-sig", newline="") as file:
                lines = [*csv.DictReader(file, restval="")]
            saved, listed = {(as_text(record.path), str(record.series or "")): record for record in records}, []
            for line in lines:
                if record := saved.get((line["path"], line["series"])):
                    listed.append(record)
                else:
                    cells = {key: line[key].removeprefix("'") for key in ("path", "status", "message", "modality")}
                    series = int(line["series"]) if line["series"] else None
                    listed.append(build(ScanRecord, {**cells, "series": series, "name": "", "stamp": ""}))
            if listed and all(record.name for record in listed if record.status == "done"):
                return listed
        return sorted(records, key=lambda record: (record.path, record.series or 0))

    def _record_file(self, record: ScanRecord) -> Path:
        return self.folder / _PROGRESS / f"{record.name}.json"

    def _require_apart_from(self, scans: Path) -> None:
        if scans == self.folder or any(scans.is_relative_to(self.folder / own) for own in (RESULTS, _PROGRESS)):
            raise InputError(
                f"The results would lie among the scans: give another folder, such as {scans / 'results'}."
            )

    def _resume(self, scans: Path, settings: dict[str, Any]) -> None:
        """The settings must be the same. After an update, the version and the shipped models may differ."""
        places, before = read_settings(self.folder)
        version = before["version"]
        is_updated = _numbers(version) < _numbers(settings["version"])
        updated = {key: new for key, new in settings.items() if is_updated and not key.startswith("--")}
        changes = differences(before | updated, settings)
        if not any(old and old == new for old, new in zip(places, places_of(scans, self.folder), strict=True)):
            raise InputError(f"{self.folder} holds the results of {places[0]}: choose another output folder.")
        if changes:
            raise InputError(
                f"{self.folder} was begun with other settings: {changes}. Use the same, or another output folder."
            )
        if is_updated:
            self._mark_as_made_by(version)

    def _mark_as_made_by(self, version: str) -> None:
        """So that the table shows which records come from other models."""
        for path in (self.folder / _PROGRESS).glob("*.json"):
            record = _read_record(path)  # a damaged one is done again
            if record and not record.message.startswith(_MADE_BY):
                self.save(record.with_note(f"{_MADE_BY} {version}."))


def _read_record(path: Path) -> ScanRecord | None:
    try:
        return build(ScanRecord, json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


# Each verdict has the whole folder read several times, and checking a thousand records takes a second.
@lru_cache(maxsize=1)
def _records_in(content: bytes) -> tuple[ScanRecord, ...]:
    return tuple(build(ScanRecord, one) for one in json.loads(content)["scans"])


@lru_cache(maxsize=4096)
def _review_in(content: bytes) -> Review:
    return build(Review, json.loads(content))


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The settings that differ, as in "--beta unset instead of 8.0"; empty if none does."""

    def shown(value: Any) -> str:
        return "unset" if value is None else " ".join(value) if isinstance(value, list) else str(value)

    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{key} {shown(old.get(key))} instead of {shown(new.get(key))}" for key in changed)
