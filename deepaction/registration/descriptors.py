"""Descriptors whose inner product is high where the MRI and the ultrasound show the same place.

There are two kinds: learned ones, which `descriptor_network` makes of the input features, and self-similarity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from deepaction.backend.products import product
from deepaction.geometry.transform import affine
from deepaction.registration.grids import (
    blur,
    blurring,
    by_slabs,
    dilated,
    filtered_slab,
    halved,
    interpolation,
    sample,
    transformed,
)

DESCRIPTOR_MM = 2  # a descriptor for each cube of 2 x 2 x 2 voxels of 1 mm
CONTRAST_MM = 7.0
SCORE_RANGE = 8.0
_SURROUNDINGS = 2.0  # in descriptors


def has_data(image: np.ndarray) -> np.ndarray:
    """(K, J, I) at 1 mm -> (K/2, J/2, I/2): which descriptors lie mostly in its data."""
    return halved(image > 0) > 0.5


def input_features(image: np.ndarray) -> np.ndarray:
    """(K, J, I) at 1 mm with 0 for no data -> (16, K/2, J/2, I/2).

    Intensity is normalised locally, so gain, bias field and the field of view matter little. Thin bright and dark
    structures get band-pass channels, so that the networks need not learn such filters for every direction.
    """
    features = np.empty((16, *(n // 2 for n in image.shape)), np.float32)
    voxels, sheets, (known, wide_level, variation, level) = features[:8], features[8:12], features[12:]
    moments, unit = np.empty((2, *known.shape), np.float32), _mean_of_data(image)

    def add_moments(slab: slice) -> None:
        part = image[slab] * (1 / unit)
        known[_halved(slab)] = halved(part > 0)
        moments[:, _halved(slab)] = halved(part), halved(np.square(part, out=part))

    by_slabs(add_moments, image)
    share, total, squares = (blur(x, CONTRAST_MM / 2) for x in (known, *moments))
    mean = (total + 1e-6) / (share + 1e-6)
    spread = np.sqrt((squares / (share + 1e-6) - 0.997 * mean * mean).clip(1e-8, np.inf))
    offset, gain = mean * unit, (0.33 / unit) / spread
    doubling = [interpolation(np.arange(2 * n) / 2 - 0.25, n) for n in mean.shape]
    contrast, narrow, wide = np.empty(image.shape, np.float32), blurring(image.shape, 0.9), blurring(image.shape, 1.8)

    def add_contrast(slab: slice) -> None:
        part = np.subtract(image[slab], filtered_slab(offset, doubling, slab), out=contrast[slab])
        part *= filtered_slab(gain, doubling, slab)
        np.tanh(part, out=part)
        part *= (image[slab] > 0) * np.uint8(3)
        for channel, (k, j, i) in zip(voxels, np.ndindex(2, 2, 2), strict=True):
            channel[_halved(slab)] = part[k::2, j::2, i::2]
        voxels[:, _halved(slab)].mean(0, out=level[_halved(slab)])

    def add_sheets(slab: slice) -> None:
        smooth = filtered_slab(contrast, narrow, slab)
        thin, thick = contrast[slab] - smooth, smooth - filtered_slab(contrast, wide, slab)
        sheets[:, _halved(slab)] = *_bright_and_dark(thin), *_bright_and_dark(thick)

    by_slabs(add_contrast, image)
    by_slabs(add_sheets, image)
    wide_level[:], relative = 2 * blur(level, 2) * known, 3 * spread / mean
    variation[:], level[:] = relative.clip(0, 3) * known, (level * relative).clip(-4, 4)
    return features


def _halved(slab: slice) -> slice:
    return slice(slab.start // 2, slab.stop // 2)


def _mean_of_data(image: np.ndarray) -> float:
    count = np.count_nonzero(image > 0)
    return float(image.sum()) / count if count else 1.0


def _bright_and_dark(band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Five times the mean of the positive part, and of the negative part. It overwrites `band`."""
    signed, size = halved(band), halved(np.abs(band, out=band))
    return 2.5 * (size + signed), 2.5 * (size - signed)


