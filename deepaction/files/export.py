"""Writing a segmentation in the format that its file name asks for."""

from pathlib import Path

from deepaction.errors import InputError
from deepaction.files.images import writable_ending, write_image
from deepaction.files.output import PathLike
from deepaction.files.seg_nrrd import write_seg_nrrd
from deepaction.files.segments import Result
from deepaction.geometry.volume import Volume

SEG_NRRD, DICOM_SEG = ".seg.nrrd", ".dcm"


def export_ending(path: PathLike, scan: Volume | None = None) -> str:
    """Refuses a name that stands for no format and, given the `scan`, a DICOM SEG of one that is not DICOM."""
    ending = next((one for one in (SEG_NRRD, DICOM_SEG) if Path(path).name.lower().endswith(one)), None)
    if ending == DICOM_SEG and scan is not None and not scan.source_files:
        raise InputError(
            f"Cannot write {path}: a DICOM SEG refers to its source series, and the scan is not DICOM "
            "or is in a .zip. Give the DICOM folder, or use .seg.nrrd."
        )
    try:
        return ending or writable_ending(path)
    except InputError as error:
        raise InputError(
            f"Cannot write {path}: a segmentation's name must end in .nii.gz, .nii, .nrrd, .mha, .seg.nrrd or .dcm."
        ) from error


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
