"""A user who clicks where a segment is most wrong."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepaction.geometry.crops import covering
from deepaction.geometry.masks import uncropped
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume

_APART_MM = 10.0  # and twice the depth: clicks are at least so far apart


class Click(NamedTuple):
    position: np.ndarray  # RAS mm, at a voxel's centre
    inside: bool  # whether it is in the true organ
    depth_mm: float  # to the nearest voxel that is right


def deepest_errors(mask: Volume, truth: Volume, count: int = 1) -> list[Click]:
    """The centres of the largest balls in the error, the largest first. Both masks are crops of one grid."""
    grid = covering([mask, truth], margin=1)
    inside = uncropped(truth, grid).array > 0
    wrong = Volume((inside != (uncropped(mask, grid).array > 0)).view(np.uint8), grid.ijk_to_ras)
    if not wrong.array.any():
        return []
    voxels = np.argwhere(wrong.array)
    low, high = voxels.min(axis=0) - 1, voxels.max(axis=0) + 2
    box = tuple(map(slice, low, high))
    depths = ndimage.distance_transform_edt(wrong.array[box], grid.spacing[::-1])[tuple((voxels - low).T)]
    order = np.argsort(-depths, kind="stable")
    voxels, depths = voxels[order], depths[order]
    positions, clicks = transform_points(grid.ijk_to_ras, voxels[:, ::-1]), list[Click]()
    while len(voxels) and len(clicks) < count:
        clicks.append(Click(positions[0], bool(inside[tuple(voxels[0])]), float(depths[0])))
        is_far = np.linalg.norm(positions - positions[0], axis=1) > _APART_MM + 2 * depths[0]
        voxels, positions, depths = voxels[is_far], positions[is_far], depths[is_far]
    return clicks
