"""Reading a scan from any source, and writing NIfTI, NRRD and MetaImage."""

import os
import re
import zlib
from pathlib import Path

import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.files.itk_images import DETACHED, count_itk_frames, detached_data, read_itk_file, volume_of
from deepaction.files.nifti import count_nifti_frames, read_nifti
from deepaction.files.output import PathLike, whole_file
from deepaction.files.scan_checks import (
    SeveralVolumes,
    choose_frame,
    is_dicom,
    is_in_metres,
    itk_errors,
    name_for_itk,
    reading,
    with_plausible_scale,
)
from deepaction.geometry.regrid import is_tilted, upright
from deepaction.geometry.volume import Volume

ImageSource = PathLike | sitk.Image | Volume

_NIFTI = "NiftiImageIO"
_FORMATS = {
    ".nii.gz": _NIFTI, ".nii": _NIFTI, ".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO", ".mhd": "MetaImageIO",
}  # fmt: skip


def read_volume(scan: ImageSource, series: str | int | None = None) -> Volume:
    """A scan as a Volume in RAS mm. A 3D image in memory is not copied.

    Args:
        scan: A Volume, a SimpleITK image, a NIfTI, NRRD or MetaImage file, or a DICOM folder, file or .zip.
        series: Which DICOM series, by its number from 1 or its UID, or which volume of a 4D image.

    Raises:
        InputError: It is missing, damaged or not a 3D greyscale image, or holds several and `series` picks none.
    """
    if isinstance(scan, Volume):
        with reading("the scan"):
            choose_frame(1, series)
        if is_in_metres(scan):  # whoever made it would take a result in millimetres for one in its own coordinates
            raise InputError("The scan's spacing seems to be in metres: multiply its spacing and origin by 1000.")
        return scan
    if isinstance(scan, sitk.Image):
        with reading("the image"):
            return with_plausible_scale(volume_of(scan, series))
    if not isinstance(scan, str | os.PathLike):
        raise InputError(f"Expected a path, a SimpleITK image or a deepaction.Volume, got {type(scan).__name__}.")
    with reading(scan):
        return with_plausible_scale(_read_path(Path(scan), series))


def read_phantom_file(source: ImageSource) -> Volume:
    """As `read_volume`, but a 4D phantom is refused: its volumes are the layers of overlapping segments."""
    try:
        return read_volume(source)
    except InputError as error:
        if isinstance(error.__cause__, SeveralVolumes):
            raise InputError(
                "The phantom's segments overlap. Export them as one labelmap, or warp it in Slicer."
            ) from error
        raise


def count_frames(path: Path) -> int:
    """How many 3D volumes an image file holds, by its header. 1 for a faulty file: reading it will report the fault."""
    image_io = _FORMATS[_ending(path) or ""]
    try:
        return count_nifti_frames(path) if image_io == _NIFTI else count_itk_frames(path, image_io)
    except (InputError, OSError, EOFError, RuntimeError, zlib.error):
        return 1


def write_image(image: sitk.Image, path: PathLike) -> None:
    """Write .nii.gz, .nii, .nrrd or .mha. Raises InputError for another ending, or if writing fails.

    In NIfTI, an image with a gantry tilt is put on an upright grid: see `writing_notices`.
    """
    ending = writable_ending(path)
    if _loses_tilt(image, path):
        image = upright(image)
    with whole_file(path) as scratch, itk_errors(f"Cannot write {path}: the disk may be full."):
        # ITK knows endings in lower case only.
        lower = scratch.with_name(scratch.name[: -len(ending)] + ending)
        sitk.WriteImage(image, name_for_itk(lower), useCompression=True, compressionLevel=1)
        lower.rename(scratch)


def writing_notices(image: sitk.Image, path: PathLike) -> tuple[str, ...]:
    """What the user should know about `write_image(image, path)`."""
    notice = (
        "The scan has a gantry tilt, which Slicer cannot read from NIfTI, so the result is on an upright grid. "
        "Write .nrrd to get the scan's own grid."
    )
    return (notice,) * _loses_tilt(image, path)


def writable_ending(path: PathLike) -> str:
    """The ending that decides an image's format. Raises InputError if it is not one that can be written."""
    ending = _ending(Path(path))
    if ending is None or ending in DETACHED:  # a second file beside the output might be someone's scan
        raise InputError(f"Cannot write {path}: an image's name must end in .nii.gz, .nii, .nrrd or .mha.")
    return ending


def image_stem(path: Path) -> str | None:
    """An image file's name without its ending; None for any other file."""
    ending = _ending(path)
    return path.name[: -len(ending)] if ending else None


def data_files(scan: Path) -> list[Path]:
    """Every file that a scan is read from. No output may replace one of them."""
    scan = _folder_if_index(scan)
    if os.path.isdir(scan):
        return list(filter(is_dicom, scan.rglob("*")))
    if _ending(scan) in DETACHED and os.access(scan, os.R_OK):
        return [scan, *detached_data(scan)]
    return list(filter(is_dicom, scan.parent.glob("*"))) if is_dicom(scan) else [scan]


def _folder_if_index(path: Path) -> Path:
    """A DICOMDIR lists the files of its folder and below. On a disc its name may end in ";1"."""
    return path.parent if re.fullmatch(r"(?i)dicomdir[.;1]*", path.name) and is_dicom(path) else path


def _ending(path: Path) -> str | None:
    return next((ending for ending in _FORMATS if path.name.lower().endswith(ending)), None)


def _loses_tilt(image: sitk.Image, path: PathLike) -> bool:
    return _FORMATS.get(_ending(Path(path)) or "") == _NIFTI and image.GetDimension() == 3 and is_tilted(image)


def _read_path(path: Path, series: str | int | None) -> Volume:
    if not os.path.exists(path):
        raise InputError("there is no such file or folder.")
    if path.is_file() and (ending := _ending(path)):
        image_io = _FORMATS[ending]
        return read_nifti(path, series) if image_io == _NIFTI else read_itk_file(path, image_io, series)
    if path.is_dir() or path.suffix.lower() in (".zip", ".dcm") or is_dicom(path):
        from deepaction.files.dicom import read_dicom  # pydicom is slow to import

        return read_dicom(_folder_if_index(path), series)
    raise InputError(f"give a 3D scan as DICOM, or as a file ending in one of {', '.join(_FORMATS)}.")
