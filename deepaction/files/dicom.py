"""Finding the 3D series in a DICOM folder, a .zip, or beside one DICOM file, and choosing one.

`dicom_slices` reads each file, and `dicom_volumes` sorts the slices into volumes.
"""

import os
import tempfile
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pydicom

from deepaction.errors import InputError
from deepaction.files.dicom_slices import DamagedFile, Slice, slices_in
from deepaction.files.dicom_volumes import MIN_SLICES, grouped, read_stack, volumes_in
from deepaction.files.scan_checks import DAMAGED, MAX_VOXELS, reading
from deepaction.geometry.volume import Volume

_UNPACK_IT = "the archive is too large or is locked. Unpack it, and give the folder."


@dataclass(frozen=True, eq=False)
class Series:
    """One 3D stack of slices. Echoes and phases that share a `uid` are separate, each with its own `number`."""

    number: int  # from 1, in its folder: what `series=` takes
    slices: list[Slice] = field(repr=False)
    damaged: tuple[Path, ...] = ()  # files beside its own that may have been slices of it

    @property
    def uid(self) -> str:
        return self.slices[0].tags["SeriesInstanceUID"]

    @property
    def modality(self) -> str | None:
        return self.slices[0].tags["Modality"] or None

    @property
    def description(self) -> str:
        tags = self.slices[0].tags
        echo = tags["EchoTime"] and f"echo {tags['EchoTime']} ms"
        parts = self.modality, " ".join(tags["SeriesDescription"].split()), echo, f"{len(self.slices)} slices"
        return ", ".join(filter(None, parts))

    @property
    def paths(self) -> tuple[Path, ...]:
        """In slice order. A multi-frame file is there once."""
        return tuple(dict.fromkeys(one.path for one in self.slices))

    def read(self) -> Volume:
        """Read the pixels. Raises InputError if the slices are damaged or make no regular volume."""
        with reading(self.paths[0].parent):
            return self._volume()

    def _volume(self) -> Volume:
        volume = read_stack(self.slices)
        # Notices end up in reports, so they name no file.
        lost = (f"Damaged DICOM files were left out, {len(self.damaged)} in all: the scan may lack slices.",)
        notices = lost * bool(self.damaged) + volume.notices
        return Volume(
            volume.array,
            volume.ijk_to_ras,
            modality=self.modality,
            notices=notices,
            source_files=self.paths,
            source_frames=frozenset((one.path, one.frame) for one in self.slices),
        )


def find_series(folder: Path) -> list[Series]:
    """Every 3D series in a folder and below it. Pixels are read only to compare slices at the same place."""
    return series_among(Path(folder).rglob("*"))[0]


def read_dicom(path: Path, series: str | int | None) -> Volume:
    """`series` is a number from the list that the error gives when there are several, or a Series Instance UID."""
    if path.is_file() and path.suffix.lower() == ".zip":
        with tempfile.TemporaryDirectory() as folder:
            unpack(path, folder)
            return replace(read_dicom(Path(folder), series), source_files=())
    found, damaged = series_among(path.rglob("*") if path.is_dir() else path.parent.glob("*"))
    if path.is_file():
        if path in damaged:
            raise InputError(DAMAGED)
        own = {one.identity for one in slices_in(path)}
        found, damaged = [one for one in found if any(s.identity in own for s in one.slices)], []
    if not found and damaged:
        raise DamagedFile(damaged[0])
    if not found:
        raise InputError(
            "no DICOM series of three or more grey slices was found. Colour and 2D images cannot be used; "
            "give NIfTI, NRRD and MetaImage files by their own names."
        )
    chosen = [one for one in found if series is None or str(series) in (str(one.number), one.uid)]
    if len(chosen) != 1:
        listed = "; ".join(f"{one.number}: {one.description}" for one in found)
        raise InputError(f"it holds {len(found)} series. Choose one by its number with --series. {listed}.")
    return chosen[0]._volume()


