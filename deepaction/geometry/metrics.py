"""How well two masks on one grid agree, as the CHAOS challenge measures it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from deepaction.geometry.masks import overlap
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume


class Scores(NamedTuple):
    dice: float  # percent
    volume_difference: float  # percent of the true volume; positive if the result is larger
    mean_distance_mm: float  # between the surfaces, both ways
    largest_distance_mm: float


def dice(result: Volume, truth: Volume) -> float:
    """The Dice coefficient in percent. Each mask may be any crop of the same grid."""
    both = np.logical_and(*overlap(result, truth))
    return 200 * np.count_nonzero(both) / (np.count_nonzero(result.array) + np.count_nonzero(truth.array))


def score(result: Volume, truth: Volume) -> Scores:
    """Compare two masks on one grid. `truth` must not be empty. If `result` is, the distances are infinite."""
    difference = 100 * (np.count_nonzero(result.array) / np.count_nonzero(truth.array) - 1)
    if not result.array.any():
        return Scores(0.0, difference, np.inf, np.inf)
    ours, theirs = border_points(result), border_points(truth)
    distances = np.concatenate([KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]])
    return Scores(dice(result, truth), difference, float(distances.mean()), float(distances.max()))


def border_points(mask: Volume) -> np.ndarray:
    """(M, 3) RAS centres of the voxels that touch the background."""
    mask = mask.cropped_to_content()
    inside = mask.array > 0
    border = inside & ~ndimage.binary_erosion(inside, ndimage.generate_binary_structure(3, 1))
    return transform_points(mask.ijk_to_ras, np.argwhere(border)[:, ::-1])
