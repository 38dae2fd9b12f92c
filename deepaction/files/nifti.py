"""Reading NIfTI-1 and NIfTI-2, with the voxels where Slicer shows them.

Not through ITK, which invents the voxels that a file lacks, overlooks damage in a .nii.gz, reads X.nii in the place
of X.nii.gz, turns NaN into 0, and refuses axes that are slightly off right angles.
"""

import gzip
import io
import math
import struct
import zlib
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from deepaction.errors import InputError
from deepaction.files.scan_checks import COLOUR, DAMAGED, choose_frame, require_3d, require_room_for
from deepaction.geometry.regrid import skew
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.geometry.volume import Volume

_VERSIONS = {348: b"n+1", 540: b"n+2"}  # the header's length, which is its first field, and its magic
_FIELDS = {  # type and offset in each version
    "dim": (("8i2", 40), ("8i8", 16)),
    "datatype": (("i2", 70), ("i2", 12)),
    "pixdim": (("8f4", 76), ("8f8", 104)),
    "vox_offset": (("f4", 108), ("i8", 168)),
    "scl_slope": (("f4", 112), ("f8", 176)),
    "scl_inter": (("f4", 116), ("f8", 184)),
    "xyzt_units": (("u1", 123), ("i4", 500)),
    "qform_code": (("i2", 252), ("i4", 344)),
    "sform_code": (("i2", 254), ("i4", 348)),
    "quatern": (("3f4", 256), ("3f8", 352)),
    "qoffset": (("3f4", 268), ("3f8", 376)),
    "srow": (("12f4", 280), ("12f8", 400)),
    "magic": (("S4", 344), ("S4", 4)),
}
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_COLOUR_TYPES = (128, 2304)
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres, micrometres
_SCANNER = 1  # the code of a form in the scanner's own coordinates
_ITK_SKEW, _ROUNDING_SKEW = 1e-4, 0.01
_CHUNK_BYTES = 1 << 20
_BYTE_ORDERS: tuple[Literal["<", ">"], ...] = "<", ">"


@np.errstate(all="ignore")  # a damaged header may hold any number
def read_nifti(path: Path, series: str | int | None) -> Volume:
    """Read a .nii or .nii.gz. `series` picks a volume of a 4D image, from 1. Raises InputError."""
    try:
        with path.open("rb") as raw:
            file = _decompressed(raw)
            header, byte_order = _read_header(file)
            size = _size(header)
            require_3d(size)
            require_room_for(size, path)
            frame = choose_frame(math.prod(size[3:]), series)
            voxels = np.empty(size[2::-1], byte_order + _TYPES[header["datatype"]])
            file.seek(max(int(header["vox_offset"]), file.tell()) + frame * voxels.nbytes)
            _fill(voxels, file)
            while file is not raw and file.read(_CHUNK_BYTES):  # reading to the end checks the CRC
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(DAMAGED) from error
    ijk_to_ras, notices = _geometry(header, size[:3])
    if not np.isfinite(ijk_to_ras).all():
        raise InputError(DAMAGED)
    unit = _MM_PER_UNIT.get(header["xyzt_units"] & 7, 1.0)
    return Volume(_scaled(voxels, header), affine(np.eye(3) * unit) @ ijk_to_ras, notices=notices)


def count_nifti_frames(path: Path) -> int:
    """How many 3D volumes the file holds, by its header."""
    with path.open("rb") as raw:
        size = _size(_read_header(_decompressed(raw))[0])
    require_room_for(size, path)
    return math.prod(size[3:])


def _decompressed(raw: io.BufferedReader) -> io.BufferedIOBase:
    """The file's first bytes decide, and not its ending."""
    return gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw


def _size(header: np.void) -> list[int]:
    return header["dim"][1 : header["dim"][0] + 1].tolist()


def _read_header(file: io.BufferedIOBase) -> tuple[np.void, str]:
    """The fields, and the byte order."""
    header, byte_order = _parsed_header(file)
    count, *size = header["dim"].tolist()
    if not (1 <= count <= 7 and min(size[:count]) > 0 and 0 <= header["vox_offset"] < 2**31):
        raise InputError(DAMAGED)
    if header["datatype"] in _COLOUR_TYPES:
        raise InputError(COLOUR)
    if header["datatype"] not in _TYPES:
        raise InputError(f"its voxels are of NIfTI type {header['datatype']}, not integers or floats.")
    return header, byte_order


