"""The checks of size and unit that all readers of scans share. Messages follow "Cannot read FILE: "."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

MAX_VOXELS = 2**32  # 1024 x 1024 x 4096
_MAX_COMPRESSION = 1032  # of deflate

DAMAGED = "the file is damaged, incomplete or not what its ending says. Copy or export it again."
COLOUR = "it is a colour image. Give the scan's grey values, as the scanner wrote them."
_MM_PER_UNIT = {
    "m": 1000.0, "meter": 1000.0, "metre": 1000.0, "cm": 10.0, "centimeter": 10.0, "centimetre": 10.0,
    "mm": 1.0, "millimeter": 1.0, "millimetre": 1.0, "um": 0.001, "µm": 0.001, "micron": 0.001,
}  # fmt: skip


class SeveralVolumes(InputError):
    """A 4D image, of which no volume was chosen."""


def is_dicom(path: Path) -> bool:
    """By its first bytes, as DICOM files often have no ending. Old ones lack the preamble, and begin with group 8."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")


def require_3d(size: Sequence[int]) -> None:
    """Refuse a `size`, in voxels along each axis, that is not that of a 3D image."""
    if len(size) < 3 or min(size[:3]) < 2:
        raise InputError(f"it is a 2D image, of {_times(size)} pixels. Give the whole 3D scan.")


def require_room_for(size: Sequence[int], file: Path | None = None) -> None:
    """Refuse a size above the limit, or one that the `file` is too short to hold however well it is packed."""
    if math.prod(size) > MAX_VOXELS:
        raise InputError(f"it claims {_times(size)} voxels, and the limit is {MAX_VOXELS:,}. Crop it.")
    if file and math.prod(size) > _MAX_COMPRESSION * file.stat().st_size:
        raise InputError(DAMAGED)


def choose_frame(count: int, series: str | int | None) -> int:
    """The index of the volume, among a file's `count`, that `series` stands for."""
    if series is None and count == 1:
        return 0
    if str(series).isdecimal() and 1 <= int(str(series)) <= count:
        return int(str(series)) - 1
    if count == 1:
        raise InputError(f"series {series} was asked for, but it holds only one volume.")
    raise SeveralVolumes(f"it holds {count} volumes, such as phases or echoes. Choose one with --series, 1 to {count}.")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn what goes wrong in the block into one line that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    except MemoryError as error:
        raise InputError(f"Cannot read {name}: there is not enough memory for it.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from error


@contextmanager
def itk_errors(message: str) -> Iterator[None]:
    """Turn ITK's exceptions, which are pages of C++ detail, into one line."""
    try:
        yield
    except RuntimeError as error:
        if "Failed to allocate" in str(error):
            raise MemoryError from error
        raise InputError(message) from error


def name_for_itk(path: Path) -> str:
    """The path as text. SimpleITK crashes on a name that is not valid Unicode, so refuse that."""
    try:
        return os.fspath(path).encode().decode()
    except UnicodeEncodeError as error:
        raise InputError("the path has letters in an old encoding. Rename the file or its folder.") from error


def _times(size: Sequence[int]) -> str:
    return " x ".join(map(str, size))


def in_millimetres(volume: Volume, stated: str) -> Volume:
    """The volume in mm, from the unit that its header states. Raises InputError for an unknown unit."""
    unit = stated.strip().lower().removesuffix("s")
    if unit not in _MM_PER_UNIT:
        raise InputError(f"its unit of length is {stated!r}. Save it in mm.")
    # Programs that change the numbers may leave the unit as it was.
    scaled = _scaled(volume, _MM_PER_UNIT[unit], f"The header's unit is {stated}")
    return volume if _MM_PER_UNIT[unit] == 1 or _is_a_thousandfold(scaled) else scaled


def with_plausible_scale(volume: Volume) -> Volume:
    """Rescale, with a notice, a volume whose spacing is clearly wrong by a factor of 1000."""
    if is_in_metres(volume):
        return _scaled(volume, 1000.0, "The header's lengths are plainly in metres")
    if _is_a_thousandfold(volume):
        return _scaled(volume, 0.001, "The header's lengths are plainly 1000 times too large")
    return volume


def is_in_metres(volume: Volume) -> bool:
    """Finer than any CT or MRI of a patient, and no longer than a patient."""
    return bool(volume.spacing.max() < 0.02 and (volume.spacing * volume.size).max() < 3)


def _is_a_thousandfold(volume: Volume) -> bool:
    return bool(volume.spacing.min() > 100)


def _scaled(volume: Volume, factor: float, cause: str) -> Volume:
    return replace(
        volume,
        ijk_to_ras=affine(np.eye(3) * factor) @ volume.ijk_to_ras,
        header_unit_mm=volume.header_unit_mm * factor,
        notices=(*volume.notices, f"{cause}. Volumes and meshes are in true millimetres; the labelmap keeps the grid."),
    )
