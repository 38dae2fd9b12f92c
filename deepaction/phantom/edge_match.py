"""Matching the boundaries of a warped phantom's other labels to edges in the scan.

The labels' meaning is unknown. So a good match has a step in intensity across the boundary, preferably of one sign
all along it, and no edges inside the label.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.phantom.spline import Spline, along_axes
from deepaction.phantom.spline_fit import Springs


class SearchLevel(NamedTuple):
    reach: int  # voxels each way
    patch_mm: float  # a boundary moves together over about this distance
    expected_mm: float  # how far it is likely to be off


# All set on the pairs of training patients.
SEARCH_LEVELS = SearchLevel(6, 18, 8), SearchLevel(4, 15, 7), SearchLevel(3, 12, 6), SearchLevel(2, 10, 4)
VOXEL_MM = 2.5
_EDGE_SHARE = 0.04  # of the window, from one voxel to the next: steeper than this, all edges count alike
_ONE_WAY, _EITHER_WAY, _EDGES_INSIDE, _BRIGHTER_IS_LIKELIER = 15.0, 20.0, -12.0, 2.0  # log odds
_BOUNDARY_VOXELS, _INNER_VOXELS, _CANDIDATES = 2500, 800, 60_000
_SPRINGS_APART_MM, _BEST_MM, _STRENGTH = 15.0, 2.0, 2.0
_NEIGHBOURS = np.indices((3, 3, 3)).reshape(3, -1).T - 1
_BORDER = max(search.reach for search in SEARCH_LEVELS)


class Edges:
    """The scan's gradients, normalised so that all strong edges count alike."""

    def __init__(self, image: Volume, window: tuple[float, float]) -> None:
        """`image` holds floats within `window`."""
        pitch = VOXEL_MM / image.spacing
        values = along_axes(image.array, [_blur(*axis) for axis in zip(image.array.shape, pitch[::-1], strict=True)])
        self._grid = Volume(values, image.ijk_to_ras @ affine(np.diag(pitch)))
        slopes = np.stack(np.gradient(values)) / np.float32(_EDGE_SHARE * (window[1] - window[0]))
        slopes /= np.sqrt(1 + np.square(slopes).sum(axis=0))
        self._slopes = np.pad(slopes, [(0, 0), *[(_BORDER, _BORDER)] * 3])
        self._strength = np.square(self._slopes).sum(axis=0)

    def springs(self, phantom: Volume, spline: Spline, placed: Collection[int], search: SearchLevel) -> Springs | None:
        """A spring for each patch of boundary, except for the labels `placed` already. None if there is no patch.

        A spring is stiff only in the directions in which the match is certain: a vessel may slide along itself.
        """
        labels = spline.resample(phantom, self._grid).array
        boundary, inwards, inner = _samples(labels, placed)
        if not len(boundary):
            return None
        patches = np.column_stack([labels[tuple(boundary.T)], boundary // round(_SPRINGS_APART_MM / VOXEL_MM)])
        patches, patch = np.unique(patches, axis=0, return_inverse=True)
        centres = np.stack([np.bincount(patch.ravel(), along) / np.bincount(patch.ravel()) for along in boundary.T], 1)

        def patch_weights(voxels: np.ndarray) -> np.ndarray:
            """(patches, voxels), for a mean over each patch. The 2 damps small patches."""
            squared = cdist(centres, voxels, "sqeuclidean").astype(np.float32) * (VOXEL_MM / search.patch_mm) ** 2
            near = (patches[:, :1] == labels[tuple(voxels.T)]) & (squared < 25)
            weights = np.exp(-0.5 * squared.clip(0, 25)) * near
            return weights / (weights.sum(axis=1, keepdims=True) + 2)

        k, j, i = (_around(self._slopes[axis], boundary, search.reach) * inwards[:, axis, None] for axis in range(3))
        steps, on_boundary = k + j + i, patch_weights(boundary)
        offsets = np.indices([2 * search.reach + 1] * 3).reshape(3, -1).T - search.reach
        shifts = offsets[:, ::-1] @ self._grid.ijk_to_ras[:3, :3].T
        odds = (
            _EITHER_WAY * (on_boundary @ np.square(steps))
            + _EDGES_INSIDE * (patch_weights(inner) @ _around(self._strength, inner, search.reach))
            - np.square(shifts / search.expected_mm, dtype=np.float32).sum(axis=1) / 2
        )
        brighter = _ONE_WAY * (on_boundary @ steps)
        # Most structures are brighter than the fat around them, but a lung is not. Choose one sign for each label.
        darker_by = (odds - brighter).max(axis=1) - (odds + brighter).max(axis=1) - _BRIGHTER_IS_LIKELIER
        label = np.unique(patches[:, 0], return_inverse=True)[1]
        brighter[(np.bincount(label, darker_by) > 0)[label]] *= -1
        mean, covariance = _moments(odds + brighter, shifts)
        here = transform_points(self._grid.ijk_to_ras, centres[:, ::-1])
        return Springs(here + mean, spline(here), _STRENGTH * np.linalg.inv(covariance + _BEST_MM**2 * np.eye(3)))


def _blur(count: int, pitch: float) -> np.ndarray:
    """The matrix that smooths a row of voxels and samples it at every `pitch`."""
    offsets = np.arange(0, max(count - 1, 2 * pitch), pitch)[:, None] - np.arange(count)
    weights = np.exp(-0.5 * np.minimum(np.square(offsets / max(0.45 * pitch, 0.5)), 50))
    return weights / weights.sum(axis=1, keepdims=True)


def _samples(labels: np.ndarray, placed: Collection[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices k, j, i of voxels on the labels' boundaries, their inward normals, and indices of voxels well inside."""
    rng = np.random.default_rng(0)
    free = np.flatnonzero(np.pad(np.isin(labels[2:-2, 2:-2, 2:-2], [0, *placed], invert=True), 2))
    free = rng.choice(free, min(len(free), _CANDIDATES), replace=False)
    _, label, sizes = np.unique(labels.take(free), return_inverse=True, return_counts=True)
    free = free[np.argsort(rng.random(len(free)) * sizes[label] ** 0.4)]  # small labels get more than their share
    strides = np.array([labels[0].size, labels.shape[2], 1])
    differs = labels.take(free[:, None] + _NEIGHBOURS @ strides) != labels.take(free)[:, None]
    outwards = differs @ _NEIGHBOURS.astype(np.float32)
    lengths = np.linalg.norm(outwards, axis=1)
    on_boundary = differs[:, np.abs(_NEIGHBOURS).sum(axis=1) == 1].any(axis=1) & (lengths > 2)
    boundary, inner = np.flatnonzero(on_boundary)[:_BOUNDARY_VOXELS], ~differs.any(axis=1)
    voxels = np.column_stack(np.unravel_index(free, labels.shape))
    return voxels[boundary], -outwards[boundary] / lengths[boundary, None], voxels[inner][:_INNER_VOXELS]


def _around(bordered: np.ndarray, voxels: np.ndarray, reach: int) -> np.ndarray:
    """(N, shifts): the values within `reach` of each voxel."""
    width = 2 * reach + 1
    return sliding_window_view(bordered, [width] * 3)[tuple(voxels.T + _BORDER - reach)].reshape(-1, width**3)


def _moments(log_odds: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's mean shift and its covariance."""
    probabilities = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    mean = probabilities @ shifts
    squares = probabilities @ (shifts[:, :, None] * shifts[:, None]).reshape(-1, 9)
    return mean, squares.reshape(-1, 3, 3) - mean[:, :, None] * mean[:, None]
