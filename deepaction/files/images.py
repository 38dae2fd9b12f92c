"""Scans and labelmaps on disk: NIfTI, NRRD, MetaImage and, for reading, DICOM folders."""

import gzip
import math
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.files.output import PathLike, whole_file
from deepaction.geometry.volume import Volume, require_readable_size

Scan = PathLike | sitk.Image | Volume

_NIFTI = "NiftiImageIO"
_FORMATS = {
    ".nii.gz": _NIFTI, ".nii": _NIFTI, ".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO", ".mhd": "MetaImageIO",
}  # fmt: skip
_DETACHED = (".nhdr", ".mhd")  # read only: a second file beside the output might be someone's scan
_OUR_OTHER_FILES = (".json", ".png", ".stl", ".ply", ".vtp")


def read_volume(scan: Scan, series: str | int | None = None) -> Volume:
    """An image in memory is not copied. `series` chooses among those in a DICOM folder."""
    if not isinstance(scan, Volume | sitk.Image | str | os.PathLike):
        raise InputError(f"Expected a path, a SimpleITK image or a deepaction.Volume, got {type(scan).__name__}.")
    if not isinstance(scan, Volume | sitk.Image) and os.path.isdir(scan):
        from deepaction.files.dicom import read_series

        return read_series(Path(scan), series)
    if series is not None:
        raise InputError(f"Series {series!r} was asked for, but the scan is not a DICOM folder.")
    if isinstance(scan, Volume):
        return scan
    if isinstance(scan, sitk.Image):
        return Volume.from_image(scan)
    try:
        return Volume.from_image(_read_file(Path(scan)))
    except InputError as error:
        raise InputError(f"Cannot read {scan}: {error}") from error


def write_image(image: sitk.Image, path: PathLike) -> None:
    ending = writable_ending(path)
    direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
    if _FORMATS[ending] == _NIFTI and not np.allclose(direction.T @ direction, np.eye(len(direction)), atol=1e-3):
        raise InputError(f"Cannot write {path}: NIfTI would lose the scan's gantry tilt. Use .nrrd or .mha.")
    with whole_file(path) as scratch, itk_errors(f"Cannot write {path}: the disk may be full."):
        # ITK knows endings in lower case only.
        lower = scratch.with_name(scratch.name[: -len(ending)] + ending)
        sitk.WriteImage(image, os.fspath(lower), useCompression=True, compressionLevel=1)
        lower.rename(scratch)


def writable_ending(path: PathLike) -> str:
    ending = _ending(Path(path))
    if ending is None or ending in _DETACHED:
        raise InputError(f"Cannot write {path}: an image's name must end in .nii.gz, .nii, .nrrd or .mha.")
    return ending


def image_stem(path: Path) -> str | None:
    """An image file's name without its ending; None for any other file."""
    ending = _ending(path)
    return path.name[: -len(ending)] if ending else None


def data_files(scan: Path) -> list[Path]:
    """All that a scan is read from, and that no output may replace."""
    if os.path.isdir(scan):
        return [path for path in scan.rglob("*") if not _ending(path) and path.suffix.lower() not in _OUR_OTHER_FILES]
    if _ending(scan) in _DETACHED and os.access(scan, os.R_OK):
        names = re.findall(rb"^(?:ElementDataFile *=|data ?file:) *(.*?)\s*$", scan.read_bytes(), re.MULTILINE)
        return [scan, *(scan.parent / os.fsdecode(name) for name in names)]
    return [scan]


@contextmanager
def itk_errors(message: str) -> Iterator[None]:
    """Turn ITK's exceptions, which are pages of C++ detail, into one line."""
    try:
        yield
    except RuntimeError as error:
        if "orthonormal" in str(error):
            message = "the axes in its header are not at right angles."
        raise InputError(message) from error


def _ending(path: Path) -> str | None:
    return next((ending for ending in _FORMATS if path.name.lower().endswith(ending)), None)


def _read_file(path: Path) -> sitk.Image:
    if not os.path.exists(path):
        raise InputError("there is no such file or folder.")
    ending = _ending(path)
    if ending is None:
        raise InputError(f"give a file ending in one of {', '.join(_FORMATS)}, or the folder of a DICOM series.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(os.fspath(path))
    reader.SetImageIO(_FORMATS[ending])
    with itk_errors("the file is damaged, incomplete or not what its ending says."):
        reader.ReadImageInformation()
        require_readable_size(reader.GetSize())
        image = _read_nifti(path, reader) if _FORMATS[ending] == _NIFTI else reader.Execute()
    return image[:, :, :, 0] if image.GetSize()[3:] == (1,) else image


def _read_nifti(path: Path, reader: sitk.ImageFileReader) -> sitk.Image:
    """ITK makes up the voxels that a file lacks, overlooks damage in a .nii.gz, and reads X.nii in its place."""
    voxel_bytes = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    expected = int(float(reader.GetMetaData("vox_offset"))) + voxel_bytes
    with tempfile.TemporaryDirectory() as folder:
        if path.suffix.lower() == ".gz":
            path = _unpacked(path, Path(folder, "scan.nii"), expected)
        if path.stat().st_size < expected:
            raise InputError("the file is incomplete. Copy or download it again.")
        reader.SetFileName(os.fspath(path))
        return reader.Execute()


def _unpacked(packed: Path, target: Path, length: int) -> Path:
    try:
        with gzip.open(packed) as source, target.open("wb") as file:
            while file.tell() <= length and (chunk := source.read(1 << 22)):  # reading past the end checks the CRC
                file.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError("the file is damaged or incomplete. Copy or download it again.") from error
    except OSError as error:
        raise InputError(f"it could not be unpacked into the temporary folder: {error.strerror}.") from error
    return target
