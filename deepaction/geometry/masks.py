"""Masks: 0/1 volumes on a crop of a scan's grid."""

import ctypes
from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk

from deepaction.geometry.volume import Volume

CUT_CM2 = 3.0  # an organ with more of its surface on the end of the data goes on beyond it


def overlap(a: Volume, b: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Views on the voxels that two crops of one grid both cover."""
    start = np.round((b.ras_to_ijk @ a.ijk_to_ras)[2::-1, 3]).astype(int)
    low = np.maximum(start, 0)
    high = np.maximum(np.minimum(start + a.array.shape, b.array.shape), low)
    return a.array[tuple(map(slice, low - start, high - start))], b.array[tuple(map(slice, low, high))]


def uncropped(mask: Volume, grid: Volume) -> Volume:
    """A copy of the mask on all of the grid that it is a crop of, or on another crop of that grid."""
    whole = Volume(np.zeros(grid.array.shape, np.uint8), grid.ijk_to_ras)
    inside, target = overlap(mask, whole)
    target[...] = inside
    return whole


def is_cut(mask: Volume, scan: Volume) -> bool:
    """Whether so much of the mask lies on the scan's edge that the organ must go on beyond it."""
    area_cm2 = 0.0
    start = np.round((scan.ras_to_ijk @ mask.ijk_to_ras)[:3, 3]).astype(int)
    for axis in range(3):
        edges = [at for at in (-start[axis], scan.size[axis] - 1 - start[axis]) if 0 <= at < mask.size[axis]]
        on_edges = sum(np.count_nonzero(np.moveaxis(mask.array, 2 - axis, 0)[at]) for at in edges)
        area_cm2 += on_edges * 10 * mask.voxel_ml / mask.spacing[axis]
    return bool(area_cm2 > CUT_CM2)


def laid_over(image: sitk.Image, scan: Volume) -> sitk.Image:
    """Gives `image` the scan's geometry in the unit of its header, so that a viewer shows the two together."""
    scan.with_geometry(image)
    image.SetOrigin(np.divide(image.GetOrigin(), scan.header_unit_mm).tolist())
    image.SetSpacing((scan.spacing / scan.header_unit_mm).tolist())
    return image


def blank_labelmap(scan: Volume) -> sitk.Image:
    """A uint8 image of zeros on the scan's grid."""
    return laid_over(sitk.Image(scan.size.tolist(), sitk.sitkUInt8), scan)


def labelmap_of(masks: Mapping[int, Volume], scan: Volume, blank: sitk.Image | None = None) -> sitk.Image:
    """A uint8 image on the scan's grid, with each of the disjoint masks at its value. It fills `blank` if given."""
    image = blank_labelmap(scan) if blank is None else blank
    # SimpleITK offers read-only views alone, and going through an array of our own would hold the labelmap twice.
    address = sitk.GetArrayViewFromImage(image).ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
    labels = Volume(np.ctypeslib.as_array(address, scan.array.shape), scan.ijk_to_ras)
    for number, (value, mask) in enumerate(masks.items()):
        inside, target = overlap(mask, labels)
        inside = inside if value == 1 else inside * np.uint8(value)
        if number:
            target += inside
        else:
            target[...] = inside  # faster, and there is nothing to keep yet
    return image
