"""One labelled scan, prepared for training."""

import hashlib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.geometry.volume import Volume
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.truth import Truth


class OrganRoi(NamedTuple):
    """The scan around an organ."""

    values: Tensor
    distance: Tensor  # signed, to the organ, in mm
    neighbours: Tensor  # each voxel's number among the other labelled organs, or 0
    ijk_to_ras: np.ndarray


@dataclass(eq=False)
class Patient:
    name: str
    scan: Volume
    normaliser: IntensityNormaliser
    masks: dict[str, Volume]  # cropped; an organ that is missing here is unlabelled, not absent
    truths: dict[str, Truth] = field(default_factory=dict)  # of the organs to segment
    fits: dict[str, Tensor] = field(default_factory=dict)  # each of their templates, fitted to its truth
    absent: tuple[str, ...] = ()  # organs that are known not to be in the scan
    source: object = None  # changes when its files do

    @cached_property
    def modality(self) -> str:
        """Fat and air are negative in a CT, and nothing is in an MRI."""
        return self.scan.modality or ("CT" if np.nanmin(self.scan.array) < -20 else "MR")

    def is_named(self, pattern: str) -> bool:
        return fnmatchcase(self.name, pattern)

    def label_key(self, organ: str) -> str:
        """Changes when the organ's label, or the scan's grid, does."""
        mask = self.masks[organ]
        parts = np.array([mask.array.shape, self.scan.array.shape]), mask.array, mask.ijk_to_ras, self.scan.ijk_to_ras
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def organ_roi(self, organ: str, voxel_mm: float | np.ndarray, margin_mm: float) -> OrganRoi:
        """The organ's bounding box with a margin, at about `voxel_mm`, as the normaliser gives its values."""
        truth = self.truths[organ]
        box = np.array([truth.surface.amin(0) - margin_mm, truth.surface.amax(0) + margin_mm])
        roi = self.normaliser.extract(self.scan, voxel_mm, box, CPU)
        neighbours, size = torch.zeros(roi.values.shape, dtype=torch.uint8), np.array(roi.values.shape[::-1])
        for number, mask in enumerate((mask for name, mask in self.masks.items() if name != organ), 1):
            shares = Roi(torch.from_numpy(mask.array).float(), mask.ijk_to_ras).resampled(roi.ijk_to_ras, size)
            neighbours.masked_fill_(shares > 0.5, number)
        # Half precision, because training keeps these for every organ of every patient.
        return OrganRoi(
            roi.values.half(), truth.distance.interpolate(roi.positions()).half(), neighbours, roi.ijk_to_ras
        )