def _parsed_header(file: io.BufferedIOBase) -> tuple[np.void, str]:
    start = file.read(4)
    for byte_order, (version, (length, magic)) in product(_BYTE_ORDERS, enumerate(_VERSIONS.items())):
        if start == struct.pack(byte_order + "i", length) and len(content := start + file.read(length - 4)) == length:
            kinds, offsets = zip(*(field[version] for field in _FIELDS.values()), strict=True)
            layout = np.dtype({"names": list(_FIELDS), "formats": kinds, "offsets": offsets, "itemsize": length})
            header = np.frombuffer(content, layout.newbyteorder(byte_order))[0]
            if header["magic"] == magic:
                return header, byte_order
    raise InputError(DAMAGED)


def _fill(voxels: np.ndarray, file: io.BufferedIOBase) -> None:
    """Piece by piece, as gzip would hold a second copy of the whole."""
    target = voxels.reshape(-1).view(np.uint8).data
    for start in range(0, len(target), _CHUNK_BYTES):
        piece = target[start : start + _CHUNK_BYTES]
        if file.readinto(piece) < len(piece):
            raise InputError(DAMAGED)


def _scaled(voxels: np.ndarray, header: np.void) -> np.ndarray:
    slope, intercept = np.nan_to_num([header["scl_slope"], header["scl_inter"]], posinf=0, neginf=0)
    slope = slope or np.float32(1)
    if (slope, intercept) == (1, 0):
        return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    scaled = np.empty(voxels.shape, np.float32)
    for source, target in zip(voxels, scaled, strict=True):  # in float64, like ITK, a slice at a time
        target[:] = source.astype(float) * slope + intercept
    return scaled


def _geometry(header: np.void, size: list[int]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The choice between qform and sform is that of ITK 5.4, and so Slicer's."""
    spacing = np.nan_to_num(header["pixdim"][1:4].astype(float), posinf=0, neginf=0)  # to ITK, a minus flips the axis
    sform = np.vstack([header["srow"].reshape(3, 4), (0, 0, 0, 1)]).astype(float)
    lengths = np.linalg.norm(sform[:3, :3], axis=0)
    has_sform = header["sform_code"] > 0 and np.isfinite(sform).all() and np.linalg.matrix_rank(sform[:3, :3]) == 3
    spacing = np.where(spacing != 0, spacing, lengths if has_sform else 1)
    qform = _qform(header, spacing) if header["qform_code"] > 0 else None

    if not has_sform:
        if qform is not None:
            return qform, ()
        notice = "The header gives no orientation, so the axes were taken as left, posterior and superior."
        return LPS_TO_RAS @ affine(np.diag(spacing)), (notice,)
    directions = sform[:3, :3] / lengths
    if qform is not None and (header["sform_code"] != _SCANNER or skew(directions) > _ITK_SKEW):
        notice = "The header's qform and sform disagree. The qform was used, as in Slicer."
        return qform, (notice,) * _differ(qform, sform, size)

    if skew(directions) > _ROUNDING_SKEW:  # a gantry tilt, and a file that Slicer does not open
        return sform, ()

    # ITK takes only the directions from the sform, and the spacing from pixdim.
    used = affine(directions * spacing, sform[:3, 3])
    notices = []
    if _differ(used, sform, size):
        notices.append("The header's spacing and sform disagree. The spacing was used, as in Slicer.")
    elif qform is not None and _differ(qform, sform, size):
        notices.append("The header's qform and sform disagree. The sform was used, as in Slicer.")
    if skew(directions) > _ITK_SKEW:
        left, _, right = np.linalg.svd(directions)
        used[:3, :3] = left @ right * spacing
        notices.append("The header's axes are slightly off right angles, and were set square.")
    return used, tuple(notices)


def _qform(header: np.void, spacing: np.ndarray) -> np.ndarray:
    x, y, z = vector = header["quatern"].astype(float)
    rest = 1 - vector @ vector
    real = math.sqrt(rest) if rest >= 1e-7 else 0.0  # less is the rounding of a half turn
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation = np.eye(3) + 2 * (real * cross + cross @ cross) / (real**2 + vector @ vector)
    return affine(rotation * spacing * (1, 1, -1 if header["pixdim"][0] < 0 else 1), header["qoffset"])


def _differ(a: np.ndarray, b: np.ndarray, size: list[int]) -> bool:
    """Whether they put a corner of the image more than a voxel apart."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * size
    apart = np.linalg.norm(transform_points(a - b, corners), axis=1).max()
    return bool(apart > np.linalg.norm(a[:3, :3], axis=0).min())
