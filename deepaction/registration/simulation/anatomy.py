"""A label map as smooth distance fields, from which brains with other sulci and ventricles can be drawn."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from deepaction.errors import InputError
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import blur, sample, transformed

# FreeSurfer's numbers.
LEFT, RIGHT = (2, 3, 17, 18), (41, 42, 53, 54)
CEREBELLUM = (7, 8, 46, 47)
VENTRICLES = (4, 5, 14, 15, 43, 44)
NUCLEI = (11, 12, 26, 50, 51, 58)
PALE_NUCLEI = (10, 13, 28, 49, 52, 60)
WHITE = (2, 7, 16, 25, 30, 41, 46, 57, 62, 77, 136, 137, 163, 164)
FIELDS = ("white", "pia", "sulcus", "surface", "midline", "tentorium", "ventricle", "nuclei")


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`fields` is (8, K, J, I), in the order of FIELDS. Distances are in mm and negative inside.

    white: distance to what the cortex encloses.   pia: distance to the middle of a sulcus or the brain's surface.
    sulcus: 1 in the middle of a sulcus.           surface: distance to the brain's smooth envelope.
    midline, tentorium: 0 on these membranes.      ventricle: distance.       nuclei: the share of deep grey matter.
    """

    fields: torch.Tensor
    ijk_to_ras: np.ndarray
    windows: np.ndarray  # (N, 3) places on the surface that a craniotomy reaches
    centre: np.ndarray

    def at(self, ras: torch.Tensor, only: str | None = None) -> dict[str, torch.Tensor]:
        """Every field, or only one, at (..., 3) points."""
        chosen = slice(FIELDS.index(only), FIELDS.index(only) + 1) if only else slice(None)
        values = sample(self.fields[chosen], transformed(np.linalg.inv(self.ijk_to_ras), ras), "border")
        return dict(zip(FIELDS[chosen], values, strict=True))

    def scaled(self, factors: np.ndarray) -> "Anatomy":
        """A head of another size and shape."""
        matrix = affine(np.diag(factors)) @ self.ijk_to_ras
        return Anatomy(self.fields, matrix, self.windows * factors, self.centre * factors)

    def inward(self, window: np.ndarray) -> np.ndarray:
        """The unit normal into the brain."""
        steps = 4 * np.stack([-np.eye(3), np.eye(3)])
        before, after = self.at(torch.tensor(window + steps, dtype=torch.float32))["surface"].double().numpy()
        return (before - after) / np.linalg.norm(before - after)


def anatomy_of(label_map: Volume) -> Anatomy:
    """From a whole-head label map with 1 mm voxels."""
    tissue = np.isin(label_map.array, LEFT + RIGHT + CEREBELLUM + VENTRICLES + NUCLEI + PALE_NUCLEI + WHITE)
    if not np.allclose(label_map.spacing, 1, atol=0.05) or not all((label_map.array == n).any() for n in (2, 41, 8)):
        raise InputError("A label map needs 1 mm voxels and FreeSurfer's numbers for white matter and cerebellum.")
    filled = np.argwhere(tissue)[:, ::-1]
    head = label_map.crop(np.maximum(filled.min(0) - 22, 0), filled.max(0) + 23)

    def distance_to(*labels: int) -> torch.Tensor:
        return _signed_distance(np.isin(head.array, labels))

    core = distance_to(*WHITE, *VENTRICLES, *NUCLEI, *PALE_NUCLEI)
    left, right, cerebellum = distance_to(*LEFT), distance_to(*RIGHT), distance_to(*CEREBELLUM)
    swollen = ndimage.binary_fill_holes((torch.stack([core, left, right, cerebellum]).amin(0) < 10).numpy())
    surface = blur(_signed_distance(swollen) + 10, 2)
    # Banks of a sulcus that touch are one label, but the distance from the white matter still has a ridge there.
    white = blur(core, 0.8)
    ridge = torch.from_numpy(-ndimage.laplace(white.numpy()))
    sulcus = ((ridge - 0.15) / 0.55).clamp(0, 1) * (white - 0.9).clamp(0, 1)
    pia = blur(_signed_distance(((sulcus > 0.4) | (surface > 0)).numpy()), 0.7) + 0.5
    nuclei = torch.from_numpy(np.isin(head.array, NUCLEI) + 0.45 * np.isin(head.array, PALE_NUCLEI)).float()
    cerebrum = torch.minimum(left, right)
    midline, tentorium = blur(left - right, 3) / 2, blur(cerebrum - cerebellum, 2) / 2
    ventricle = blur(distance_to(*VENTRICLES), 0.8)
    # Interleaved in memory, so that one voxel's fields are read together.
    fields = torch.stack([white, pia, sulcus, surface, midline, tentorium, ventricle, blur(nuclei, 0.8)], -1)

    def places(where: torch.Tensor) -> np.ndarray:
        return transform_points(head.ijk_to_ras, where.nonzero().flip(1).numpy()[::20])

    centre, windows = places(cerebrum < 0).mean(0), places((surface.abs() < 0.5) & (cerebellum > 12))
    reachable = (windows[:, 2] > centre[2] - 10) | (np.abs(windows[:, 0] - centre[0]) > 50)
    return Anatomy(fields.movedim(-1, 0), head.ijk_to_ras, windows[reachable], centre)


def _signed_distance(mask: np.ndarray) -> torch.Tensor:
    image = sitk.SignedMaurerDistanceMap(sitk.GetImageFromArray(mask.astype(np.uint8)), squaredDistance=False)
    return torch.from_numpy(sitk.GetArrayFromImage(image)) - 0.5  # ITK counts from the outermost voxels' centres
