"""The figures that are reported for an organ, by the engine and by Slicer's panel alike. It needs no torch."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepaction.errors import InputError
from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.padding import at_padding
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.organs import CHECK_THIS
from deepaction.segmentation.input_checks import require_hounsfield_units

SPOT_RADIUS_MM = 15.0  # the surroundings of an uncertain point, which count as checked together with it

# In 95 % of results, the larger of the true and the measured volume exceeds the smaller by less than this many
# expected Dice losses. They come from benchmarks.volume_range.
_RANGE, _RANGE_IF_DOUBTFUL = 3.02, 9.63

_SAMPLE_MM, _EDGE_MM = 2.5, 5.0
_OUTLIER_WIDTHS = 1.5  # of the densest half of the values; two standard deviations of plain noise
_MIN_PARENCHYMA_ML = 3.0


@dataclass(frozen=True)
class Measurements:
    """One organ's figures. Those of an organ that the scan cuts off are of the part in view, the range included."""

    volume_ml: float
    volume_range_ml: tuple[float, float] | None  # holds the true volume in 95 % of results
    mean_intensity: float  # NaN if the mask holds no finite value
    median_intensity: float
    craniocaudal_mm: float

    @classmethod
    def of(
        cls, mask: Volume, scan: Volume, expected_dice: float | None = None, flags: Collection[str] = ()
    ) -> "Measurements":
        """`mask` is 0/1 uint8, on a crop of the scan's grid. See `volume_range_ml` for the last two arguments."""
        volume, values = volume_ml(mask), _values_in(mask, scan)
        limits = volume_range_ml(volume, expected_dice, flags)
        return cls(volume, limits, finite_mean(values), finite_median(values), craniocaudal_mm(mask))

    def report(self) -> dict[str, Any]:
        """Rounded, for JSON and tables. What is not known is None."""
        return {
            "volume_ml": round(self.volume_ml, 1),
            "volume_range_ml": self.volume_range_ml and [round(limit, 1) for limit in self.volume_range_ml],
            "mean_intensity": _rounded(self.mean_intensity),
            "median_intensity": _rounded(self.median_intensity),
            "craniocaudal_mm": round(self.craniocaudal_mm, 1),
        }


@dataclass(frozen=True)
class LiverToSpleen:
    """The mean attenuation of each organ's `parenchyma`."""

    liver_hu: float
    spleen_hu: float

    @property
    def difference_hu(self) -> float:
        return self.liver_hu - self.spleen_hu

    @property
    def ratio(self) -> float | None:
        """None unless the spleen is denser than water."""
        return self.liver_hu / self.spleen_hu if self.spleen_hu > 0 else None

    def report(self) -> dict[str, Any]:
        """Rounded, for JSON and tables."""
        means = {"liver_hu": round(self.liver_hu, 1), "spleen_hu": round(self.spleen_hu, 1)}
        return {**means, "ratio": self.ratio and round(self.ratio, 2), "difference_hu": round(self.difference_hu, 1)}


def volume_ml(mask: Volume) -> float:
    """The volume of a mask's non-zero voxels."""
    return int(np.count_nonzero(mask.array)) * mask.voxel_ml


def volume_range_ml(
    volume_ml: float, expected_dice: float | None, flags: Collection[str] = ()
) -> tuple[float, float] | None:
    """The range that holds the true volume in 95 % of results with this expected Dice (in percent) and these flags.

    None without an expected Dice: nothing is known of the error of a segment that the agent did not make.
    """
    if expected_dice is None:
        return None
    factor = 1 + (_RANGE_IF_DOUBTFUL if CHECK_THIS in flags else _RANGE) * (1 - float(expected_dice) / 100)
    return volume_ml / factor, volume_ml * factor


def intensity_unit(scan: Volume, modality: str | None) -> str:
    """HU for a CT whose values are Hounsfield units. Empty for any other scan, whose values have no unit."""
    if modality != "CT":
        return ""
    try:
        require_hounsfield_units(scan, is_ct=True)
    except InputError:
        return ""
    return "HU"


def mean_intensity(mask: Volume, scan: Volume) -> float:
    """The mean of the scan's values under a 0/1 uint8 mask on a crop of its grid. NaN if none is finite."""
    return finite_mean(_values_in(mask, scan))


def finite_mean(values: np.ndarray) -> float:
    """The mean of the finite values, or NaN if there are none."""
    values = _finite(values)
    return float(values.mean(dtype=float)) if len(values) else np.nan


