"""From parallel DICOM slices to a volume on a regular grid."""

import numpy as np

from deepaction.errors import InputError
from deepaction.files.dicom_slices import Slice, pixels_of
from deepaction.files.scan_checks import require_room_for
from deepaction.geometry.regrid import even_slices
from deepaction.geometry.transform import LPS_TO_RAS, affine
from deepaction.geometry.volume import Volume

_JITTER = 0.2  # of the gap between slices: positions are often rounded
SAME_PLACE_MM = 0.02
_WIDEST_BRIDGE_MM = 12.0  # or one missing slice, however thick


def read_stack(stack: list[Slice]) -> Volume:
    """`stack` is in the order of its heights."""
    first, last, heights, count = stack[0], stack[-1], heights_of(stack), even_count(stack)
    require_room_for((*first.shape[::-1], max(count or 0, len(stack))))
    voxels, notices = _voxels(stack), []
    if count:
        voxels, gaps = even_slices(voxels, heights, count), np.diff(heights)
        notices.append(
            f"Slices are missing or unevenly spaced, from {gaps.min():.3g} to {gaps.max():.3g} mm apart. "
            f"The scan was resampled to {count} even slices, and the result is on those."
        )
    step = (last.position - first.position) / (len(voxels) - 1)  # with gantry tilt, not along the slices' normal
    ijk_to_lps = affine(np.column_stack([*first.axes, step]), first.position)
    return Volume(voxels, LPS_TO_RAS @ ijk_to_lps, notices=tuple(notices))


def heights_of(slices: list[Slice]) -> np.ndarray:
    return np.array([one.height for one in slices])


def even_count(stack: list[Slice]) -> int | None:
    """How many even slices to resample to; None if they are even as they are. Refuses what makes no volume."""
    heights = heights_of(stack)
    gaps = np.diff(heights)
    if gaps.min() < SAME_PLACE_MM:
        raise InputError("several slices lie at the same place, and nothing tells them apart. Export one phase alone.")
    _require_one_line(stack, heights)
    if np.abs(heights - np.linspace(heights[0], heights[-1], len(heights))).max() < _JITTER * gaps.mean():
        return None
    in_pairs = gaps[1:-1] < np.minimum(0.7 * np.minimum(gaps[:-2], gaps[2:]), 0.6 * (stack[0].stated_gap or np.inf))
    if in_pairs.sum() >= max(3, len(gaps) / 10):
        raise InputError("two sets of slices lie between each other, and nothing tells them apart. Export one alone.")
    usual, fine = np.percentile(gaps, [75, 25], method="lower")
    if gaps.max() > max(_WIDEST_BRIDGE_MM, 2.2 * usual):
        raise InputError(f"too many slices are missing: there is a gap of {gaps.max():.3g} mm. Export it again.")
    # Only a gap near a multiple of the fine ones gets more slices, so that jitter alone leaves their number as it is.
    steps = np.floor(gaps / max(fine, usual / 8) + 0.25)
    return int(np.maximum(steps, 1).sum()) + 1


def _require_one_line(stack: list[Slice], heights: np.ndarray) -> None:
    offsets = np.array([one.position for one in stack]) - stack[0].position
    along = (heights - heights[0]) / np.ptp(heights)
    astray = np.linalg.norm(offsets - along[:, None] * offsets[-1], axis=1).max()
    if astray > max(1.0, np.linalg.norm(stack[0].axes[0])):
        raise InputError(f"its slices are shifted against one another, by up to {astray:.3g} mm. Resample the series.")


def _voxels(stack: list[Slice]) -> np.ndarray:
    """int16 for as long as every value is one, as in nearly all CTs and MRIs. Each slice may have its own scale."""
    voxels: np.ndarray | None = None
    for k, values in enumerate(pixels_of(stack)):
        if voxels is None:  # only now is it known that the files hold what they claim
            voxels = np.empty((len(stack), *values.shape), np.int16)
        with np.errstate(invalid="ignore"):
            voxels[k] = values
            if voxels.dtype == np.int16 and not np.array_equal(voxels[k], values):
                voxels = voxels.astype(np.float32)
                voxels[k] = values
    assert voxels is not None
    return voxels
