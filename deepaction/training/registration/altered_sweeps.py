"""Moved, mirrored and cut sweeps. They are the calibration's negative samples, and test the refusals."""

from collections.abc import Iterator

import numpy as np

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume


def middle(sweep: Volume) -> np.ndarray:
    """The RAS centre of the sweep's data."""
    return transform_points(sweep.ijk_to_ras, np.argwhere(sweep.array[::2, ::2, ::2]).mean(0)[::-1] * 2)


def moved(sweep: Volume, linear: np.ndarray, offset: np.ndarray) -> tuple[Volume, np.ndarray]:
    """The sweep under a 3 x 3 matrix about its middle and then an offset in mm, and the 4 x 4 RAS matrix of both."""
    centre = middle(sweep)
    matrix = affine(linear, centre - linear @ centre + offset)
    return Volume(sweep.array, matrix @ sweep.ijk_to_ras, sweep.owner), matrix


def mirrored(sweep: Volume, axis: int) -> Volume:
    """Along an RAS axis, from 0 to 2."""
    return moved(sweep, np.diag(np.where(np.arange(3) == axis, -1.0, 1.0)), np.zeros(3))[0]


def centred_on(sweep: Volume, other: Volume) -> Volume:
    """The sweep, moved so that its middle lies on the other's."""
    return moved(sweep, np.eye(3), middle(other) - middle(sweep))[0]


def halved(sweep: Volume) -> Iterator[Volume]:
    """Six sweeps, each with one half of the grid set to 0."""
    for axis, size in enumerate(sweep.array.shape):
        for half in (slice(size // 2), slice(size // 2, None)):
            array = sweep.array.copy()
            np.moveaxis(array, axis, 0)[half] = 0
            yield Volume(array, sweep.ijk_to_ras)