def self_similarity(image: np.ndarray) -> np.ndarray:
    """(K, J, I) at 1 mm with 0 for no data -> (K/2, J/2, I/2, 12), and 0 where it has no data.

    The self-similarity context of Heinrich et al. (MICCAI 2013): how alike a voxel's six neighbours are, pair by
    pair. A sulcus gives the same pattern whether it is bright or dark. It is not learned, so it does not depend on
    how realistic the simulator is.
    """
    share = blur(image > 0, 0.6)
    smooth = blur(image * (1 / _mean_of_data(image)), 0.6) / (share + 1e-4)
    inner = (halved(share) > 0.97).astype(np.float32)  # the edge of the data is not anatomy
    neighbours = [(axis, np.roll(smooth, step, axis)) for axis in range(3) for step in (1, -1)]
    pairs = [(a, b) for (axis_a, a), (axis_b, b) in combinations(neighbours, 2) if axis_a != axis_b]
    distances = np.stack([blur(halved((a - b) ** 2) * inner, 0.4) for a, b in pairs])
    distances -= distances.min(0)
    distances *= -1 / (distances.mean(0) + 1e-9)
    alike = np.exp(distances, out=distances)
    alike *= inner
    # One product subtracts the mean and moves the channels last.
    return product(alike.reshape(12, -1).T, np.eye(12, dtype=np.float32) - 1 / 12).reshape(*inner.shape, 12)


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """An image's descriptors on a 2 mm grid along RAS; 0 where it has no data."""

    values: np.ndarray  # (K, J, I, length)
    known: np.ndarray  # (K, J, I)
    origin: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, origin: np.ndarray, describe: Callable[[np.ndarray], np.ndarray]) -> "FeatureMap":
        """Of a (K, J, I) image with 1 mm voxels along RAS, the first of them at `origin`."""
        known, values = has_data(image), describe(image)
        # Subtract the local mean, or uniform white matter would outweigh the sulci in a sum of scores.
        # A place without data then scores like an average mismatch.
        filters, centred = blurring(known.shape, _SURROUNDINGS), np.empty_like(values)

        def centre(slab: slice) -> None:
            mean = filtered_slab(values, filters, slab, centred[slab])
            mean *= (known[slab] / (filtered_slab(known, filters, slab) + 1e-4))[..., None]
            np.subtract(values[slab], mean, out=mean)

        by_slabs(centre, values)
        return cls(centred, known, origin + 0.5)

    @property
    def ijk_to_ras(self) -> np.ndarray:
        return affine(np.eye(3) * DESCRIPTOR_MM, self.origin)

    def around(self, other: "FeatureMap", margin: int, other_to_self: np.ndarray) -> np.ndarray:
        """The values within `margin` voxels of another's data, on its grid widened by that, through an RAS matrix."""
        wanted = dilated(np.pad(other.known, margin), margin)
        to_ijk = np.linalg.inv(self.ijk_to_ras) @ other_to_self @ other.ijk_to_ras @ affine(offset=[-margin] * 3)
        positions = transformed(to_ijk, np.array(np.nonzero(wanted)[::-1], np.float32).T)
        size = np.array(self.known.shape[::-1])
        low = np.floor(positions.min(0)).clip(0, size - 2).astype(int)
        high = (np.floor(positions.max(0)) + 2).clip(low + 2, size).astype(int)
        part = self.values[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
        length = part.shape[-1]
        channels = product(np.eye(length, dtype=np.float32), part.reshape(-1, length).T).reshape(
            length, *part.shape[:3]
        )
        values = np.zeros((*wanted.shape, length), np.float32)
        values[wanted] = sample(channels, positions - low.astype(np.float32)).T
        return values
