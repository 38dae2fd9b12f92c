"""Sorting the DICOM files of many studies into series, without holding all their headers at once."""

import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pydicom

from deepaction.files.dicom import find_series, unpack
from deepaction.files.dicom_slices import DamagedFile, slices_in
from deepaction.files.scan_checks import reading


@dataclass
class Group:
    """The files of one Series Instance UID. They may hold several echoes or phases, or nothing 3D."""

    uid: str
    modality: str
    paths: list[Path] = field(default_factory=list)
    places: set[int] = field(default_factory=set)  # a digest of the slices' positions, for each folder

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath({path.parent for path in self.paths}))


class DicomTree:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, ...], list[Group]] = defaultdict(list)

    def add_folder(self, files: Sequence[Path]) -> list[Path]:
        """Take in the files of one folder, and return those that are damaged."""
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
            # A series may go on in another folder. At the same places it is a copy or a phase, and stands alone.
            known, here = self._groups[*key, *_owner(own[0])], hash(frozenset(places[key]))
            if not known or here in known[-1].places:
                known.append(Group(*key))
            known[-1].paths += own + damaged  # so that the series can say that it may lack slices
            known[-1].places.add(here)
        return damaged

    def groups(self) -> Iterator[Group]:
        """In the order in which `find_series` numbers them."""
        return (group for key in sorted(self._groups) for group in self._groups[key])


def modalities_in_archive(path: Path) -> list[str]:
    """Of each 3D series in a .zip, in the order of their numbers."""
    with reading(path), tempfile.TemporaryDirectory() as folder:
        unpack(path, folder)
        return [series.modality or "" for series in find_series(Path(folder))]


def _owner(path: Path) -> list[str]:
    """Anonymisers may give different patients the same series UID."""
    tags = ["StudyInstanceUID", "PatientID", "FrameOfReferenceUID"]
    with warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path, specific_tags=[*tags], stop_before_pixels=True, force=True)
        return [str(header.get(tag)) for tag in tags]
