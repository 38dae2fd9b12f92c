"""Descriptors whose inner product is high where the MRI and the ultrasound show the same place.

There are two kinds: learned ones, which `descriptor_network` makes of the input features, and self-similarity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from deepaction.backend import NUMPY
from deepaction.geometry.transform import affine
from deepaction.registration.grids import along_each_axis, blur, dilated, halved, interpolation, sample, transformed

DESCRIPTOR_MM = 2  # a descriptor for each cube of 2 x 2 x 2 voxels of 1 mm
CONTRAST_MM = 7.0
SCORE_RANGE = 8.0
_SURROUNDINGS = 2.0  # in descriptors


def has_data(image: np.ndarray) -> np.ndarray:
    """(K, J, I) at 1 mm -> (K/2, J/2, I/2): which descriptors lie mostly in its data."""
    return halved(image > 0) > 0.5


def input_features(images: np.ndarray) -> list[np.ndarray]:
    """(..., K, J, I) at 1 mm with 0 for no data -> 16 channels of (..., K/2, J/2, I/2).

    Intensity is normalised locally, so gain, bias field and the field of view matter little. Thin bright and dark
    structures get band-pass channels, so that the networks need not learn such filters for every direction.
    """
    mask = images > 0
    images, known = _of_mean_1(images, mask), halved(mask)
    share, total, squares = blur(np.stack([known, halved(images), halved(images * images)]), CONTRAST_MM / 2)
    mean = (total + 1e-6) / (share + 1e-6)
    spread = np.sqrt((squares / (share + 1e-6) - 0.997 * mean * mean).clip(1e-8, np.inf))
    doubling = [interpolation(np.arange(2 * n) / 2 - 0.25, n) for n in mean.shape[-3:]]
    fine_mean, gain = NUMPY.map(lambda x: along_each_axis(x, doubling), [mean, 0.33 / spread])
    contrast = images  # in place from here on, since a whole head's arrays are large
    contrast -= fine_mean
    contrast *= gain
    np.tanh(contrast, out=contrast)
    contrast *= mask * np.uint8(3)
    smooth, smoother = NUMPY.map(lambda sigma: blur(contrast, sigma), [0.9, 1.8])
    bands = np.subtract(contrast, smooth, out=fine_mean), np.subtract(smooth, smoother, out=gain)
    sheets = [side for sides in NUMPY.map(_bright_and_dark, bands) for side in sides]
    level, variation = halved(contrast), 3 * spread / mean
    context = [known, 2 * blur(level, 2) * known, variation.clip(0, 3) * known, (level * variation).clip(-4, 4)]
    return [*(contrast[..., k::2, j::2, i::2] for k, j, i in np.ndindex(2, 2, 2)), *sheets, *context]


def _of_mean_1(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return images * (np.count_nonzero(mask) / max(float(images.sum()), 1e-20))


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
    mask = image > 0
    share = blur(mask.astype(np.float32), 0.6)
    smooth = blur(_of_mean_1(image, mask), 0.6) / (share + 1e-4)
    inner = (halved(share) > 0.97).astype(np.float32)  # the edge of the data is not anatomy
    neighbours = [(axis, np.roll(smooth, step, axis)) for axis in range(3) for step in (1, -1)]
    pairs = [(a, b) for (axis_a, a), (axis_b, b) in combinations(neighbours, 2) if axis_a != axis_b]
    distances = np.stack(NUMPY.map(lambda pair: blur(halved((pair[0] - pair[1]) ** 2) * inner, 0.4), pairs))
    distances -= distances.min(0)
    distances *= -1 / (distances.mean(0) + 1e-9)
    alike = np.exp(distances, out=distances)
    alike *= inner
    # One product subtracts the mean and moves the channels last.
    return (alike.reshape(12, -1).T @ (np.eye(12, dtype=np.float32) - 1 / 12)).reshape(*inner.shape, 12)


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
        surroundings = blur(values, _SURROUNDINGS, channels_last=True)
        surroundings *= (known / (blur(known.astype(np.float32), _SURROUNDINGS) + 1e-4))[..., None]
        values -= surroundings
        return cls(values, known, origin + 0.5)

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
        channels = (np.eye(length, dtype=np.float32) @ part.reshape(-1, length).T).reshape(length, *part.shape[:3])
        values = np.zeros((*wanted.shape, length), np.float32)
        values[wanted] = sample(channels, positions - low.astype(np.float32)).T
        return values
