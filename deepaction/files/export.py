"""Writing a segmentation in the format that its file name asks for."""

import os
from pathlib import Path
from typing import Any

from deepaction import __version__
from deepaction.errors import InputError
from deepaction.files.images import data_files, writable_ending, write_image
from deepaction.files.output import PathLike, write_json
from deepaction.files.seg_nrrd import write_seg_nrrd
from deepaction.files.segments import NoDicomSeg, Result
from deepaction.geometry.volume import Volume

SEG_NRRD, DICOM_SEG = ".seg.nrrd", ".dcm"


def export_ending(path: PathLike, scan: Volume | None = None) -> str:
    """Refuses a name that stands for no format and, given the `scan`, a DICOM SEG of one that is not DICOM."""
    ending = next((one for one in (SEG_NRRD, DICOM_SEG) if Path(path).name.lower().endswith(one)), None)
    if ending == DICOM_SEG and scan is not None and not scan.source_files:
        raise NoDicomSeg(
            f"Cannot write {path}: a DICOM SEG refers to its source series, and the scan is not DICOM "
            "or is in a .zip. Give the DICOM folder, or use .seg.nrrd."
        )
    try:
        return ending or writable_ending(path)
    except InputError as error:
        raise InputError(
            f"Cannot write {path}: a segmentation's name must end in .nii.gz, .nii, .nrrd, .mha, .seg.nrrd or .dcm."
        ) from error


def guarded_files(scan: Path, output: Path) -> list[Path]:
    """The scan's `data_files`, less a DICOM SEG that an earlier run wrote among them as this `output`."""
    files = data_files(scan)
    if export_ending(output) != DICOM_SEG or not os.path.isfile(output):
        return files
    from deepaction.files.dicom_seg import is_own_seg

    return [path for path in files if not (os.path.exists(path) and path.samefile(output) and is_own_seg(path))]


def write_segmentation(result: Result, path: PathLike) -> None:
    """A plain labelmap, or with names, flags, colours and codes as .seg.nrrd or as DICOM SEG (.dcm)."""
    ending = export_ending(path, result.scan)
    if ending == DICOM_SEG:
        from deepaction.files.dicom_seg import write_dicom_seg  # highdicom is slow to import

        write_dicom_seg(result, path)
    elif ending == SEG_NRRD:
        write_seg_nrrd(result, path)
    else:
        write_image(result.labelmap, path)


def write_report(path: PathLike, report: dict[str, Any]) -> None:
    write_json(path, {"deepaction_version": __version__, **report})
