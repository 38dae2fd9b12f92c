"""The correction as a smooth map between the MRI and the ultrasound."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from deepaction.backend import NUMPY
from deepaction.backend.sampling import is_within
from deepaction.errors import InputError
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import (
    POINTS_AT_ONCE,
    gaussian,
    grid_positions,
    interpolation,
    parts,
    sample,
    transformed,
)

# How a brain deforms beyond a rigid move: a sum of Gaussians, as (width, amplitude) in mm. The landmarks of
# 18 RESECT patients are likeliest under amplitudes of 0.8 and 0.4; the rest is room for sweeps after resection.
DEFORMATION = ((40.0, 1.2), (14.0, 0.5))
DEFORMATION_MM2 = sum(amplitude**2 for _, amplitude in DEFORMATION)  # its variance along each axis
_GRID_MM, _RESAMPLING_MM, _MARGIN_MM = 3.0, 4.0, 30


def deformation_covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(A, B) in mm²: the prior covariance of the deformation between (A, 3) and (B, 3) points."""
    squared = cdist(a, b, "sqeuclidean")
    total = np.zeros_like(squared)
    for width, amplitude in DEFORMATION:
        total += amplitude**2 * np.exp(squared * (-0.5 / width**2))
    return total


def rigid_fit(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The 4 x 4 rotation and translation that takes (N, 3) points closest to their partners."""
    rotation = Rotation.align_vectors(target - target.mean(0), source - source.mean(0))[0].as_matrix()
    return affine(rotation, target.mean(0) - rotation @ source.mean(0))


@dataclass(frozen=True, eq=False)
class ShiftField:
    """A rigid move, and a deformation that fades to nothing away from its knots. All in RAS mm.

    It is stored from the ultrasound to the MRI, the direction that resampling needs.
    """

    rigid: np.ndarray  # 4 x 4, MRI to ultrasound
    knots: np.ndarray  # (N, 3), in the ultrasound
    weights: np.ndarray  # (N, 3)

    @classmethod
    def through(cls, in_mri: ArrayLike, in_ultrasound: ArrayLike, tolerance_mm: ArrayLike) -> "ShiftField":
        """The smoothest field that takes each of (N, 3) points to within about `tolerance_mm` of its partner."""
        source, knots = np.asarray(in_mri, float), np.asarray(in_ultrasound, float)
        rigid = rigid_fit(source, knots)
        covariance = deformation_covariance(knots, knots) + np.eye(len(knots)) * np.square(tolerance_mm)
        return cls(rigid, knots, np.linalg.solve(covariance, source - transform_points(np.linalg.inv(rigid), knots)))

    def to_mri(self, points: ArrayLike) -> np.ndarray:
        """Map (N, 3) RAS points from the ultrasound to the MRI."""
        points = np.asarray(points, float)
        deformation = deformation_covariance(points, self.knots) @ self.weights
        return (points - self.rigid[:3, 3]) @ self.rigid[:3, :3] + deformation

    def to_ultrasound(self, points: ArrayLike) -> np.ndarray:
        """Map (N, 3) RAS points from the MRI to the ultrasound. Raises InputError if the field has no inverse."""
        estimate = transform_points(self.rigid, points)
        for _ in range(200):
            miss = np.asarray(points) - self.to_mri(estimate)
            if np.abs(miss).max(initial=0) < 1e-5:
                return estimate
            estimate += 0.8 * miss @ self.rigid[:3, :3].T
        raise InputError("The correction would fold the brain: take back the last landmark that was moved by hand.")

    def grid_to_mri(self, origin: np.ndarray, spacing: float, size: np.ndarray) -> np.ndarray:
        """(K, J, I, 3) float32: `to_mri` of a grid along the RAS axes."""
        nodes = transformed(affine(np.eye(3) * spacing, origin), grid_positions(size[::-1].tolist()))
        return nodes + np.moveaxis(self._grid_shift(origin, spacing, size), 0, -1)

    def _grid_shift(self, origin: np.ndarray, spacing: float, size: np.ndarray) -> np.ndarray:
        """(3, K, J, I) mm from each node to its place in the MRI. It is fast, as a Gaussian is separable."""
        axes = [start + spacing * np.arange(n) for start, n in zip(origin, size, strict=True)]
        from_knots = [(axis[:, None] - self.knots[:, n]).astype(np.float32) for n, axis in enumerate(axes)]
        rigid = np.linalg.inv(self.rigid)[:3] - np.eye(4)[:3]
        x, y, z = (np.outer(rigid[:, n], axes[n]).astype(np.float32) for n in range(3))
        shift = z[..., None, None] + (y[..., None] + x[:, None] + rigid[:, 3:, None].astype(np.float32))[:, None]
        for width, amplitude in DEFORMATION:
            factors = [gaussian(distances, width) for distances in from_knots]
            spans = [np.flatnonzero(factor.any(1)) for factor in factors]
            if all(map(len, spans)):
                i, j, k = (slice(span[0], span[-1] + 1) for span in spans)
                x, y, z = factors[0][i], factors[1][j], factors[2][k]
                along_x = (amplitude**2 * self.weights.T[..., None]).astype(np.float32) * x.T
                part = shift[:, k, j, i]
                part += ((z[:, None] * y).reshape(-1, len(self.knots)) @ along_x).reshape(part.shape)
        return shift

    def min_jacobian(self) -> float:
        """The smallest Jacobian determinant, a ratio of volumes. At 0 or below the field folds."""
        origin, size = _grid_around(self.knots, _GRID_MM)
        moved = np.moveaxis(self.grid_to_mri(origin, _GRID_MM, size), -1, 0)
        a, b, c = np.gradient(moved, _GRID_MM, axis=(3, 2, 1))
        return float(np.sum([a[n] * (b[n - 2] * c[n - 1] - b[n - 1] * c[n - 2]) for n in range(3)], 0).min())

    def displacement_field(self, covering: np.ndarray, spacing: float) -> sitk.Image:
        """ITK's form of `to_mri`: LPS vectors on a grid 30 mm beyond the knots and the (N, 3) points `covering`."""
        origin, size = _grid_around(np.concatenate([self.knots, covering]), spacing)
        shift = self._grid_shift(origin, spacing, size)
        vectors = (shift.reshape(3, -1).T @ LPS_TO_RAS[:3, :3]).reshape(*shift.shape[1:], 3)
        grid = Volume(shift[0], affine(np.eye(3) * spacing, origin))
        return grid.with_geometry(sitk.GetImageFromArray(vectors, isVector=True))

    def resample(self, mri: Volume) -> np.ndarray:
        """The corrected MRI on its own grid and in its own type, interpolated linearly. Its lowest value pads it."""
        # The field is exact on a grid along RAS. From there it is interpolated to every few voxels, and then to each.
        origin, size = _grid_around(mri.corners, _RESAMPLING_MM, margin_mm=2 * _GRID_MM)
        shift = self._grid_shift(origin, _RESAMPLING_MM, size)
        steps = np.maximum(_GRID_MM // mri.spacing, 1).astype(int)
        counts = -(-(mri.size - 1) // steps) + 1
        nodes = grid_positions(counts[::-1].tolist()) * steps.astype(np.float32)
        to_grid = np.linalg.inv(affine(np.eye(3) * _RESAMPLING_MM, origin)) @ mri.ijk_to_ras
        shift = np.moveaxis(sample(shift, transformed(to_grid, nodes), "border"), 0, -1)
        sources = np.moveaxis(nodes + transformed(affine(mri.ras_to_ijk[:3, :3]), shift), -1, 0)
        along_i, along_j = (interpolation(np.arange(mri.size[n]) / steps[n], counts[n]) for n in range(2))

        array = mri.array.astype(np.promote_types(mri.array.dtype, np.float32), order="C", copy=False)
        out, lowest = np.empty(array.shape, mri.array.dtype), np.nanmin(mri.array)

        def fill(node: int) -> None:
            ends = along_j(along_i(sources[:, node : node + 2].copy(), 3), 2).reshape(3, 2, -1)
            slices = out[node * steps[2] : (node + 1) * steps[2] + (node == counts[2] - 2)]
            heights = np.arange(len(slices)) / steps[2]
            shares, voxels = np.stack([1 - heights, heights], 1).astype(np.float32), slices.reshape(len(slices), -1)
            for part in parts(voxels.shape[1], POINTS_AT_ONCE // len(slices) + 1):
                ijk = (shares @ ends[..., part]).reshape(3, -1)
                values = NUMPY.trilinear([array], ijk)[0]
                values[~is_within(array.shape, ijk.T)] = lowest
                voxels[:, part] = (values if out.dtype.kind == "f" else np.rint(values)).reshape(len(slices), -1)

        NUMPY.map(fill, range(counts[2] - 1))
        return out


def _grid_around(points: np.ndarray, spacing: float, margin_mm: float = _MARGIN_MM) -> tuple[np.ndarray, np.ndarray]:
    """The origin and size of a grid that covers the points with a margin."""
    return points.min(0) - margin_mm, np.ceil((np.ptp(points, axis=0) + 2 * margin_mm) / spacing).astype(int) + 1
