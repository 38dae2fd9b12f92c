"""Transforms on disk, as ITK and Slicer expect them: in LPS, from the fixed image to the moving one."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.files.images import write_image
from deepaction.files.output import PathLike, whole_file
from deepaction.files.scan_checks import itk_errors, name_for_itk
from deepaction.geometry.transform import LPS_TO_RAS

# Not NIfTI: programs disagree on whether its vectors are RAS or LPS.
FIELD_ENDINGS = (".h5", ".nrrd", ".mha")
SPLINE_ENDINGS = (".h5", ".tfm", ".txt")
LINEAR_ENDINGS = (".tfm", ".h5", ".txt", ".mat")


def require_ending(path: PathLike, endings: tuple[str, ...]) -> None:
    """Raise InputError unless the name has one of these endings."""
    if Path(path).suffix not in endings:
        raise InputError(f"Cannot write {path}: this transform's name must end in one of {', '.join(endings)}.")


def write_field(field: sitk.Image, path: PathLike) -> None:
    """Write a displacement field of LPS vectors, with one of FIELD_ENDINGS."""
    require_ending(path, FIELD_ENDINGS)
    if Path(path).suffix == ".h5":
        _write(sitk.DisplacementFieldTransform(sitk.Image(field)), path)
    else:
        write_image(field, path)


def write_linear(moving_to_fixed: np.ndarray, path: PathLike) -> None:
    """Write a 4 x 4 RAS matrix, with one of LINEAR_ENDINGS. Slicer shows the same matrix when it loads the file."""
    require_ending(path, LINEAR_ENDINGS)
    matrix = LPS_TO_RAS @ np.linalg.inv(moving_to_fixed) @ LPS_TO_RAS
    _write(sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist()), path)


def write_spline(transform: sitk.CompositeTransform, path: PathLike) -> None:
    """Write a phantom's transform, with one of SPLINE_ENDINGS."""
    require_ending(path, SPLINE_ENDINGS)
    _write(transform, path)


def _write(transform: sitk.Transform, path: PathLike) -> None:
    with whole_file(path) as scratch, itk_errors(f"Cannot write {path}: the disk may be full."):
        if scratch.suffix == ".h5":  # HDF5 crashes on a full disk, so try the room first
            scratch.write_bytes(bytes(8 * _parameter_count(transform) + 65536))
        sitk.WriteTransform(transform, name_for_itk(scratch))


def _parameter_count(transform: sitk.Transform) -> int:
    if isinstance(transform, sitk.CompositeTransform):
        return sum(
            transform.GetNthTransform(n).GetNumberOfParameters() for n in range(transform.GetNumberOfTransforms())
        )
    return transform.GetNumberOfParameters()
