"""Scans that come through SimpleITK: NRRD and MetaImage files, and images in memory."""

import math
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.files.scan_checks import (
    COLOUR,
    DAMAGED,
    choose_frame,
    in_millimetres,
    itk_errors,
    name_for_itk,
    require_3d,
    require_room_for,
)
from deepaction.geometry.volume import Volume

DETACHED = (".nhdr", ".mhd")  # headers whose voxels are in a second file
_MAX_HEADER_BYTES = 1 << 16
_LIST_AXIS = re.compile(rb"^kinds:.* (list|time)\b", re.MULTILINE)


def read_itk_file(path: Path, image_io: str, series: str | int | None) -> Volume:
    """Read a file with the named ITK ImageIO. `series` picks a volume of a 4D image, from 1."""
    header = _header(path)
    with itk_errors(DAMAGED):
        reader = _reader(path, image_io)
        if re.search(rb"^CompressedData *= *true", header, re.MULTILINE | re.IGNORECASE):
            _require_intact_metaimage(path, header)
        volume = volume_of(reader.Execute(), series, path)
    unit = re.search(rb'^space ?units: *"([^"]+)"', header, re.MULTILINE | re.IGNORECASE)  # which ITK ignores
    return in_millimetres(volume, unit[1].decode(errors="replace")) if unit else volume


def count_itk_frames(path: Path, image_io: str) -> int:
    """How many 3D volumes the file holds, by its header."""
    reader = _reader(path, image_io)
    components = reader.GetNumberOfComponents()
    return 1 if _is_colour(reader, components, path) else math.prod(reader.GetSize()[3:]) * components


def _reader(path: Path, image_io: str) -> sitk.ImageFileReader:
    """A reader that has read the header. Refuses a size that the file cannot hold."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(name_for_itk(path))
    reader.SetImageIO(image_io)
    reader.ReadImageInformation()
    components = [reader.GetNumberOfComponents()] * (reader.GetNumberOfComponents() > 1)
    require_room_for([*reader.GetSize(), *components], None if path.suffix.lower() in DETACHED else path)
    return reader


def _is_colour(image: sitk.Image | sitk.ImageFileReader, components: int, path: Path | None) -> bool:
    """ITK gives the layers of a segmentation and the frames of a sequence the same pixel type as colours."""
    if image.GetPixelID() != sitk.sitkVectorUInt8 or components not in (3, 4) or image.HasMetaDataKey("Segment0_ID"):
        return False
    return path is None or not (path.name.lower().endswith(".seg.nrrd") or _LIST_AXIS.search(_header(path)))


def volume_of(image: sitk.Image, series: str | int | None, path: Path | None = None) -> Volume:
    """A view on a 3D image, or a copy of one frame of a 4D one."""
    size, components = image.GetSize(), image.GetNumberOfComponentsPerPixel()
    if _is_colour(image, components, path):
        raise InputError(COLOUR)
    require_3d(size)
    if "complex" in image.GetPixelIDTypeAsString():
        raise InputError("its voxels are complex numbers. Give their magnitude.")
    frames = (*size[3:], components)  # NRRD keeps a sequence's frames as components
    *place, component = np.unravel_index(choose_frame(math.prod(frames), series), frames)
    if place:
        image = image[(slice(None),) * 3 + tuple(map(int, place))]
    return Volume.from_image(sitk.VectorIndexSelectionCast(image, int(component)) if components > 1 else image)


def detached_data(header: Path) -> list[Path]:
    """The files that hold the voxels of a .nhdr or .mhd header."""
    names = re.findall(rb"^(?:ElementDataFile *=|data ?file:) *(.*?)\s*$", _header(header), re.MULTILINE)
    return [header.parent / os.fsdecode(name) for name in names]


def _require_intact_metaimage(path: Path, header: bytes) -> None:
    """ITK ignores a failed decompression, and returns uninitialised memory."""
    local = re.search(rb"^ElementDataFile *= *LOCAL *\r?\n", header, re.MULTILINE | re.IGNORECASE)
    for packed in [path] if local else filter(os.path.isfile, detached_data(path)):
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # as zlib or as gzip
        with packed.open("rb") as file, suppress(zlib.error):
            file.seek(local.end() if local else 0)
            while not stream.eof and (piece := file.read(1 << 16)):
                stream.decompress(piece)
        if not stream.eof:
            raise InputError(DAMAGED)


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_HEADER_BYTES)
