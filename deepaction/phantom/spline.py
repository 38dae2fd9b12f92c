"""A cubic B-spline deformation followed by an affine map, and keeping it free of folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np
import SimpleITK as sitk
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import ndimage, sparse

from deepaction.geometry.transform import LPS_TO_RAS, transform_points
from deepaction.geometry.volume import Volume

RIM = 3  # this many outer layers of knots are fixed, so that the deformation is zero where ITK stops evaluating it
_TO_BEZIER = np.array([[1, 4, 1, 0], [0, 4, 2, 0], [0, 2, 4, 0], [0, 1, 4, 1]]) / 6
_FIRST_HALF = np.array([[8, 0, 0, 0], [4, 4, 0, 0], [2, 4, 2, 0], [1, 3, 3, 1]]) / 8  # de Casteljau
_EIGHTHS = list(product((_FIRST_HALF, _FIRST_HALF[::-1, ::-1]), repeat=3))
_REFINEMENTS: list[list[tuple[np.ndarray, ...]]] = [[], [(_TO_BEZIER,) * 3], _EIGHTHS, _EIGHTHS]
_LOCAL_ROUNDS = 40


def basis(positions: np.ndarray, knot_count: int, derivative: int = 0) -> np.ndarray:
    """(positions, knots): each knot's weight along one axis, on which knot n lies at n."""
    return _cubic(positions[:, None] - np.arange(knot_count), derivative)


def _cubic(offsets: np.ndarray, derivative: int = 0) -> np.ndarray:
    """The cubic B-spline, or its first derivative."""
    outer, inner = ((reach - np.abs(offsets)).clip(0) for reach in (2, 1))
    if derivative:
        return np.sign(offsets) * (4 * inner * inner - outer * outer) / 2
    return (outer * outer * outer - 4 * inner * inner * inner) / 6


