"""Where a scan's data end within its array: at a round field of view, or where resampling has added blank slices."""

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume

_MARGIN_MM = 5.0  # an organ this near to the padding is cut by it, as no body wall fits in between
_RAY_MM = np.arange(_MARGIN_MM, 400, 3.0)
_SAMPLES_PER_SIDE = 48


def at_padding(mesh: Mesh, scan: Volume) -> np.ndarray:
    """(N,) whether each vertex lies on or beyond the end of the data."""
    ijk = transform_points(scan.ras_to_ijk, mesh.vertices)
    return _at_blank_planes(ijk, scan) | _facing_nothing(mesh, scan)


def _at_blank_planes(ijk: np.ndarray, scan: Volume) -> np.ndarray:
    found = np.zeros(len(ijk), bool)
    for axis, along in enumerate(ijk.T):
        planes, margin = np.moveaxis(scan.array, 2 - axis, 0), 0.5 + _MARGIN_MM / scan.spacing[axis]
        planes = planes[:, *(slice(None, None, max(count // _SAMPLES_PER_SIDE, 1)) for count in planes.shape[1:])]
        for outward, extreme in (-1, along.min()), (1, along.max()):
            start = at = int(np.clip(np.round(extreme + outward * margin), 0, len(planes) - 1))
            while 0 <= at < len(planes) and _is_blank(planes[at].ravel()):
                at -= outward
            if at != start:
                found |= outward * (along - at) > 1 - margin
    return found


def _facing_nothing(mesh: Mesh, scan: Volume) -> np.ndarray:
    """Whether a horizontal ray from each vertex meets only padding. Lung may be as blank, but has ribs beyond it."""
    level = (mesh.vertices - mesh.vertices.mean(axis=0)) * (1, 1, 0)
    level /= np.linalg.norm(level, axis=1, keepdims=True) + 1e-9
    facing = np.flatnonzero(scan.mm_outside(mesh.vertices + 2 * _MARGIN_MM * level) < 0)
    for ray in _RAY_MM[:3], _RAY_MM:  # the first three samples rule out nearly all
        points = mesh.vertices[facing, None] + ray[:, None] * level[facing, None]
        i, j, k = np.clip(np.rint(transform_points(scan.ras_to_ijk, points)), 0, scan.size - 1).astype(int).T
        facing = facing[_is_blank(scan.array[k, j, i])]
    return np.isin(np.arange(len(level)), facing)


def _is_blank(values: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    return (values == values[0]).all(axis=0) | (values != values).all(axis=0)
