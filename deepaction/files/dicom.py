"""Reading one 3D series from a folder of DICOM slices."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.errors import InvalidDicomError

from deepaction.errors import InputError
from deepaction.files.images import itk_errors
from deepaction.geometry.transform import LPS_TO_RAS, affine
from deepaction.geometry.volume import Volume, require_readable_size

_GEOMETRY_TAGS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
_REPEAT_TAGS = ("EchoNumbers", "EchoTime", "TemporalPositionIdentifier", "AcquisitionNumber", "ImageType")
_NAME_TAGS = ("SeriesInstanceUID", "SOPInstanceUID", "SeriesNumber", "SeriesDescription", "Modality", "NumberOfFrames")
_PREAMBLE_BYTES = 132
_JITTER = 0.2  # of the gap between slices: positions are often rounded


@dataclass(frozen=True, eq=False)
class _Slice:
    path: Path
    header: pydicom.Dataset
    position: np.ndarray  # LPS mm
    axes: np.ndarray  # (2, 3) from one pixel to the next along i and j

    @property
    def height(self) -> float:
        normal = np.cross(*self.axes)
        return float(self.position @ normal / np.linalg.norm(normal))


@dataclass(frozen=True, eq=False)
class Series:
    """One 3D stack of slices. Echoes and phases that share a `uid` are separate, each with its own `number`."""

    number: int  # from 1, in its folder: what `series=` takes
    uid: str
    modality: str | None
    description: str
    paths: tuple[Path, ...]  # in slice order
    _slices: list[_Slice]

    def read(self) -> Volume:
        return _read_stack(self._slices, self.paths[0].parent)


def find_series(folder: Path) -> list[Series]:
    """Every 3D series in a folder and below it. Only headers are read."""
    return [
        Series(
            number,
            str(stack[0].header.get("SeriesInstanceUID", "")),
            stack[0].header.get("Modality") or None,
            _describe(stack),
            tuple(one.path for one in stack),
            stack,
        )
        for number, stack in enumerate(_stacks(Path(folder)), 1)
    ]


def read_series(folder: Path, series: str | int | None) -> Volume:
    """`series` is a number from the list that the error gives when there are several, or a Series Instance UID."""
    stacks = _stacks(folder)
    if not stacks:
        raise InputError(f"Cannot read {folder}: it holds no DICOM series with one slice per file.")
    chosen = [
        stack
        for number, stack in enumerate(stacks, 1)
        if series is None or str(series) in (str(number), stack[0].header.get("SeriesInstanceUID"))
    ]
    if len(chosen) != 1:
        listed = "; ".join(f"{number}: {_describe(stack)}" for number, stack in enumerate(stacks, 1))
        raise InputError(f"{folder} holds {len(stacks)} series. Choose one by its number with --series. {listed}.")
    return _read_stack(chosen[0], folder)


def _stacks(folder: Path) -> list[list[_Slice]]:
    with warnings.catch_warnings(action="ignore"):  # pydicom objects to much that scanners write
        slices = [found for path in sorted(folder.rglob("*")) if path.is_file() and (found := _read_header(path))]
        # A second copy of a file is the same slice.
        slices = list({(str(s.header.get("SOPInstanceUID", s.path)), s.height): s for s in slices}.values())
        stacks = _grouped(slices, lambda s: (str(s.header.get("SeriesInstanceUID")), s.header.Rows, s.header.Columns))
        stacks = [part for stack in stacks for part in _parallel(stack)]
        for tag in _REPEAT_TAGS:
            stacks = [part for stack in stacks for part in _split_repeats(stack, tag)]
    return [sorted(stack, key=lambda s: s.height) for stack in stacks if len(stack) > 2]


def _read_header(path: Path) -> _Slice | None:
    """None for a file that is not one slice with a place in the patient."""
    try:
        header = pydicom.dcmread(
            path, specific_tags=[*_GEOMETRY_TAGS, *_REPEAT_TAGS, *_NAME_TAGS], stop_before_pixels=True
        )
        if not all(header.get(tag) for tag in _GEOMETRY_TAGS) or int(header.get("NumberOfFrames") or 1) > 1:
            return None
        directions = np.array(header.ImageOrientationPatient, float).reshape(2, 3)
        axes = directions * np.array(header.PixelSpacing, float)[::-1, None]
        return _Slice(path, header, np.array(header.ImagePositionPatient, float).reshape(3), axes)
    except InvalidDicomError as error:
        if path.suffix.lower() == ".dcm" and not path.name.startswith(".") and path.stat().st_size < _PREAMBLE_BYTES:
            raise InputError(f"Cannot read {path}: the file is damaged or incomplete.") from error
        return None
    except Exception as error:  # pydicom has no one error for a damaged file
        raise InputError(f"Cannot read {path}: the file is damaged or incomplete.") from error


def _grouped(slices: list[_Slice], key: Callable[[_Slice], Hashable]) -> list[list[_Slice]]:
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return [groups[name] for name in sorted(groups, key=str)]


def _parallel(slices: list[_Slice]) -> list[list[_Slice]]:
    axes = np.array([one.axes for one in slices])
    return _grouped(slices, lambda one: int(np.argmax(np.abs(axes - one.axes).max(axis=(1, 2)) < 2e-3)))


def _split_repeats(stack: list[_Slice], tag: str) -> list[list[_Slice]]:
    """Echoes and phases may share a series. Tags also change within one pass, so split only where places repeat."""
    repeats = len({round(one.height, 2) for one in stack}) < len(stack)
    parts = _grouped(stack, lambda one: str(one.header.get(tag)))
    return parts if repeats and min(map(len, parts)) > 2 else [stack]


def _describe(stack: list[_Slice]) -> str:
    header = stack[0].header
    echo = header.get("EchoTime") and f"echo {header.EchoTime} ms"
    parts = [header.get("Modality"), " ".join(str(header.get("SeriesDescription") or "").split()), echo]
    return ", ".join(map(str, filter(None, [*parts, f"{len(stack)} slices"])))


def _read_stack(stack: list[_Slice], folder: Path) -> Volume:
    first, positions = stack[0], np.array([one.position for one in stack])
    require_readable_size((first.header.Columns, first.header.Rows, len(stack)))
    step = (positions[-1] - positions[0]) / (len(stack) - 1)  # with gantry tilt, not along the slices' normal
    astray = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(stack)), axis=1)
    if astray.max() >= _JITTER * np.linalg.norm(step):
        gaps = np.diff([one.height for one in stack])
        raise InputError(
            f"Cannot read {folder}: its slices are from {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some are "
            "missing, repeated or unevenly spaced. Export the series again, or resample it to even slices."
        )
    pixels = []
    for one in stack:  # one by one: each may have a scale of its own, and so a type of its own
        with itk_errors(f"Cannot read {one.path}: the file is damaged or incomplete."):
            pixels.append(sitk.GetArrayFromImage(sitk.ReadImage(os.fspath(one.path), imageIO="GDCMImageIO"))[0])
    ijk_to_lps = affine(np.column_stack([*first.axes, step]), positions[0])
    modality, paths = first.header.get("Modality") or None, tuple(one.path for one in stack)
    return Volume(np.stack(pixels), LPS_TO_RAS @ ijk_to_lps, modality=modality, source_files=paths)