def along_axes(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each of the last three axes of `values` by its own matrix."""
    first, second, third = (matrix.astype(values.dtype, copy=False) for matrix in matrices)
    # Plane by plane. A larger product would start numpy's BLAS threads, which compete with scipy's.
    values = second @ (values @ third.T)
    return np.ascontiguousarray((first @ values.swapaxes(-3, -2)).swapaxes(-3, -2))


@dataclass(frozen=True, eq=False)
class Spline:
    """x -> matrix(x + deformation(x)), in RAS mm. Beyond the knots only the matrix is left."""

    matrix: np.ndarray  # 4 x 4
    knots_to_ras: np.ndarray  # 4 x 4, from a knot's index i, j, k
    coefficients: np.ndarray  # (3, K, J, I) mm

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """Map (N, 3) RAS points."""
        points = np.asarray(points, float)
        return transform_points(self.matrix, points + self.weights_at(points) @ self.coefficients.reshape(3, -1).T)

    def weights_at(self, points: np.ndarray) -> sparse.csr_array:
        """(N, K x J x I): each knot's share in the deformation of each point."""
        shape = self.coefficients.shape[1:]
        positions = transform_points(np.linalg.inv(self.knots_to_ras), points).T[::-1, :, None]
        knots = np.floor(positions).astype(int) + np.arange(-1, 3)
        weights = np.einsum("nk,nj,ni->nkji", *_cubic(positions - knots)).ravel()
        k, j, i = (along.clip(0, n - 1) for along, n in zip(knots, shape, strict=True))  # the rim's knots are 0
        columns = (((k[:, :, None] * shape[1] + j[:, None]) * shape[2])[..., None] + i[:, None, None]).ravel()
        return sparse.csr_array((weights, columns, 64 * np.arange(len(points) + 1)), (len(points), np.prod(shape)))

    def knot_places(self) -> np.ndarray:
        """(3, K, J, I): the B-spline coefficients of the whole map."""
        indices = np.moveaxis(np.indices(self.coefficients.shape[1:])[::-1], 0, -1)
        places = transform_points(self.knots_to_ras, indices) + np.moveaxis(self.coefficients, 0, -1)
        return np.moveaxis(transform_points(self.matrix, places), -1, 0)

    def resample(self, labels: Volume, grid: Volume) -> Volume:
        """`labels` at the places that the voxels of `grid` are mapped to, by nearest neighbour; 0 beyond them.

        The knots must lie along the grid's axes. That makes it about 30 times as fast as ITK's resampling.
        """
        to_knots = np.linalg.inv(self.knots_to_ras) @ grid.ijk_to_ras
        assert np.allclose(to_knots[:3, :3], np.diag(to_knots.diagonal()[:3]), atol=1e-6)
        along_i, along_j, along_k = (
            basis(to_knots[n, n] * np.arange(grid.size[n]) + to_knots[n, 3], count).astype(np.float32)
            for n, count in enumerate(self.coefficients.shape[:0:-1])
        )
        to_labels = labels.ras_to_ijk @ self.matrix
        planes = np.einsum("ax,sk,xkji->saji", to_labels[:3, :3], along_k, self.coefficients, optimize=True)
        step_i, step_j, step_k, start = (to_labels @ grid.ijk_to_ras)[:3].T[:, :, None, None]
        # 1.5 is 1 for the border of zeros, and a half to round.
        undeformed = start + 1.5 + step_i * np.arange(grid.size[0]) + step_j * np.arange(grid.size[1])[:, None]
        undeformed, bordered = undeformed.astype(np.float32), np.pad(labels.array, 1)
        last = (labels.size + 1).astype(np.float32)[:, None, None]
        pulled = np.empty(grid.array.shape, labels.array.dtype)
        for number, plane in enumerate(planes.astype(np.float32)):
            places = along_j @ plane @ along_i.T
            places += undeformed
            places += np.float32(number * step_k)
            i, j, k = np.clip(places, 0, last, out=places).astype(np.intp)
            pulled[number] = bordered.take((k * bordered.shape[1] + j) * bordered.shape[2] + i)
        return Volume(pulled, grid.ijk_to_ras)

    def to_itk(self) -> sitk.CompositeTransform:
        """The same map in LPS."""
        in_lps = np.tensordot(LPS_TO_RAS[:3, :3], self.coefficients, 1)
        deformation = sitk.BSplineTransform([Volume(part, self.knots_to_ras).to_image() for part in in_lps])
        matrix = LPS_TO_RAS @ self.matrix @ LPS_TO_RAS
        linear = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
        return sitk.CompositeTransform([linear, deformation])  # the last is applied first


def slope_matrices(shape: tuple[int, ...], per_cell: int) -> list[list[np.ndarray]]:
    """For `along_axes`: from coefficients to their derivative along i, j and k, evenly spread through each cell."""
    positions = [1 + (np.arange((n - 3) * per_cell) + 0.5) / per_cell for n in shape]
    return [[basis(positions[axis], n, axis == by) for axis, n in enumerate(shape)] for by in (2, 1, 0)]


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of (3, ...) vectors, without the copies that `np.cross` makes."""
    return np.stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def jacobian_range(spline: Spline) -> tuple[float, float]:
    """The smallest and the largest Jacobian determinant, sampled at 27 points in each cell."""
    places = spline.knot_places().astype(np.float32)
    a, b, c = (along_axes(places, matrices) for matrices in slope_matrices(places.shape[1:], 3))
    ratios = (a * cross(b, c)).sum(axis=0) / np.linalg.det(spline.knots_to_ras)
    return float(ratios.min()), float(ratios.max())


def unproven_cells(spline: Spline, among: np.ndarray | None = None) -> np.ndarray:
    """(K - 3, J - 3, I - 3) booleans: where the Jacobian cannot be proved positive at every point of the cell."""
    cells = np.moveaxis(sliding_window_view(spline.knot_places(), (4, 4, 4), axis=(1, 2, 3)), 0, 3)
    unproven = np.zeros(cells.shape[:3], bool)
    owners = np.flatnonzero(~_hardly_deformed(spline) & (True if among is None else among))
    # The proof is cheapest on the B-spline's own coefficients, and sharper on Bézier points of ever smaller pieces.
    pieces, handedness = cells[np.unravel_index(owners, unproven.shape)], np.linalg.det(spline.knots_to_ras)
    for ways in _REFINEMENTS:
        if ways:
            pieces, owners = np.concatenate([along_axes(pieces, way) for way in ways]), np.tile(owners, len(ways))
        left = ~_keeps_orientation(pieces, handedness)
        pieces, owners = pieces[left], owners[left]
        if not len(owners):
            break
    unproven.flat[owners] = True
    return unproven


def without_folds(spline: Spline) -> Spline:
    """Smooth the deformation until the Jacobian is proved positive in every cell."""
    if not np.linalg.det(spline.matrix) > 0 or not np.isfinite(spline.coefficients).all():
        raise ValueError("No smoothing can unfold a spline that mirrors or is not finite.")
    unproven = unproven_cells(spline)
    for attempt in count():
        if not unproven.any():
            break
        coefficients = spline.coefficients
        if attempt < _LOCAL_ROUNDS:
            inner_knots = np.pad(unproven, (1, 2))
            loose = ndimage.maximum_filter(inner_knots, 2 + 2 * (attempt // 6))
            loose &= np.pad(np.ones(np.subtract(loose.shape, 2 * RIM), bool), RIM)
            smoothed = ndimage.uniform_filter(coefficients, (1, 3, 3, 3))
            coefficients = coefficients + 0.25 * loose * (smoothed - coefficients)
            changed = sliding_window_view(loose, (4, 4, 4)).any(axis=(3, 4, 5)) | unproven
        else:  # this must end, because the matrix alone does not fold
            coefficients, changed = 0.9 * coefficients, None
        spline = replace(spline, coefficients=coefficients)
        unproven = unproven_cells(spline, changed)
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
