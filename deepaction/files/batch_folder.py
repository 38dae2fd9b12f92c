"""What a batch's output folder says of its scans: where they are, and which were accepted in a review."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepaction.errors import InputError
from deepaction.files.images import read_volume
from deepaction.files.scan_checks import with_plausible_scale
from deepaction.geometry.volume import Volume

SETTINGS_FILE = "deepaction-batch.json"  # also marks the folder, so that no batch takes its labelmaps for scans
ACCEPTED, REJECTED, REVIEW_FILE = "accepted", "rejected", "review.json"


class ScansNotFound(InputError):
    """A batch's scan is not where it was."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"{finding} If the scans have moved, open the batch in Slicer, and choose their new folder.")
        self.finding = finding


@dataclass(frozen=True)
class ScanSource:
    """One scan among the files below a folder, to which its paths are relative."""

    file: str | None = None  # an image or an archive
    dicom_files: tuple[str, ...] = ()  # or the files of a series UID
    number: int | None = None  # of the volume or series among those, if there are several

    def read(self, root: Path) -> Volume:
        """Raises InputError if the files are gone or faulty."""
        if self.file is not None:
            return read_volume(root / self.file, self.number)
        from deepaction.files.dicom import series_among  # pydicom is slow to import

        series, number = series_among(root / name for name in self.dicom_files)[0], self.number or 1
        if len(series) < number:
            raise InputError("The series' files have changed since the batch began.")
        return with_plausible_scale(series[number - 1].read())


def is_batch_folder(folder: Path) -> bool:
    return os.path.isfile(folder / SETTINGS_FILE)


def read_settings(folder: Path) -> tuple[list[str | None], dict[str, Any]]:
    """The `places_of` the scans, and the settings that the batch ran with. Raises InputError if it cannot."""
    if not is_batch_folder(folder):
        raise InputError(f"{folder} is not the output of `deepaction batch`: it has no {SETTINGS_FILE}.")
    try:
        begun = json.loads((folder / SETTINGS_FILE).read_bytes())
        (absolute, relative), settings = begun["scans"], begun["settings"]
        return [os.fspath(absolute), relative and os.fspath(relative)], settings | {"version": str(settings["version"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SETTINGS_FILE} is damaged. Run the batch into another folder.") from error


def places_of(scans: Path, folder: Path) -> list[str | None]:
    """Both ways to name the scans' folder are kept, so that the results can move alone or along with it."""
    return [str(scans), os.path.relpath(scans, folder) if scans.drive == folder.drive else None]


def scans_folder(folder: Path, holding: str) -> Path:
    """The batch's input folder, known by one relative path that it holds. Raises ScansNotFound if it has moved."""
    places = read_settings(folder)[0]
    for place in filter(None, places):
        root = (folder / place.replace("\\", "/")).resolve()  # the batch may have run on Windows
        if os.path.exists(root / holding):
            return root
    raise ScansNotFound(f"The scan {holding} is no longer in {places[0]}.")
