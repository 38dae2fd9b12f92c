"""The volume and the mean intensity of a segment's voxels."""

import numpy as np

from deepaction.geometry.masks import overlap
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.slicer_support.nodes import Node, points_between
from deepaction.slicer_support.scan import Scan
from DeepActionSegLib.labelmaps import same_grid

_ENOUGH_VOXELS = 2_000_000  # of a box, for a mean that is right to a tenth of a unit


def volume_ml(mask: Volume, segmentation: Node) -> float:
    """In the world, as Segment Statistics has it: a parent transform may stretch the voxels."""
    stretch = 1.0
    if segmentation.GetParentTransformNode() is not None:
        points = _voxel_centres(mask, 2000)
        here, *beside = (points_between(points + offset, segmentation) for offset in (np.zeros(3), *np.eye(3)))
        stretch = float(np.abs(np.linalg.det(np.stack(beside, axis=1) - here[:, None])).mean())
    return int(np.count_nonzero(mask.array)) * mask.voxel_ml * stretch


def mean_intensity(mask: Volume, segmentation: Node, scan: Scan) -> float:
    volume = scan.volume
    if same_grid(segmentation, mask.ijk_to_ras, scan.node, volume):
        rows = np.s_[:, :: 1 + mask.array.size // _ENOUGH_VOXELS]
        inside, values = overlap(mask, volume)
        values = values[rows][inside[rows].view(bool)]
    else:
        points = points_between(_voxel_centres(mask, 100_000), segmentation, scan.node)
        points = points[volume.mm_outside(points) < 0]
        values = volume.array[tuple(np.rint(transform_points(volume.ras_to_ijk, points)).astype(int).T[::-1])]
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return float(values.mean(dtype=float)) if len(values) else np.nan


def _voxel_centres(mask: Volume, about: int) -> np.ndarray:
    """RAS positions of an even sample of a mask's voxels."""
    stride = max(1, int(np.cbrt(np.count_nonzero(mask.array) / about)))
    indices = np.argwhere(mask.array[::stride, ::stride, ::stride]) * stride
    return transform_points(mask.ijk_to_ras, (indices if len(indices) else np.argwhere(mask.array))[:, ::-1])
