"""The first half of a match: both images are checked and described, and the search aligns them rigidly."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.descriptors import DESCRIPTOR_MM, Descriptors
from deepaction.registration.picture import Picture
from deepaction.registration.scores import Described
from deepaction.registration.search import REACH_MM, Placement, search

_PROBE_MM = 40
_MIN_ML, _MAX_SWEEP_ML = 8, 1200
_POINT_ML = DESCRIPTOR_MM**3 / 1000


@dataclass(frozen=True, eq=False)
class Sweep:
    """The ultrasound, described once for all MRIs."""

    picture: Picture
    image: torch.Tensor  # (K, J, I) at 1 mm along RAS
    origin: np.ndarray  # of `image`
    described: Described
    box: tuple[np.ndarray, np.ndarray]  # the RAS corners of its data

    @classmethod
    def of(cls, descriptors: Descriptors, ultrasound: Volume) -> "Sweep":
        """Raises NoMatch for an image that cannot be a sweep."""
        picture = Picture.of(ultrasound, descriptors.mri.enter.weight.device)
        filled = picture.data_points()
        ml = float(picture.layers[1].sum()) * abs(np.linalg.det(picture.ijk_to_ras)) / 1000
        if ml < _MIN_ML or not len(filled):
            raise NoMatch(f"The ultrasound holds {ml:.0f} ml of data, and a match needs {_MIN_ML}: give a wider sweep.")
        if ml > _MAX_SWEEP_ML:
            raise NoMatch(
                f"The ultrasound holds {ml:.0f} ml of data, far more than a sweep: "
                "the MRI and the ultrasound may be swapped, or the background may not be 0."
            )
        low, high = filled.min(0) - DESCRIPTOR_MM, filled.max(0) + DESCRIPTOR_MM
        image, origin = _box(picture, low, high)
        described = Described.of(image, origin, descriptors.ultrasound)
        if int(described.known[::2, ::2, ::2].sum()) * 8 * _POINT_ML < _MIN_ML / 2:
            raise NoMatch("The ultrasound is full of gaps: reconstruct the sweep with hole filling.")
        return cls(picture, image, origin, described, (low, high))


@dataclass(frozen=True, eq=False)
class Alignment:
    """One MRI around the sweep, and its best rigid fit."""

    picture: Picture
    described: Described
    placement: Placement

    @classmethod
    def of(cls, descriptors: Descriptors, mri: Volume, sweep: Sweep) -> "Alignment":
        """Raises NoMatch where there is nothing to compare. Whether the fit is a good one is left to the caller."""
        low, high = sweep.box[0] - REACH_MM, sweep.box[1] + REACH_MM
        picture = Picture.of(part_within(mri, low, high), sweep.image.device, part_of=mri)
        points = picture.data_points()
        points = points[((points > low) & (points < high)).all(axis=1)]
        if len(points) * _POINT_ML < 1:
            raise NoMatch(
                f"The images do not overlap: the MRI has no data within {REACH_MM} mm of the sweep. "
                "Both must be in the patient's coordinates, as the navigation system registered them."
            )
        described = Described.of(*_box(picture, points.min(0), points.max(0) + DESCRIPTOR_MM), descriptors.mri)
        return cls(picture, described, search(sweep.described, described))

    def placed(self, placement: Placement) -> Picture:
        """The MRI in the ultrasound's coordinates."""
        return replace(self.picture, ijk_to_ras=np.linalg.inv(placement.ultrasound_to_mri) @ self.picture.ijk_to_ras)

    def agreements(self, descriptors: Descriptors, sweep: Sweep) -> tuple[float, float]:
        """How well the networks agree on the sweep's middle, and how well when each is shown the other's image."""
        corner, size = self.placement.centre - _PROBE_MM / 2, np.full(3, _PROBE_MM)
        a, b = (picture.cube(corner, size) for picture in (self.placed(self.placement), sweep.picture))
        return _agreement(descriptors, mri=a, sweep=b), _agreement(descriptors, mri=b, sweep=a)


def _agreement(descriptors: Descriptors, mri: torch.Tensor, sweep: torch.Tensor) -> float:
    """The cosine between the descriptors of two aligned cubes."""
    a, b = Described.of(mri, np.zeros(3), descriptors.mri), Described.of(sweep, np.zeros(3), descriptors.ultrasound)
    return float(torch.cosine_similarity(a.values.flatten(), b.values.flatten(), dim=0))


def _box(picture: Picture, low: np.ndarray, high: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    """The image between two RAS corners, and its origin. All boxes lie on one lattice, so cropping changes little."""
    origin = np.floor(low / 4) * 4
    return picture.cube(origin, np.maximum(np.ceil((high - origin) / 4).astype(int), 1) * 4), origin


def part_within(volume: Volume, low: np.ndarray, high: np.ndarray) -> Volume:
    """A view that holds an RAS box, as far as the volume does; at least 2 voxels a side."""
    corners = transform_points(volume.ras_to_ijk, list(product(*zip(low, high, strict=True))))
    start = np.clip(np.floor(corners.min(0)) - 4, 0, volume.size - 2).astype(int)
    return volume.crop(start, np.clip(np.ceil(corners.max(0)) + 5, start + 2, volume.size).astype(int))