def finite_median(values: np.ndarray) -> float:
    """The median of the finite values, or NaN if there are none."""
    values = _finite(values)
    if not len(values):
        return np.nan
    if values.dtype != np.int16:
        return float(np.median(values))
    # Counting is three times as fast, for the type that most scans have.
    below = np.roll(np.bincount(values.view(np.uint16), minlength=2**16), 2**15).cumsum()
    return float(np.searchsorted(below, [(len(values) + 1) // 2, len(values) // 2 + 1]).mean() - 2**15)


def craniocaudal_mm(mask: Volume) -> float:
    """How far a 0/1 uint8 mask reaches along the patient's long axis, whichever way its grid is turned."""
    inside, rise = mask.array.view(bool), mask.ijk_to_ras[2, :3]
    k, j = np.nonzero(inside.any(axis=2))
    if not len(k):
        return 0.0
    heights = rise[1] * j + rise[2] * k
    if rise[0]:  # then a row's highest and lowest voxels are its two ends
        rows = inside[k, j]
        heights = heights + rise[0] * np.stack([rows.argmax(axis=1), rows.shape[1] - 1 - rows[:, ::-1].argmax(axis=1)])
    return float(np.ptp(heights) + np.abs(rise).max())


def liver_to_spleen(masks: Mapping[str, Volume], scan: Volume, unit: str) -> LiverToSpleen | None:
    """From masks by organ. None unless the scan's `intensity_unit` is HU, and both organs show enough parenchyma."""
    if unit != "HU" or not {"liver", "spleen"} <= masks.keys():
        return None
    liver, spleen = parenchyma_mean(masks["liver"], scan), parenchyma_mean(masks["spleen"], scan)
    return None if liver is None or spleen is None else LiverToSpleen(liver, spleen)


def parenchyma(mask: Volume, scan: Volume) -> tuple[Volume, Volume]:
    """An organ's tissue, at least 5 mm from its edge and away from vessels and lesions.

    Returns a 0/1 mask and the scan's values, both on every n-th voxel of the mask's crop.
    """
    mask = mask.cropped_to_content() if mask.array.any() else mask  # so that any crop of it gives the same samples
    shown, shown_values = overlap(mask, scan)
    if min(shown.shape) < 2:
        return (Volume(np.zeros((2, 2, 2), np.uint8), mask.ijk_to_ras),) * 2
    steps = np.clip(np.round(_SAMPLE_MM / mask.spacing), 1, np.array(shown.shape[::-1]) - 1).astype(int)
    sparse, mm = tuple(slice(None, None, step) for step in steps[::-1]), (steps * mask.spacing)[::-1]
    values = shown_values[sparse].astype(np.float32)
    inside = shown[sparse] * np.isfinite(values)
    core = _over_box(np.minimum, inside, np.ceil(_EDGE_MM / mm).astype(int)).view(bool)
    if core.any():
        # Smoothing lets a vessel stand out of the noise. A thick slice is smooth already.
        near = (mm < 2 * _SAMPLE_MM).astype(int)
        smooth = _over_box(np.add, np.where(inside, values, 0), near) / np.float32(np.prod(2 * near + 1))
        centre, width = _densest_half(smooth[core])
        unlike = core & (np.abs(smooth - centre) > _OUTLIER_WIDTHS * width + 1e-3)
        core &= ~_over_box(np.maximum, unlike, near)
    start = np.maximum(np.round((mask.ras_to_ijk @ scan.ijk_to_ras)[:3, 3]), 0)
    grid = mask.ijk_to_ras @ affine(np.diag(steps), start)
    return Volume(core.view(np.uint8), grid), Volume(values, grid)


def parenchyma_mean(mask: Volume, scan: Volume) -> float | None:
    """The mean of the scan's values in an organ's `parenchyma`. None if there is too little of it."""
    selected, values = parenchyma(mask, scan)
    return mean_intensity(selected, values) if volume_ml(selected) >= _MIN_PARENCHYMA_ML else None


def _over_box(combine: np.ufunc, array: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Each voxel combined with those within `radii`, and 0 beyond the array. Faster than SciPy's filters."""
    array = np.pad(array, np.transpose([radii, radii]))
    for axis, radius in enumerate(radii):
        length = array.shape[axis] - 2 * radius
        array = reduce(combine, (array[(slice(None),) * axis + (slice(n, n + length),)] for n in range(2 * radius + 1)))
    return array


def _densest_half(values: np.ndarray) -> tuple[float, float]:
    """The centre and width of the narrowest range with half of the values. A tumour would shift their median."""
    ordered, half = np.sort(values), len(values) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    first = int(widths.argmin())
    return float(ordered[first + half // 2]), float(widths[first])


def _values_in(mask: Volume, scan: Volume) -> np.ndarray:
    inside, values = overlap(mask, scan)
    return np.asarray(values[inside.view(bool)])


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values


def _rounded(value: float) -> float | None:
    return round(value, 1) if np.isfinite(value) else None


def visible_vertices(mesh: Mesh, scan: Volume) -> np.ndarray:
    """(N,) whether each vertex lies within the scan's data: neither beyond its edge nor on its padding."""
    return (scan.mm_outside(mesh.vertices) < 0) & ~at_padding(mesh, scan)


def uncertain_points(
    mesh: Mesh, errors_mm: np.ndarray, visible: np.ndarray, corrections: ArrayLike = ()
) -> Iterator[np.ndarray]:
    """Separate points of the surface where a correction is most likely needed, the least certain first.

    Args:
        mesh: The organ's surface, of N vertices in RAS mm.
        errors_mm: (N,) the expected error at each vertex.
        visible: (N,) from `visible_vertices`. The other vertices are left out.
        corrections: (M, 3) RAS points that the user has corrected. Their surroundings are left out.
    """
    points = mesh.vertices[visible][np.argsort(-errors_mm[visible], kind="stable")]
    for corrected in np.reshape(corrections, (-1, 3)):
        points = points[np.linalg.norm(points - corrected, axis=1) > SPOT_RADIUS_MM]
    while len(points):
        yield points[0]
        points = points[np.linalg.norm(points - points[0], axis=1) > 2 * SPOT_RADIUS_MM]
