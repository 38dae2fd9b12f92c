"""One DICOM file: the slices that its header describes, and their pixels."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import UID, ImplicitVRLittleEndian

from deepaction.errors import InputError
from deepaction.files.scan_checks import is_dicom

# What may tell apart the passes within one series: by its value, or by the order that it puts the slices in.
# The order of these tags decides the numbers that --series takes.
PASS_TAGS = (
    "EchoNumbers", "EchoTime", "EffectiveEchoTime", "TemporalPositionIdentifier", "TemporalPositionIndex",
    "AcquisitionNumber", "ImageType", "FrameType", "StackID", "DiffusionBValue", "TriggerTime", "AcquisitionTime",
    "FrameAcquisitionNumber", "SeriesNumber", "SeriesDescription", "ConvolutionKernel", "AcquisitionDateTime",
    "FrameAcquisitionDateTime", "ContentTime",
)  # fmt: skip
ORDER_TAGS = ("AcquisitionTime", "AcquisitionDateTime", "FrameAcquisitionDateTime", "InstanceNumber", "ContentTime")
_GAP_TAGS = ("SpacingBetweenSlices", "SliceThickness")
_TEXT_TAGS = ("SeriesInstanceUID", "SOPInstanceUID", "Modality", "InstanceNumber", *PASS_TAGS, *_GAP_TAGS)
_GEOMETRY_TAGS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
_VALUE_TAGS = ("PhotometricInterpretation", "RescaleSlope", "RescaleIntercept")
_TAGS = {pydicom.tag.Tag(name): name for name in (*_TEXT_TAGS, *_GEOMETRY_TAGS, *_VALUE_TAGS)}
_KIND = "MediaStorageSOPClassUID"
_SHARED, _PER_FRAME = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"


class DamagedFile(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"the DICOM file {Path(path).name} is damaged or incomplete. Copy or export it again.")


@dataclass(frozen=True, eq=False)
class Slice:
    """The header of one 2D image: a whole file, or one frame of a multi-frame file."""

    path: Path
    frame: int | None  # its index in a multi-frame file
    shape: tuple[int, int]  # rows, columns
    position: np.ndarray  # LPS mm
    axes: np.ndarray  # (2, 3) from one pixel to the next along i and j
    rescale: tuple[float, float]  # slope, intercept
    tags: dict[str, str]
    overlapped: tuple["Slice", ...] = ()  # slices of a later station at its position, which were left out

    @cached_property
    def height(self) -> float:
        """The position along the slice's normal, in mm."""
        normal = np.cross(*self.axes)
        return float(self.position @ normal / np.linalg.norm(normal))

    @property
    def stated_gap(self) -> float:
        """Millimetres from slice to slice, by the header; 0 if it does not say."""
        for tag in _GAP_TAGS:
            with suppress(ValueError):
                if gap := abs(float(self.tags[tag])):
                    return gap
        return 0.0

    @property
    def acquisition(self) -> tuple[object, ...]:
        """The tags that may distinguish it from another slice at the same position."""
        return self.frame, *(self.tags[tag] for tag in (*PASS_TAGS, *ORDER_TAGS))

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for two copies of a file. The UID alone is not enough: anonymisers may give every file the same."""
        return self.tags["SOPInstanceUID"] or self.path, self.frame, *self.position, *self.tags.values()


def slices_in(path: Path) -> list[Slice]:
    """The greyscale slices that have a position in the patient; none for any other file. Raises DamagedFile."""
    if not is_dicom(path):
        if path.suffix.lower() == ".dcm" and not path.name.startswith(".") and not path.is_dir():
            raise DamagedFile(path)
        return []
    with _parsing(path), path.open("rb") as file:
        wanted: list[Any] = [*_TAGS, _SHARED, _PER_FRAME, "NumberOfFrames"]
        header = pydicom.dcmread(file, specific_tags=wanted, stop_before_pixels=True, force=True)
        if header.get("Modality") == "SEG":  # such as our own, saved beside its scan
            return []
        common = _values(header) | _grouped_values(*header.get(_SHARED, ()))
        if frames := header.get(_PER_FRAME):
            found = [_slice(path, n, common | _grouped_values(frame)) for n, frame in enumerate(frames)]
        else:
            found = [_slice(path, None, common)] if int(header.get("NumberOfFrames") or 1) == 1 else []
        # pydicom takes the end of a file for the end of its header.
        meta = header.file_meta
        needs_pixels = "TransferSyntaxUID" not in meta or "Image Storage" in UID(meta.get(_KIND) or "").name
        if header.preamble and needs_pixels and not any(found) and not file.read(1):
            raise EOFError
    return list(filter(None, found))


def pixels_of(slices: list[Slice]) -> Iterator[np.ndarray]:
    """The values of each slice, rescaled."""
    path, stored = None, np.empty(0)
    for one in slices:
        with _parsing(one.path):
            if one.path != path:
                path, (stored, is_rescaled) = one.path, _decode(one)
            values = stored.reshape(-1, *one.shape)[one.frame or 0]
        yield values if is_rescaled else _rescaled(values, *one.rescale)


def same_pixels(one: Slice, other: Slice) -> bool:
    """Whether two slices have the same position and values. False if either is damaged: reading will report that."""
    try:
        first, second = (_checksums(s.path, s.path.stat().st_mtime_ns)[s.frame] for s in (one, other))
    except InputError:
        return False
    return first == second and np.allclose(one.position, other.position, atol=0.1)


@lru_cache(maxsize=64)
def _checksums(path: Path, modified: int) -> dict[int | None, bytes]:
    """Of each frame, so that a multi-frame file is decoded once."""
    slices = slices_in(path)
    pixels = (np.ascontiguousarray(values, np.float32) for values in pixels_of(slices))
    return {one.frame: hashlib.sha256(values.data).digest() for one, values in zip(slices, pixels, strict=True)}


def _decode(one: Slice) -> tuple[np.ndarray, bool]:
    """All the pixels of a slice's file, and whether they are rescaled already."""
    content = pydicom.dcmread(one.path, force=True)
    syntax = content.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian).value
    if "PixelData" not in content and "FloatPixelData" not in content:
        raise EOFError
    if not syntax.is_compressed:
        return content.pixel_array, False
    if one.frame is None:  # GDCM has every decoder built in, but only one scale for all frames
        return sitk.GetArrayFromImage(sitk.ReadImage(os.fspath(one.path), imageIO="GDCMImageIO")), True
    try:
        return content.pixel_array, False
    except RuntimeError as error:
        raise InputError(
            f"its frames could not be decoded from {syntax.name}. Export the series uncompressed."
        ) from error


