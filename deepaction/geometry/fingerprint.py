"""Recognising a scan again, whatever its file or node is called."""

import hashlib

import numpy as np

from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume


def fingerprint(volume: Volume, suffix: str = "") -> str:
    """A hash of the geometry, a sample of the voxels and `suffix`. Scenes and batch folders store it."""
    array, matrix = volume.array, volume.ijk_to_ras
    if np.linalg.det(matrix) < 0:  # Slicer reverses the slices of such a volume when it reads it back
        array, matrix = array[::-1], matrix @ affine(np.diag([1, 1, -1]), (0, 0, len(array) - 1))
    sample = array[tuple(slice(None, None, 1 + n // 24) for n in array.shape)].astype(np.float32)
    # The odd offset keeps usual spacings away from the points where rounding could go either way.
    geometry = np.floor(matrix * 1000 + 0.537).astype("<i8")
    return hashlib.sha256(geometry.tobytes() + sample.tobytes() + suffix.encode()).hexdigest()[:16]
