"""A spline's Jacobian: its least value, a proof that it is positive everywhere, and smoothing until it is."""

from dataclasses import replace
from itertools import count, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from deepaction.phantom.spline import RIM, Spline, along_axes, basis

_TO_BEZIER = np.array([[1, 4, 1, 0], [0, 4, 2, 0], [0, 2, 4, 0], [0, 1, 4, 1]]) / 6
_FIRST_HALF = np.array([[8, 0, 0, 0], [4, 4, 0, 0], [2, 4, 2, 0], [1, 3, 3, 1]]) / 8  # de Casteljau
_EIGHTHS = list(product((_FIRST_HALF, _FIRST_HALF[::-1, ::-1]), repeat=3))
_REFINEMENTS: list[list[tuple[np.ndarray, ...]]] = [[], [(_TO_BEZIER,) * 3], _EIGHTHS, _EIGHTHS]
_LOCAL_ROUNDS = 40


def slope_matrices(shape: tuple[int, ...], per_cell: int) -> list[list[np.ndarray]]:
    """For `along_axes`: from coefficients to their derivative along i, j and k, evenly spread through each cell."""
    positions = [1 + (np.arange((n - 3) * per_cell) + 0.5) / per_cell for n in shape]
    return [[basis(positions[axis], n, axis == by) for axis, n in enumerate(shape)] for by in (2, 1, 0)]


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of (3, ...) vectors, without the copies that `np.cross` makes."""
    return np.stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def jacobian_range(spline: Spline) -> tuple[float, float]:
    """The least and the largest ratio of volumes, at 27 points in each cell."""
    places = spline.knot_places().astype(np.float32)
    a, b, c = (along_axes(places, matrices) for matrices in slope_matrices(places.shape[1:], 3))
    ratios = (a * cross(b, c)).sum(axis=0) / np.linalg.det(spline.knots_to_ras)
    return float(ratios.min()), float(ratios.max())


def doubtful_cells(spline: Spline, among: np.ndarray | None = None) -> np.ndarray:
    """(K - 3, J - 3, I - 3) booleans: where the Jacobian cannot be proved positive at every point of the cell."""
    cells = np.moveaxis(sliding_window_view(spline.knot_places(), (4, 4, 4), axis=(1, 2, 3)), 0, 3)
    doubtful = np.zeros(cells.shape[:3], bool)
    owners = np.flatnonzero(~_hardly_deformed(spline) & (True if among is None else among))
    # The proof is cheapest on the B-spline's own coefficients, and sharper on Bézier points of ever smaller pieces.
    pieces, handedness = cells[np.unravel_index(owners, doubtful.shape)], np.linalg.det(spline.knots_to_ras)
    for ways in _REFINEMENTS:
        if ways:
            pieces, owners = np.concatenate([along_axes(pieces, way) for way in ways]), np.tile(owners, len(ways))
        left = ~_keeps_orientation(pieces, handedness)
        pieces, owners = pieces[left], owners[left]
        if not len(owners):
            break
    doubtful.flat[owners] = True
    return doubtful


def without_folds(spline: Spline) -> Spline:
    """Smooth the deformation around each doubtful cell until none is left."""
    if not np.linalg.det(spline.matrix) > 0 or not np.isfinite(spline.coefficients).all():
        raise ValueError("No smoothing can unfold a spline that mirrors or is not finite.")
    doubtful = doubtful_cells(spline)
    for attempt in count():
        if not doubtful.any():
            break
        coefficients = spline.coefficients
        if attempt < _LOCAL_ROUNDS:
            inner_knots = np.pad(doubtful, (1, 2))
            loose = ndimage.maximum_filter(inner_knots, 2 + 2 * (attempt // 6))
            loose &= np.pad(np.ones(np.subtract(loose.shape, 2 * RIM), bool), RIM)
            smoothed = ndimage.uniform_filter(coefficients, (1, 3, 3, 3))
            coefficients = coefficients + 0.25 * loose * (smoothed - coefficients)
            changed = sliding_window_view(loose, (4, 4, 4)).any(axis=(3, 4, 5)) | doubtful
        else:  # this must end, because the matrix alone does not fold
            coefficients, changed = 0.9 * coefficients, None
        spline = replace(spline, coefficients=coefficients)
        doubtful = doubtful_cells(spline, changed)
    return spline


def _hardly_deformed(spline: Spline) -> np.ndarray:
    """The cells in which the norm of the deformation's gradient stays under 1, so that they cannot fold."""
    in_knots = np.tensordot(np.linalg.inv(spline.knots_to_ras[:3, :3]), spline.coefficients, 1)
    bound = np.zeros(np.subtract(in_knots.shape[1:], 3))
    for by in range(3):
        steepest = np.square(np.diff(in_knots, axis=by + 1)).sum(axis=0)
        for axis in range(3):
            steepest = sliding_window_view(steepest, 3 if axis == by else 4, axis).max(axis=-1)
        bound += steepest
    return bound < 0.99


def _keeps_orientation(pieces: np.ndarray, handedness: float) -> np.ndarray:
    """For (N, 3, 4, 4, 4) control points. True proves a positive Jacobian throughout the piece.

    Each column of the Jacobian is a weighted mean of the control points' differences along its axis. Measured in the
    piece's mean columns, these bound every entry, and a matrix within the bounds cannot be singular if the worst
    case is an M-matrix.
    """
    differences = np.stack([np.diff(pieces, axis=axis).reshape(-1, 3, 48) for axis in (4, 3, 2)], axis=1)
    a, b, c = differences.mean(axis=3).transpose(1, 2, 0)
    adjugate = np.stack([cross(b, c), cross(c, a), cross(a, b)]).transpose(2, 0, 1) * np.sign(handedness)
    entries = adjugate[:, None] @ differences  # (N, column, row, 48)
    worst = np.where(np.eye(3, dtype=bool), entries.min(axis=3), -np.abs(entries).max(axis=3))
    return np.logical_and.reduce([np.linalg.det(worst[:, :n, :n]) > 0 for n in (1, 2, 3)])
