"""Checking both images, computing their features, and aligning them rigidly."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.descriptors import DESCRIPTOR_MM, DescriptorNetworks, FeatureMap
from deepaction.registration.resampling import ResampledImage
from deepaction.registration.search import REACH_MM, Placement, search

_PROBE_MM = 40
_MIN_ML, _MAX_SWEEP_ML = 8, 1200
_POINT_ML = DESCRIPTOR_MM**3 / 1000


@dataclass(frozen=True, eq=False)
class Sweep:
    """The ultrasound and its features, which all MRIs share."""

    resampled: ResampledImage
    image: torch.Tensor  # (K, J, I) at 1 mm along RAS
    origin: np.ndarray  # of `image`
    features: FeatureMap
    box: tuple[np.ndarray, np.ndarray]  # the RAS corners of its data

    @classmethod
    def of(cls, descriptors: DescriptorNetworks, ultrasound: Volume) -> "Sweep":
        """Raises NoMatch for an image with too little or too much data to be a sweep."""
        resampled = ResampledImage.of(ultrasound, descriptors.mri.enter.weight.device)
        filled = resampled.data_points()
        ml = float(resampled.layers[1].sum()) * abs(np.linalg.det(resampled.ijk_to_ras)) / 1000
        if ml < _MIN_ML or not len(filled):
            raise NoMatch(f"The ultrasound holds {ml:.0f} ml of data, and a match needs {_MIN_ML}: give a wider sweep.")
        if ml > _MAX_SWEEP_ML:
            raise NoMatch(
                f"The ultrasound holds {ml:.0f} ml of data, far more than a sweep: "
                "the MRI and the ultrasound may be swapped, or the background may not be 0."
            )
        low, high = filled.min(0) - DESCRIPTOR_MM, filled.max(0) + DESCRIPTOR_MM
        image, origin = _box(resampled, low, high)
        features = FeatureMap.of(image, origin, descriptors.ultrasound)
        if int(features.known[::2, ::2, ::2].sum()) * 8 * _POINT_ML < _MIN_ML / 2:
            raise NoMatch("The ultrasound is full of gaps: reconstruct the sweep with hole filling.")
        return cls(resampled, image, origin, features, (low, high))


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
        resampled = ResampledImage.of(part_within(mri, low, high), sweep.image.device, part_of=mri)
        points = resampled.data_points()
        points = points[((points > low) & (points < high)).all(axis=1)]
        if len(points) * _POINT_ML < 1:
            raise NoMatch(
                f"The images do not overlap: the MRI has no data within {REACH_MM} mm of the sweep. "
                "Both must be in the patient's coordinates, as the navigation system registered them."
            )
        features = FeatureMap.of(*_box(resampled, points.min(0), points.max(0) + DESCRIPTOR_MM), descriptors.mri)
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


def _agreement(descriptors: DescriptorNetworks, mri: torch.Tensor, sweep: torch.Tensor) -> float:
    """The cosine similarity between the features of two aligned cubes."""
    a, b = FeatureMap.of(mri, np.zeros(3), descriptors.mri), FeatureMap.of(sweep, np.zeros(3), descriptors.ultrasound)
    return float(torch.cosine_similarity(a.values.flatten(), b.values.flatten(), dim=0))


def _box(resampled: ResampledImage, low: np.ndarray, high: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    """The image between two RAS corners, and its origin. All boxes lie on one lattice, so cropping changes little."""
    origin = np.floor(low / 4) * 4
    return resampled.cube(origin, np.maximum(np.ceil((high - origin) / 4).astype(int), 1) * 4), origin


def part_within(volume: Volume, low: np.ndarray, high: np.ndarray) -> Volume:
    """A view on the part of `volume` that covers the RAS box from `low` to `high`; at least 2 voxels a side."""
    corners = transform_points(volume.ras_to_ijk, list(product(*zip(low, high, strict=True))))
    start = np.clip(np.floor(corners.min(0)) - 4, 0, volume.size - 2).astype(int)
    return volume.crop(start, np.clip(np.ceil(corners.max(0)) + 5, start + 2, volume.size).astype(int))
