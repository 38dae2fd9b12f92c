"""Scans and labelmaps on disk: NIfTI, NRRD, MetaImage and, for reading, DICOM folders."""

import gzip
import math
import os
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
_OUR_OTHER_FILES = (".json", ".png", ".stl", ".ply", ".vtp")


def read_volume(scan: Scan, series: str | int | None = None) -> Volume:
    """An image in memory is not copied. `series` chooses among those in a DICOM folder."""
    if not isinstance(scan, Volume | sitk.Image | str | os.PathLike):
        raise InputError(f"Expected a path, a SimpleITK image or a deepaction.Volume, got {type(scan).__name__}.")
    if not isinstance(scan, Volume | sitk.Image) and Path(scan).is_dir():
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
        # ITK knows endings in lower case only. A detached header names its data file, so that one keeps its name.
        lower = scratch.with_name(scratch.name[: -len(ending)] + ending)
        sitk.WriteImage(image, os.fspath(lower), useCompression=True, compressionLevel=1)
        lower.rename(scratch)


def writable_ending(path: PathLike) -> str:
    ending = _ending(Path(path))
    if ending is None:
        raise InputError(f"Cannot write {path}: an image's name must end in one of {', '.join(_FORMATS)}.")
    return ending


def image_stem(path: Path) -> str | None:
    """An image file's name without its ending; None for any other file."""
    ending = _ending(path)
    return path.name[: -len(ending)] if ending else None


def data_files(scan: Path) -> list[Path]:
    """All that a scan is read from, and that no output may replace."""
    if scan.is_dir():
        return [path for path in scan.rglob("*") if not _ending(path) and path.suffix.lower() not in _OUR_OTHER_FILES]
    if _ending(scan) in (".mhd", ".nhdr"):
        return [scan, *(scan.with_suffix(ending) for ending in (".raw", ".zraw", ".raw.gz"))]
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
    if not path.exists():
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
        if _FORMATS[ending] == _NIFTI:
            _require_whole_nifti(path, reader)
        image = reader.Execute()
    return image[:, :, :, 0] if image.GetSize()[3:] == (1,) else image


def _require_whole_nifti(path: Path, header: sitk.ImageFileReader) -> None:
    """ITK reads a NIfTI file that was cut short without complaint, and makes up the missing voxels."""
    voxel_bytes = math.prod(header.GetSize()) * int(header.GetMetaData("bitpix")) // 8
    expected, length = int(float(header.GetMetaData("vox_offset"))) + voxel_bytes, path.stat().st_size
    if path.suffix.lower() == ".gz":
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            if int.from_bytes(file.read(), "little") == expected % 2**32:  # gzip's own record of the length
                return
        try:
            with gzip.open(path) as unpacked:
                length = unpacked.seek(0, os.SEEK_END)
        except (OSError, EOFError, zlib.error):
            length = 0
    if length < expected:
        raise InputError("the file is incomplete. Copy or download it again.")
