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
FIELD_SPACING_MM = 3.0


def deformation_covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(A, B) in mm²: how alike two sets of points are expected to move."""
    squared = cdist(a, b, "sqeuclidean")
    return np.sum([amplitude**2 * np.exp(-squared / (2 * width**2)) for width, amplitude in DEFORMATION], axis=0)


def rigid_fit(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The 4 x 4 rotation and translation that takes (N, 3) points closest to their partners."""
    rotation = Rotation.align_vectors(target - target.mean(0), source - source.mean(0))[0].as_matrix()
    return affine(rotation, target.mean(0) - rotation @ source.mean(0))


@dataclass(frozen=True, eq=False)
class Warp:
    """A rigid move, and a deformation that fades to nothing away from its knots. All in RAS mm.

    It is stored from the ultrasound to the MRI, the direction that resampling needs.
    """

    rigid: np.ndarray  # 4 x 4, MRI to ultrasound
    knots: np.ndarray  # (N, 3), in the ultrasound
    weights: np.ndarray  # (N, 3)

    @classmethod
    def through(cls, in_mri: ArrayLike, in_ultrasound: ArrayLike, tolerance_mm: ArrayLike) -> "Warp":
        """The smoothest warp that takes each point to within about its tolerance of its partner."""
        source, knots = np.asarray(in_mri, float), np.asarray(in_ultrasound, float)
        rigid = rigid_fit(source, knots)
        covariance = deformation_covariance(knots, knots) + np.eye(len(knots)) * np.square(tolerance_mm)
        return cls(rigid, knots, np.linalg.solve(covariance, source - transform_points(np.linalg.inv(rigid), knots)))

    def to_mri(self, points: ArrayLike) -> np.ndarray:
        """Carry (N, 3) points from the ultrasound to the MRI."""
        points = np.asarray(points, float)
        deformation = deformation_covariance(points, self.knots) @ self.weights
        return transform_points(np.linalg.inv(self.rigid), points) + deformation

    def to_ultrasound(self, points: ArrayLike) -> np.ndarray:
        """Carry (N, 3) points from the MRI to the ultrasound, by fixed-point iteration."""
        estimate = transform_points(self.rigid, points)
        for _ in range(200):
            miss = np.asarray(points) - self.to_mri(estimate)
            if np.abs(miss).max(initial=0) < 1e-5:
                return estimate
            estimate += 0.8 * miss @ self.rigid[:3, :3].T
        raise InputError("The correction would fold the brain: take back the last landmark that was moved by hand.")

    def grid_to_mri(self, origin: np.ndarray, spacing: float, size: np.ndarray) -> np.ndarray:
        """(K, J, I, 3): `to_mri` of a grid along the RAS axes, fast because a Gaussian separates."""
        axes = [start + spacing * np.arange(n) for start, n in zip(origin, size, strict=True)]
        nodes = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], -1)
        moved = transform_points(np.linalg.inv(self.rigid), nodes)
        for width, amplitude in DEFORMATION:
            x, y, z = (np.exp(-0.5 * ((axes[n][:, None] - self.knots[:, n]) / width) ** 2) for n in range(3))
            along_x = (x.T[:, :, None] * self.weights[:, None]).reshape(len(self.knots), -1)
            moved += amplitude**2 * ((z[:, None] * y) @ along_x).reshape(moved.shape)
        return moved

    def least_jacobian(self) -> float:
        """The strongest local squeeze, as a ratio of volumes. At 0 or below the warp folds."""
        origin, size = self._grid(margin_mm=30)
        moved = self.grid_to_mri(origin, FIELD_SPACING_MM, size)
        return float(np.linalg.det(np.stack(np.gradient(moved, FIELD_SPACING_MM, axis=(2, 1, 0)), -1)).min())

    def displacement_field(self, covering: np.ndarray) -> sitk.Image:
        """ITK's form of `to_mri`: LPS vectors on a grid that holds the knots and the (N, 3) points `covering`."""
        origin, size = self._grid(margin_mm=30, also=covering)
        ijk_to_ras = affine(np.eye(3) * FIELD_SPACING_MM, origin)
        nodes = transform_points(ijk_to_ras, np.indices(size[::-1].tolist()).transpose(1, 2, 3, 0)[..., ::-1])
        vectors = (self.grid_to_mri(origin, FIELD_SPACING_MM, size) - nodes) @ LPS_TO_RAS[:3, :3]
        return Volume(vectors[..., 0], ijk_to_ras).with_geometry(sitk.GetImageFromArray(vectors, isVector=True))

    def _grid(self, margin_mm: float, also: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        points = self.knots if also is None else np.concatenate([self.knots, also])
        size = np.ceil((np.ptp(points, axis=0) + 2 * margin_mm) / FIELD_SPACING_MM).astype(int) + 1
        return points.min(0) - margin_mm, size
