"""Checking both images, computing their features, and aligning them rigidly."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.descriptor_network import DescriptorNetworks
from deepaction.registration.descriptors import DESCRIPTOR_MM, FeatureMap
from deepaction.registration.grids import dilated
from deepaction.registration.resampling import BLOCK, ResampledImage
from deepaction.registration.search import REACH_MM, Placement, search

_PROBE_MM = 40
_MIN_ML, _MAX_SWEEP_ML = 8, 1200
_POINT_ML = DESCRIPTOR_MM**3 / 1000


@dataclass(frozen=True, eq=False)
class Sweep:
    """The ultrasound and its features, which all MRIs share."""

    resampled: ResampledImage
    image: np.ndarray  # (K, J, I) at 1 mm along RAS
    origin: np.ndarray  # of `image`
    features: FeatureMap
    box: tuple[np.ndarray, np.ndarray]  # the RAS corners of its data

    @classmethod
    def of(cls, descriptors: DescriptorNetworks, ultrasound: Volume) -> "Sweep":
        """Raises NoMatch for an image with too little or too much data to be a sweep."""
        resampled = ResampledImage.of(ultrasound)
        filled = resampled.data_points()
        ml = float(resampled.share.sum()) * abs(np.linalg.det(resampled.ijk_to_ras)) / 1000
        if ml < _MIN_ML or not len(filled):
            raise NoMatch(f"The ultrasound holds {ml:.0f} ml of data, and a match needs {_MIN_ML}: give a wider sweep.")
        if ml > _MAX_SWEEP_ML:
            raise NoMatch(
                f"The ultrasound holds {ml:.0f} ml of data, far more than a sweep: "
                "the MRI and the ultrasound may be swapped, or the background may not be 0."
            )
        low, high = filled.min(0) - DESCRIPTOR_MM, filled.max(0) + DESCRIPTOR_MM
        origin, size = _box(low, high)
        image = resampled.cube(origin, size)
        features = FeatureMap.of(image, origin, descriptors.ultrasound.describe)
        if int(features.known[::2, ::2, ::2].sum()) * 8 * _POINT_ML < _MIN_ML / 2:
            raise NoMatch("The ultrasound is full of gaps: reconstruct the sweep with hole filling.")
        return cls(resampled, image, origin, features, (low, high))

    def reaches(self, origin: np.ndarray, size: np.ndarray) -> np.ndarray:
        """For each block of a `_box`, whether the search can move a part of the sweep there."""
        margin = REACH_MM // BLOCK + 2  # such a box ends within REACH_MM of `box`, rounded outwards
        reached = dilated(np.pad(self.features.known[::2, ::2, ::2], margin), REACH_MM // BLOCK)
        i, j, k = np.round((origin - self.origin) / BLOCK).astype(int) + margin
        return reached[k:, j:, i:][tuple(map(slice, size[::-1] // BLOCK))]


@dataclass(frozen=True, eq=False)
class Alignment:
    """One MRI around the sweep, and its best rigid fit."""

    resampled: ResampledImage
    features: FeatureMap
    placement: Placement

    @classmethod
    def of(cls, descriptors: DescriptorNetworks, mri: Volume, sweep: Sweep) -> "Alignment":
        """Raises NoMatch if the images do not overlap. The caller decides whether the fit is good enough."""
        low, high = sweep.box[0] - REACH_MM, sweep.box[1] + REACH_MM
        resampled = ResampledImage.of(part_within(mri, low, high), part_of=mri)
        points = resampled.data_points()
        points = points.T.compress(((points > low) & (points < high)).all(axis=1), axis=1).T  # in the fast order
        if len(points) * _POINT_ML < 1:
            raise NoMatch(
                f"The images do not overlap: the MRI has no data within {REACH_MM} mm of the sweep. "
                "Both must be in the patient's coordinates, as the navigation system registered them."
            )
        origin, size = _box(points.min(0), points.max(0) + DESCRIPTOR_MM)
        image = resampled.cube(origin, size, wanted=sweep.reaches(origin, size))
        features = FeatureMap.of(image, origin, descriptors.mri.describe)
        return cls(resampled, features, search(sweep.features, features))

    def placed(self, placement: Placement) -> ResampledImage:
        """The MRI in the ultrasound's coordinates."""
        return replace(
            self.resampled, ijk_to_ras=np.linalg.inv(placement.ultrasound_to_mri) @ self.resampled.ijk_to_ras
        )

    def agreements(self, descriptors: DescriptorNetworks, sweep: Sweep) -> tuple[float, float]:
        """The similarity of both images' features at the sweep's centre: as given, and with the images swapped."""
        corner, size = self.placement.centre - _PROBE_MM / 2, np.full(3, _PROBE_MM)
        a, b = (resampled.cube(corner, size) for resampled in (self.placed(self.placement), sweep.resampled))
        return _agreement(descriptors, mri=a, sweep=b), _agreement(descriptors, mri=b, sweep=a)


def _agreement(descriptors: DescriptorNetworks, mri: np.ndarray, sweep: np.ndarray) -> float:
    """The cosine similarity between the features of two aligned cubes."""
    a = FeatureMap.of(mri, np.zeros(3), descriptors.mri.describe).values
    b = FeatureMap.of(sweep, np.zeros(3), descriptors.ultrasound.describe).values
    return float((a * b).sum() / max(np.sqrt((a * a).sum() * (b * b).sum()), 1e-8))


def _box(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The origin and size of a box around two RAS corners. All boxes lie on one lattice, so cropping changes little."""
    origin = np.floor(low / BLOCK) * BLOCK
    return origin, np.maximum(np.ceil((high - origin) / BLOCK).astype(int), 1) * BLOCK


def part_within(volume: Volume, low: np.ndarray, high: np.ndarray) -> Volume:
    """A view on the part of `volume` that covers the RAS box from `low` to `high`; at least 2 voxels a side."""
    corners = transform_points(volume.ras_to_ijk, list(product(*zip(low, high, strict=True))))
    start = np.clip(np.floor(corners.min(0)) - 4, 0, volume.size - 2).astype(int)
    return volume.crop(start, np.clip(np.ceil(corners.max(0)) + 5, start + 2, volume.size).astype(int))
