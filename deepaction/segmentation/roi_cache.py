"""What a mesh agent sees of a user's scan: blocks that are cut as the mesh moves about."""

from functools import cached_property

import numpy as np
from torch import Tensor

from deepaction.backend.roi import Roi
from deepaction.geometry.volume import Volume
from deepaction.segmentation.architecture import LevelSpec
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.preprocessing import filtered

# Margins around the mesh, in reaches. The few far samples that miss a block count as beyond the scan, which is
# nothing new to the agent, and saves cutting it again.
_CUT_MARGIN, _MIN_MARGIN = 1.25, 0.4
_MOST = 0.8  # of the scan


class RoiCache:
    """Points are in the patient's frame."""

    def __init__(self, detected: DetectedScan) -> None:
        self._detected = detected
        self._kept: dict[LevelSpec, tuple[np.ndarray, Roi]] = {}

    def sample(self, points: Tensor, around: np.ndarray, spec: LevelSpec) -> Tensor:
        """`points` lie within the level's reach of the vertices `around`."""
        needed, kept = self._box(around, _MIN_MARGIN * spec.reach_mm), self._kept.get(spec)
        if kept is None or (needed[0] < kept[0][0]).any() or (needed[1] > kept[0][1]).any():
            kept = self._kept[spec] = self._cut(self._box(around, _CUT_MARGIN * spec.reach_mm), spec)
        return kept[1].sample_for(points, spec)

    @cached_property
    def _scan(self) -> Volume:
        return self._detected.scan.transformed(self._detected.pose.ras_to_patient)

    @cached_property
    def _everything(self) -> np.ndarray:
        return np.array([self._scan.corners.min(axis=0), self._scan.corners.max(axis=0)])

    def _box(self, points: np.ndarray, margin_mm: float) -> np.ndarray:
        return np.clip([points.min(axis=0) - margin_mm, points.max(axis=0) + margin_mm], *self._everything)

    def _cut(self, box: np.ndarray, spec: LevelSpec) -> tuple[np.ndarray, Roi]:
        """Rather than most of the scan, all of it: that serves every organ."""
        detected, model = self._detected, self._detected.model

        def cut(part: np.ndarray | None) -> Roi:
            roi = detected.normaliser.extract(self._scan, spec.spacing_mm, part, model.templates.device)
            return filtered(roi, detected.normaliser.window, model.spec.preprocessing)

        if np.diff(box, axis=0).prod() < _MOST * np.diff(self._everything, axis=0).prod():
            return box, cut(box)
        key = tuple(spec.spacing_mm)
        if key not in detected.whole_rois:
            detected.whole_rois[key] = cut(None)
        return self._everything, detected.whole_rois[key]
