"""A cubic B-spline deformation followed by an affine map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.interpolate import BSpline

from deepaction.geometry.transform import LPS_TO_RAS, transform_points
from deepaction.geometry.volume import Volume

RIM = 3  # this many outer layers of knots stay still, so that the deformation is over where ITK stops evaluating it
_CUBIC = BSpline.basis_element(np.arange(-2, 3))


def basis(positions: np.ndarray, knot_count: int, derivative: int = 0) -> np.ndarray:
    """(positions, knots): each knot's weight along one axis, on which knot n lies at n."""
    offsets = positions[:, None] - np.arange(knot_count)
    return np.where(np.abs(offsets) < 2, _CUBIC(offsets, derivative), 0)


def along_axes(values: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each of the last three axes of `values` by its own matrix."""
    first, second, third = (matrix.astype(values.dtype, copy=False) for matrix in matrices)
    # Plane by plane. A larger product would wake numpy's BLAS threads, which then fight scipy's for the cores.
    values = second @ (values @ third.T)
    return np.ascontiguousarray((first @ values.swapaxes(-3, -2)).swapaxes(-3, -2))


@dataclass(frozen=True, eq=False)
class Spline:
    """x -> matrix(x + deformation(x)), in RAS mm. Beyond the knots only the matrix is left."""

    matrix: np.ndarray  # 4 x 4
    knots_to_ras: np.ndarray  # 4 x 4, from a knot's index i, j, k
    coefficients: np.ndarray  # (3, K, J, I) mm

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """Carry (N, 3) points."""
        points = np.asarray(points, float)
        return transform_points(self.matrix, points + self.weights_at(points) @ self.coefficients.reshape(3, -1).T)

    def weights_at(self, points: np.ndarray) -> sparse.csr_array:
        """(N, K x J x I): each knot's share in the deformation of each point."""
        shape = self.coefficients.shape[1:]
        positions = transform_points(np.linalg.inv(self.knots_to_ras), points).T[::-1, :, None]
        knots = np.floor(positions).astype(int) + np.arange(-1, 3)
        weights = np.einsum("nk,nj,ni->nkji", *_CUBIC(positions - knots)).ravel()
        k, j, i = (along.clip(0, n - 1) for along, n in zip(knots, shape, strict=True))  # beyond, the rim stands in
        columns = (((k[:, :, None] * shape[1] + j[:, None]) * shape[2])[..., None] + i[:, None, None]).ravel()
        return sparse.csr_array((weights, columns, 64 * np.arange(len(points) + 1)), (len(points), np.prod(shape)))

    def knot_places(self) -> np.ndarray:
        """(3, K, J, I): the B-spline coefficients of the whole map."""
        indices = np.moveaxis(np.indices(self.coefficients.shape[1:])[::-1], 0, -1)
        places = transform_points(self.knots_to_ras, indices) + np.moveaxis(self.coefficients, 0, -1)
        return np.moveaxis(transform_points(self.matrix, places), -1, 0)

    def resample(self, labels: Volume, grid: Volume) -> Volume:
        """`labels` at the places that the voxels of `grid` are carried to; 0 beyond them.

        The knots must lie along the grid's axes. That makes it some 30 times faster than ITK's resampling.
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
