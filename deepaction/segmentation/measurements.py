"""The figures that are reported for an organ, by the engine and by Slicer's panel alike. It needs no torch."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from deepaction.geometry.masks import overlap
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.padding import at_padding
from deepaction.geometry.volume import Volume

SPOT_RADIUS_MM = 15.0  # the surroundings of an uncertain point, which count as checked together with it


def volume_ml(mask: Volume) -> float:
    """The volume of a mask's non-zero voxels."""
    return int(np.count_nonzero(mask.array)) * mask.voxel_ml


def mean_intensity(mask: Volume, scan: Volume) -> float:
    """The mean of the scan's values under a 0/1 uint8 mask on a crop of its grid. NaN if none is finite."""
    inside, values = overlap(mask, scan)
    return finite_mean(values[inside.view(bool)])


def finite_mean(values: np.ndarray) -> float:
    """The mean of the finite values, or NaN if there are none."""
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return float(values.mean(dtype=float)) if len(values) else np.nan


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
