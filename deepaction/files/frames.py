"""How many 3D volumes an image file holds, by its header alone."""

import gzip
import math
import zlib
from pathlib import Path

import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.files.itk_images import is_colour, read_size
from deepaction.files.nifti import read_header
from deepaction.files.scan_checks import name_for_itk, require_room_for


def count_frames(path: Path) -> int:
    """1 for a file that cannot be used: reading it will say why."""
    try:
        return _nifti_frames(path) if path.name.lower().endswith((".nii", ".nii.gz")) else _itk_frames(path)
    except (InputError, OSError, EOFError, RuntimeError, zlib.error):
        return 1


def _nifti_frames(path: Path) -> int:
    with path.open("rb") as raw:
        count, *size = read_header(gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)[0]["dim"]
    size = [*map(int, size[:count])]
    require_room_for(size, path)
    return math.prod(size[3:])


def _itk_frames(path: Path) -> int:
    reader = sitk.ImageFileReader()
    reader.SetFileName(name_for_itk(path))
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    read_size(reader, path)
    components = reader.GetNumberOfComponents()
    return 1 if is_colour(reader, components, path) else math.prod(reader.GetSize()[3:]) * components