def _rescaled(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float32) * slope + intercept


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom objects to much that scanners write
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom has no single exception type for a damaged file
        raise DamagedFile(path) from error


def _values(dataset: pydicom.Dataset) -> dict[str, Any]:
    return {_TAGS[tag]: dataset[tag].value for tag in _TAGS.keys() & dataset.keys()}


def _grouped_values(*frames: pydicom.Dataset) -> dict[str, Any]:
    """A multi-frame file keeps each value one level down, in a functional group."""
    groups = (group.value for frame in frames for group in frame if group.VR == "SQ" and not group.is_private)
    return {name: value for group in groups for item in group for name, value in _values(item).items()}


def _slice(path: Path, frame: int | None, values: dict[str, Any]) -> Slice | None:
    is_grey = str(values.get("PhotometricInterpretation", "MONO")).startswith("MONO")
    if not is_grey or not all(values.get(tag) for tag in _GEOMETRY_TAGS):
        return None
    directions = np.array(values["ImageOrientationPatient"], float).reshape(2, 3)
    axes = directions * np.array(values["PixelSpacing"], float).reshape(2, 1)[::-1]
    position = np.array(values["ImagePositionPatient"], float).reshape(3)
    if not np.isfinite([*axes, position]).all() or not np.cross(*axes).any():
        return None
    rescale = float(values.get("RescaleSlope") or 1), float(values.get("RescaleIntercept") or 0)
    tags = {tag: "" if values.get(tag) is None else str(values[tag]) for tag in _TEXT_TAGS}
    return Slice(path, frame, (int(values["Rows"]), int(values["Columns"])), position, axes, rescale, tags)
