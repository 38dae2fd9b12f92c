"""Reading the organs back from a segmentation that was exported."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.files.export import DICOM_SEG, SEG_NRRD, export_ending
from deepaction.files.images import read_volume, writing_notices
from deepaction.files.scan_checks import itk_errors, name_for_itk, with_plausible_scale
from deepaction.geometry.crops import as_mask_on
from deepaction.geometry.volume import Volume


def read_masks(path: Path, scan: Volume, labels: Mapping[str, int]) -> dict[str, Volume]:
    """The mask of each organ that the file holds, on a crop of the scan's grid.

    Args:
        path: In any format of `write_segmentation`. A .seg.nrrd may have been edited and saved in Slicer since.
        scan: The scan that it was made from.
        labels: The value of each organ that was written, in the order of writing.

    Raises:
        InputError: The file cannot be read, or its voxels are not the scan's.
    """
    ending = export_ending(path)
    if ending == DICOM_SEG:
        from deepaction.files.dicom_seg import read_dicom_seg  # highdicom is slow to import

        numbers = read_dicom_seg(path, scan)
        found = {organ: (numbers, number) for number, organ in enumerate(labels, 1)}
    elif ending == SEG_NRRD and (segments := _segments_in(path)):  # other editors drop the segments' fields
        found = {organ: place for organ, place in segments.items() if organ in labels}
    else:
        labelmap = _tilted_back(read_volume(path), scan, path)
        found = {organ: (labelmap, label) for organ, label in labels.items()}
    masks = {}
    for organ, (layer, value) in found.items():
        try:
            mask = as_mask_on(Volume((layer.array == value).view(np.uint8), layer.ijk_to_ras), scan)
        except InputError as error:
            raise InputError(f"{path.name} is not on the grid of its scan: one of them has changed.") from error
        if mask.array.any():
            masks[organ] = mask
    return masks


def _segments_in(path: Path) -> dict[str, tuple[Volume, int]]:
    """Each segment's layer and its value there, by ID. Slicer gives segments that overlap separate layers."""
    with itk_errors(f"Cannot read {path}: the file is missing or damaged."):
        image = sitk.ReadImage(name_for_itk(path), imageIO="NrrdImageIO")
    fields, count = (
        {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()},
        image.GetNumberOfComponentsPerPixel(),
    )
    images = [sitk.VectorIndexSelectionCast(image, layer) for layer in range(count)] if count > 1 else [image]
    layers = [with_plausible_scale(Volume.from_image(one)) for one in images]
    segments = [key.removesuffix("ID") for key in fields if key.startswith("Segment") and key.endswith("_ID")]
    return {fields[f"{s}ID"]: (layers[int(fields[f"{s}Layer"])], int(fields[f"{s}LabelValue"])) for s in segments}


def _tilted_back(labelmap: Volume, scan: Volume, path: Path) -> Volume:
    """Undoes what `write_image` does to a gantry tilt in NIfTI."""
    grid = scan.with_geometry(sitk.Image(scan.size.tolist(), sitk.sitkUInt8))
    if not writing_notices(grid, path):
        return labelmap
    return Volume.from_image(sitk.Resample(labelmap.to_image(), grid, interpolator=sitk.sitkNearestNeighbor))
