"""Bringing slices that are uneven or askew onto a regular grid."""

from itertools import product

import numpy as np
import SimpleITK as sitk


def skew(directions: np.ndarray) -> float:
    """How far unit columns are from right angles: about the sine of the worst tilt."""
    return float(np.abs(directions.T @ directions - np.eye(len(directions))).max())


def even_slices(slices: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    """`count` slices at equal steps from the first of the rising `heights` to the last, linearly interpolated."""
    places = np.interp(np.linspace(heights[0], heights[-1], count), heights, np.arange(len(heights)))
    even = np.empty((count, *slices.shape[1:]), slices.dtype)
    for target, place in zip(even, places, strict=True):
        below = min(int(place), len(slices) - 2)
        share = np.float32(place - below)
        mixed = slices[below] * (1 - share) + slices[below + 1] * share
        target[:] = mixed if even.dtype.kind == "f" else np.rint(mixed)
    return even


def upright(image: sitk.Image) -> sitk.Image:
    """The same slices, each moved by whole pixels within its plane, on a grid with right angles that holds them all."""
    axes, spacing, low, size = _upright_grid(image)
    origin = image.GetOrigin() + axes @ (low * spacing)
    return sitk.Resample(
        image, size, sitk.Transform(), sitk.sitkNearestNeighbor, origin, spacing, axes.ravel().tolist()
    )


def is_tilted(image: sitk.Image) -> bool:
    """Whether `upright` would move any voxel."""
    return _upright_grid(image)[3] != list(image.GetSize())


def _upright_grid(image: sitk.Image) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """Directions, spacing, the first voxel's index counted from the image's origin, and size."""
    axes, shear = np.linalg.qr(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())
    steps = np.diag(shear)
    corners = np.round(np.array(list(product(*[(0, n - 1) for n in image.GetSize()]))) @ (shear / steps[:, None]).T)
    return axes * np.sign(steps), np.abs(steps), corners.min(axis=0), (np.ptp(corners, axis=0) + 1).astype(int).tolist()
