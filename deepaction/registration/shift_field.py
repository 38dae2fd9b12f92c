"""The correction as a smooth map between the MRI and the ultrasound."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from deepaction.errors import InputError
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.geometry.volume import Volume

# How a brain deforms beyond a rigid move: a sum of Gaussians, as (width, amplitude) in mm. The landmarks of
# 18 RESECT patients are likeliest under amplitudes of 0.8 and 0.4; the rest is room for sweeps after resection.
DEFORMATION = ((40.0, 1.2), (14.0, 0.5))
DEFORMATION_MM2 = sum(amplitude**2 for _, amplitude in DEFORMATION)  # its variance along each axis
_GRID_MM, _MARGIN_MM = 3.0, 30


def deformation_covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(A, B) in mm²: the prior covariance of the deformation between (A, 3) and (B, 3) points."""
    squared = cdist(a, b, "sqeuclidean")
    return np.sum([amplitude**2 * np.exp(-squared / (2 * width**2)) for width, amplitude in DEFORMATION], axis=0)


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
        return transform_points(np.linalg.inv(self.rigid), points) + deformation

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
        """(K, J, I, 3): `to_mri` of a grid along the RAS axes, which is fast as a Gaussian is separable."""
        axes = [start + spacing * np.arange(n) for start, n in zip(origin, size, strict=True)]
        nodes = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], -1)
        moved = transform_points(np.linalg.inv(self.rigid), nodes)
        for width, amplitude in DEFORMATION:
            x, y, z = (np.exp(-0.5 * ((axes[n][:, None] - self.knots[:, n]) / width) ** 2) for n in range(3))
            along_x = (x.T[:, :, None] * self.weights[:, None]).reshape(len(self.knots), -1)
            moved += amplitude**2 * ((z[:, None] * y) @ along_x).reshape(moved.shape)
        return moved

    def min_jacobian(self) -> float:
        """The smallest Jacobian determinant, a ratio of volumes. At 0 or below the field folds."""
        origin, size = _grid_around(self.knots, _GRID_MM)
        moved = self.grid_to_mri(origin, _GRID_MM, size)
        return float(np.linalg.det(np.stack(np.gradient(moved, _GRID_MM, axis=(2, 1, 0)), -1)).min())

    def displacement_field(self, covering: np.ndarray, spacing: float = _GRID_MM) -> sitk.Image:
        """ITK's form of `to_mri`: LPS vectors on a grid 30 mm beyond the knots and the (N, 3) points `covering`."""
        origin, size = _grid_around(np.concatenate([self.knots, covering]), spacing)
        vectors = self.grid_to_mri(origin, spacing, size)
        for axis, index in enumerate(np.indices(size[::-1].tolist(), sparse=True)[::-1]):
            vectors[..., axis] -= origin[axis] + spacing * index
        vectors *= LPS_TO_RAS.diagonal()[:3]
        grid = Volume(vectors[..., 0], affine(np.eye(3) * spacing, origin))
        return grid.with_geometry(sitk.GetImageFromArray(vectors, isVector=True))


def _grid_around(points: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The origin and size of a grid that covers the points with a margin."""
    return points.min(0) - _MARGIN_MM, np.ceil((np.ptp(points, axis=0) + 2 * _MARGIN_MM) / spacing).astype(int) + 1
