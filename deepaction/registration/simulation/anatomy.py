"""A label map as smooth distance fields, from which brains with other sulci and ventricles can be drawn."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from deepaction.errors import InputError
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import blur, grid_positions, sample, transformed
from deepaction.registration.simulation.rng import Rng

# FreeSurfer's numbers.
LEFT, RIGHT = (2, 3, 17, 18), (41, 42, 53, 54)
CEREBELLUM = (7, 8, 46, 47)
VENTRICLES = (4, 5, 14, 15, 43, 44)
NUCLEI = (11, 12, 26, 50, 51, 58)
PALE_NUCLEI = (10, 13, 28, 49, 52, 60)
WHITE = (2, 7, 16, 25, 30, 41, 46, 57, 62, 77, 136, 137, 163, 164)
_HALF_AXES_MM = (56, 68, 50)  # of the generated brain
FIELDS = ("white", "pia", "sulcus", "surface", "midline", "tentorium", "ventricle", "nuclei")


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`fields` is (8, K, J, I), in the order of FIELDS. Distances are in mm and negative inside.

    white: distance to what the cortex encloses.   pia: distance to the middle of a sulcus or the brain's surface.
    sulcus: 1 in the middle of a sulcus.           surface: distance to the brain's smooth envelope.
    midline, tentorium: 0 on these membranes.      ventricle: distance.       nuclei: the share of deep grey matter.
    """

    fields: np.ndarray
    ijk_to_ras: np.ndarray
    windows: np.ndarray  # (N, 3) places on the surface that a craniotomy reaches
    centre: np.ndarray

    def at(self, ras: np.ndarray, only: str | None = None) -> dict[str, np.ndarray]:
        """Every field, or only one, at (..., 3) points."""
        chosen = slice(FIELDS.index(only), FIELDS.index(only) + 1) if only else slice(None)
        values = sample(self.fields[chosen], transformed(np.linalg.inv(self.ijk_to_ras), ras), "border")
        return dict(zip(FIELDS[chosen], values, strict=True))

    def scaled(self, factors: np.ndarray) -> "Anatomy":
        """A head of another size and shape."""
        matrix = affine(np.diag(factors)) @ self.ijk_to_ras
        return Anatomy(self.fields, matrix, self.windows * factors, self.centre * factors)

    def inward(self, window: np.ndarray) -> np.ndarray:
        """The unit normal into the brain at an RAS point of its surface."""
        steps = 4 * np.stack([-np.eye(3), np.eye(3)])
        before, after = self.at((window + steps).astype(np.float32))["surface"].astype(float)
        return (before - after) / np.linalg.norm(before - after)


def anatomy_of(label_map: Volume) -> Anatomy:
    """From a whole-head label map. Raises InputError unless it has 1 mm voxels and FreeSurfer's numbers."""
    tissue = np.isin(label_map.array, LEFT + RIGHT + CEREBELLUM + VENTRICLES + NUCLEI + PALE_NUCLEI + WHITE)
    if not np.allclose(label_map.spacing, 1, atol=0.05) or not all((label_map.array == n).any() for n in (2, 41, 8)):
        raise InputError("A label map needs 1 mm voxels and FreeSurfer's numbers for white matter and cerebellum.")
    filled = np.argwhere(tissue)[:, ::-1]
    head = label_map.crop(np.maximum(filled.min(0) - 22, 0), filled.max(0) + 23)

    def distance_to(*labels: int) -> np.ndarray:
        return _signed_distance(np.isin(head.array, labels))

    core = distance_to(*WHITE, *VENTRICLES, *NUCLEI, *PALE_NUCLEI)
    left, right, cerebellum = distance_to(*LEFT), distance_to(*RIGHT), distance_to(*CEREBELLUM)
    swollen = ndimage.binary_fill_holes(np.min([core, left, right, cerebellum], 0) < 10)
    surface = blur(_signed_distance(swollen) + 10, 2)
    # Banks of a sulcus that touch are one label, but the distance from the white matter still has a ridge there.
    white = blur(core, 0.8)
    ridge = -ndimage.laplace(white)
    sulcus = ((ridge - 0.15) / 0.55).clip(0, 1) * (white - 0.9).clip(0, 1)
    pia = blur(_signed_distance((sulcus > 0.4) | (surface > 0)), 0.7) + 0.5
    nuclei = (np.isin(head.array, NUCLEI) + 0.45 * np.isin(head.array, PALE_NUCLEI)).astype(np.float32)
    cerebrum = np.minimum(left, right)
    midline, tentorium = blur(left - right, 3) / 2, blur(cerebrum - cerebellum, 2) / 2
    ventricle = blur(distance_to(*VENTRICLES), 0.8)
    fields = np.stack([white, pia, sulcus, surface, midline, tentorium, ventricle, blur(nuclei, 0.8)])

    def places(where: np.ndarray) -> np.ndarray:
        return transform_points(head.ijk_to_ras, np.argwhere(where)[::20, ::-1])

    centre, windows = places(cerebrum < 0).mean(0), places((np.abs(surface) < 0.5) & (cerebellum > 12))
    reachable = (windows[:, 2] > centre[2] - 10) | (np.abs(windows[:, 0] - centre[0]) > 50)
    return Anatomy(fields, head.ijk_to_ras, windows[reachable], centre)


