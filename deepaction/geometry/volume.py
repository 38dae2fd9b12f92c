"""A 3D image with its place in the patient."""

from dataclasses import dataclass
from itertools import permutations, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk

from deepaction.errors import InputError
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points

FAT_BELOW_HU = -30  # a scan with no lower value is no CT in Hounsfield units
TISSUE_HU = (-130.0, 200.0)  # the median of a trunk's values lies in this range
UNSTATED = ("", "OT")  # the modalities that converters write when they do not know


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D image with its place in the patient.

    `array` is indexed [k, j, i], as in Slicer and SimpleITK, and is never copied or changed. `ijk_to_ras` (4 x 4)
    maps a voxel's index to its centre in RAS mm. Raises InputError unless the array is 3D, with at least 2 voxels a
    side and real values, and the matrix is affine and invertible.
    """

    array: np.ndarray
    ijk_to_ras: np.ndarray
    owner: object = None  # keeps alive whatever owns the array's memory
    modality: str | None = None  # as DICOM names it, where the source says
    notices: tuple[str, ...] = ()  # sentences for the user on what was assumed or changed in reading it
    source_files: tuple[Path, ...] = ()  # the DICOM files that it was read from, in slice order
    header_unit_mm: float = 1.0  # 1000 if ITK and Slicer take the header's metres for millimetres
    # Each slice's file, and its index there if the file is multi-frame. Such a file may hold other volumes too.
    source_frames: frozenset[tuple[Path, int | None]] = frozenset()

    def __post_init__(self) -> None:
        array, matrix = np.asarray(self.array), np.array(self.ijk_to_ras, dtype=float)
        if array.ndim != 3 or min(array.shape) < 2:
            raise InputError(f"Expected a 3D image with one value per voxel, got one of shape {array.shape}.")
        if array.dtype.kind not in "iuf":
            raise InputError(f"Expected integer or floating-point voxels, got {array.dtype}.")
        if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
            raise InputError(f"ijk_to_ras must be an invertible 4 x 4 matrix, got {matrix.tolist()}.")
        if matrix[3].tolist() != [0, 0, 0, 1] and not np.allclose(matrix[3], (0, 0, 0, 1)):
            raise InputError(f"The last row of ijk_to_ras must be 0 0 0 1, got {matrix[3].tolist()}.")
        object.__setattr__(self, "array", array)
        object.__setattr__(self, "ijk_to_ras", matrix)

    @classmethod
    def from_image(cls, image: sitk.Image) -> "Volume":
        """A view on a SimpleITK image. Raises InputError unless it is 3D, with one value per voxel."""
        if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
            raise InputError(
                f"Expected a 3D image with one value per voxel, got size {image.GetSize()} "
                f"with {image.GetNumberOfComponentsPerPixel()} per voxel."
            )
        ijk_to_lps = affine(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin())
        # Before SimpleITK 2.6 a view does not keep its image alive, and the array may outlive this Volume.
        view = sitk.GetArrayViewFromImage(image)
        array = np.asarray(SimpleNamespace(__array_interface__=view.__array_interface__, owners=(view, image)))
        return cls(array, LPS_TO_RAS @ ijk_to_lps, image)

    def to_image(self) -> sitk.Image:
        """A copy as a SimpleITK image."""
        return self.with_geometry(sitk.GetImageFromArray(self.array))

    def with_geometry(self, image: sitk.Image) -> sitk.Image:
        """Give `image` this volume's origin, spacing and direction."""
        ijk_to_lps = LPS_TO_RAS @ self.ijk_to_ras
        image.SetOrigin(ijk_to_lps[:3, 3].tolist())
        image.SetSpacing(self.spacing.tolist())
        image.SetDirection((ijk_to_lps[:3, :3] / self.spacing).ravel().tolist())
        return image

    @property
    def ras_to_ijk(self) -> np.ndarray:
        return np.linalg.inv(self.ijk_to_ras)

    @property
    def size(self) -> np.ndarray:
        """Voxels along i, j, k."""
        return np.array(self.array.shape[::-1])

    @property
    def spacing(self) -> np.ndarray:
        """Millimetres between voxels along i, j, k."""
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.ijk_to_ras[:3, :3]))) / 1000

    @property
    def corners(self) -> np.ndarray:
        """(8, 3) outer corners of the field of view."""
        return transform_points(self.ijk_to_ras, list(product(*[(-0.5, n - 0.5) for n in self.size])))

    def mm_outside(self, points: np.ndarray) -> np.ndarray:
        """How far each of (..., 3) RAS points lies beyond the field of view; negative inside it."""
        from_centre = np.abs(transform_points(self.ras_to_ijk, points) - (self.size - 1) / 2)
        return ((from_centre - self.size / 2) * self.spacing).max(axis=-1)

    def crop(self, start: np.ndarray, stop: np.ndarray) -> "Volume":
        """A view on the voxels from index `start` up to `stop`, both in i, j, k order."""
        array = self.array[start[2] : stop[2], start[1] : stop[1], start[0] : stop[0]]
        return Volume(array, self.ijk_to_ras @ affine(offset=start), self.owner)

    def transformed(self, matrix: np.ndarray) -> "Volume":
        """A view that is moved by a 4 x 4 matrix."""
        return Volume(self.array, matrix @ self.ijk_to_ras, self.owner)

    def in_usual_order(self) -> "Volume":
        """A view whose i, j and k run as nearly as possible to the left, the back and the head (LPS)."""
        directions = self.ijk_to_ras[:3, :3] / self.spacing * np.array([[-1], [-1], [1]])
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(directions[:, axes].diagonal()).sum()))
        signs = np.where(directions[:, order].diagonal() < 0, -1, 1)
        array = self.array.transpose([2 - axis for axis in order[::-1]])[:: signs[2], :: signs[1], :: signs[0]]
        reorder = np.eye(3)[:, order]
        matrix = affine(reorder * signs, reorder @ ((signs < 0) * (self.size[order] - 1)))
        return Volume(array, self.ijk_to_ras @ matrix, self.owner)

    def cropped_to_content(self) -> "Volume":
        """A view on the box around the non-zero voxels, of which there must be some."""
        box = content_box(self.array)
        assert box is not None
        start = np.minimum(box[0], self.size - 2)
        return self.crop(start, np.maximum(box[1], start + 2))


def content_box(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The i, j, k start and stop of the box around the non-zero voxels of a [k, j, i] array. None if there are none."""
    in_any_slice = np.asarray(array.any(axis=0))
    used = [*map(np.flatnonzero, (in_any_slice.any(axis=0), in_any_slice.any(axis=1), array.any(axis=(1, 2))))]
    if not len(used[0]):
        return None
    return np.array([indices[0] for indices in used]), np.array([indices[-1] + 1 for indices in used])