def unpack(path: Path, folder: str) -> None:
    """Extract a .zip into `folder`. Raises InputError if it is damaged, encrypted or too large."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 2 * MAX_VOXELS:
                raise InputError(_UNPACK_IT)
            archive.extractall(folder)
    except RuntimeError as error:  # a password, or an unknown way of packing
        raise InputError(_UNPACK_IT) from error
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # zipfile has no single exception type for a damaged archive
        raise InputError(DAMAGED) from error


def series_among(paths: Iterable[Path]) -> tuple[list[Series], list[Path]]:
    """The 3D series in these files, and the files that are damaged."""
    slices: dict[Hashable, Slice] = {}
    damaged = []
    for path in sorted(paths):
        try:
            slices |= {one.identity: one for one in slices_in(path)}  # a second copy of a file is the same slice
        except DamagedFile:
            damaged.append(path)
    series = grouped(list(slices.values()), lambda one: (one.tags["SeriesInstanceUID"], one.shape))
    stacks = [volume for one in series for stack in _parallel(one) for volume in volumes_in(stack)]
    found = []
    for number, stack in enumerate((stack for stack in stacks if len(stack) >= MIN_SLICES), 1):
        folders = {one.path.parent for one in stack}
        beside = tuple(path for path in damaged if path.parent in folders)
        found.append(Series(number, stack, beside))
    return found, damaged


def _parallel(slices: list[Slice]) -> list[list[Slice]]:
    """Group the slices by their orientation and pixel spacing."""
    axes = np.array([one.axes for one in slices])
    return grouped(slices, lambda one: int(np.argmax(np.abs(axes - one.axes).max(axis=(1, 2)) < 2e-3)))


@dataclass
class SeriesFiles:
    """The files of one Series Instance UID. They may hold several echoes or phases, or nothing 3D."""

    uid: str
    modality: str
    paths: list[Path] = field(default_factory=list)
    places: set[int] = field(default_factory=set)  # a digest of the slices' positions, for each folder

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath({path.parent for path in self.paths}))


class DicomTree:
    """Sorts the files of many studies into series, one folder at a time, without holding all their headers."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, ...], list[SeriesFiles]] = defaultdict(list)

    def add_folder(self, files: Sequence[Path]) -> list[Path]:
        """Add the files of one folder, and return those that are damaged."""
        paths, damaged = defaultdict(list), []
        places: dict[tuple[str, str], set[tuple[float, ...]]] = defaultdict(set)
        for path in files:
            try:
                slices = slices_in(path)
            except (DamagedFile, OSError):
                damaged.append(path)
                continue
            if slices:
                key = slices[0].tags["SeriesInstanceUID"], slices[0].tags["Modality"]
                paths[key].append(path)
                places[key] |= {tuple(one.position.round(1)) for one in slices}
        for key, own in paths.items():
            # A series may continue in another folder. At the same positions it is a copy or a phase: keep it apart.
            known, here = self._groups[*key, *_owner(own[0])], hash(frozenset(places[key]))
            if not known or here in known[-1].places:
                known.append(SeriesFiles(*key))
            known[-1].paths += own + damaged  # so that the series can say that it may lack slices
            known[-1].places.add(here)
        return damaged

    def groups(self) -> Iterator[SeriesFiles]:
        """In the order in which `find_series` numbers them."""
        return (group for key in sorted(self._groups) for group in self._groups[key])


def modalities_in_archive(path: Path) -> list[str]:
    """The modality of each 3D series in a .zip, in the order of their numbers."""
    with reading(path), tempfile.TemporaryDirectory() as folder:
        unpack(path, folder)
        return [series.modality or "" for series in find_series(Path(folder))]


def _owner(path: Path) -> list[str]:
    """The study, patient and frame of reference. Anonymisers may give different patients the same series UID."""
    tags = ["StudyInstanceUID", "PatientID", "FrameOfReferenceUID"]
    with warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path, specific_tags=[*tags], stop_before_pixels=True, force=True)
        return [str(header.get(tag)) for tag in tags]