def generated_head(rng: Rng) -> Volume:
    """A brain-like label map in FreeSurfer's numbers, with winding sulci."""
    size = np.array(_HALF_AXES_MM) * 2 + 40
    ras = grid_positions(size[::-1].tolist()) - (size / 2).astype(np.float32)
    x, y, z = ras[..., 0][:1, :1], ras[..., 1][:1, :, :1], ras[..., 2][:, :1, :1]

    def ellipsoid(centre: tuple[float, ...], half_axes: tuple[float, ...]) -> np.ndarray:
        a, b, c = ((at - middle) / half for at, middle, half in zip((np.abs(x), y, z), centre, half_axes, strict=True))
        return (np.sqrt(a * a + b * b + c * c) - 1) * min(half_axes)

    depth = -ellipsoid((0, 0, 0), _HALF_AXES_MM)
    # Sulci are the zero level of noise that changes more along the surface than with depth.
    stretched = ras * (50 / (50 - depth).clip(5))[..., None] ** 0.6
    folds = sample(rng.smooth_noise([160] * 3, 7)[None], stretched + 80, "border")[0]
    to_sulcus = np.abs(folds) / np.linalg.norm(np.gradient(folds), axis=0).clip(0.05)
    to_floor = (depth - 17 - 5 * rng.smooth_noise(depth.shape, 12)).clip(0)
    to_fissure = np.hypot(x, (-ellipsoid((0, 0, 0), (90, 40, 22))).clip(0)) - 0.7
    to_cerebellum = ellipsoid((0, -42, -36), (40, 22, 16))
    to_pia = np.stack([depth, np.hypot(to_sulcus, to_floor), to_fissure, to_cerebellum]).min(0)

    left = x < 0
    labels = np.where(left, 3, 42) * (to_pia > 0)
    labels = np.where(to_pia > 2.6, np.where(left, 2, 41), labels)
    labels = np.where(ellipsoid((18, 4, -8), (7, 14, 7)) < 0, np.where(left, 12, 51), labels)
    labels = np.where(ellipsoid((9, 0, 5), (7, 28, 7)) < 0, np.where(left, 4, 43), labels)
    labels[to_cerebellum < -1], labels[to_cerebellum < -6] = 8, 7
    return Volume(labels.astype(np.uint8), affine(offset=-size / 2))


def _signed_distance(mask: np.ndarray) -> np.ndarray:
    image = sitk.SignedMaurerDistanceMap(sitk.GetImageFromArray(mask.astype(np.uint8)), squaredDistance=False)
    return sitk.GetArrayFromImage(image) - 0.5  # ITK counts from the outermost voxels' centres
