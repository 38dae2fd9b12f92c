"""Crops of one grid: finding one that holds masks or points, and reading a mask at points."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.masks import overlap
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume, content_box


def covering(crops: Sequence[Volume], margin: int = 0) -> Volume:
    """Zeros on the smallest crop that holds all of them, and `margin` voxels more on each side."""
    starts = np.round([(crops[0].ras_to_ijk @ crop.ijk_to_ras)[:3, 3] for crop in crops]).astype(int)
    start, stop = starts.min(axis=0) - margin, (starts + [crop.size for crop in crops]).max(axis=0) + margin
    return Volume(np.zeros((stop - start)[::-1], np.uint8), crops[0].ijk_to_ras @ affine(offset=start))


def crop_around(points: np.ndarray, grid: Volume) -> Volume:
    """Zeros on the part of the grid that holds the (N, 3) RAS points, as far as they are on it."""
    indices = transform_points(grid.ras_to_ijk, points)
    start = np.clip(np.floor(indices.min(axis=0)), 0, grid.size - 2).astype(int)
    stop = np.clip(np.ceil(indices.max(axis=0)) + 1, start + 2, grid.size).astype(int)
    return Volume(np.zeros((stop - start)[::-1], np.uint8), grid.ijk_to_ras @ affine(offset=start))


def voxels_at(points: np.ndarray, crop: Volume) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Which of the (N, 3) RAS points lie on the crop, and the index into its array of the voxels that hold them."""
    indices = np.floor(transform_points(crop.ras_to_ijk, points) + 0.5).astype(int)
    is_on = ((indices >= 0) & (indices < crop.size)).all(axis=1)
    return is_on, tuple(indices[is_on].T[::-1])


def holds(mask: Volume, points: np.ndarray) -> np.ndarray:
    """(N,) whether the voxel at each RAS point is in the mask."""
    is_inside, index = voxels_at(points, mask)
    is_inside[is_inside] = mask.array[index]
    return is_inside


def as_mask_on(segment: Volume, scan: Volume) -> Volume:
    """A 0/1 copy of the non-zero voxels that are in the scan, on a crop of its grid and in its order of axes.

    Raises:
        InputError: The segment's voxels are not the scan's.
    """
    if (box := content_box(segment.array)) is None:
        return crop_around(scan.ijk_to_ras[None, :3, 3], scan)
    corners = transform_points(segment.ijk_to_ras, [*product(*zip(box[0], box[1] - 1, strict=True))])
    indices, axes = transform_points(scan.ras_to_ijk, corners), np.abs(scan.ras_to_ijk @ segment.ijk_to_ras)[:3, :3]
    if np.abs(indices - indices.round()).max() > 0.25 or np.abs(np.sort(axes) - (0, 0, 1)).max() > 0.01:
        raise InputError("The segment is not on the scan's grid: its spacing, origin or direction differs.")
    mask = crop_around(transform_points(scan.ijk_to_ras, indices.round()), scan)
    source, target = overlap(segment.in_usual_order(), mask.in_usual_order())
    np.not_equal(source, 0, out=target.view(bool))
    return mask
