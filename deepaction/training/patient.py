"""One labelled scan, prepared for training."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import Roi
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.truth import Truth

_LABEL_POINTS = 2000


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

    def points_in(self, organ: str) -> Tensor:
        """(M, 3) points spread evenly through the organ."""
        mask = self.masks[organ]
        ijk = np.argwhere(mask.array)[:, ::-1]
        chosen = np.linspace(0, len(ijk) - 1, _LABEL_POINTS).astype(int)
        return torch.from_numpy(transform_points(mask.ijk_to_ras, ijk[chosen])).float()

    def blocks(self, organ: str, voxel_mm: float | np.ndarray, margin_mm: float) -> tuple[Roi, Tensor]:
        """The scan around the organ, and at the same voxels the signed distance to it."""
        truth = self.truths[organ]
        box = np.array([truth.surface.amin(0) - margin_mm, truth.surface.amax(0) + margin_mm])
        roi = self.normaliser.extract(self.scan, voxel_mm, box)
        return roi, truth.distance.interpolate(roi.positions())
