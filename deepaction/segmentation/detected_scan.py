"""A scan with the detector's results: its modality, whether its header is right, and where its organs are."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from deepaction.backend.roi import Roi
from deepaction.errors import InputError, OrganNotFound
from deepaction.geometry.volume import FAT_BELOW_HU, Volume
from deepaction.organs import not_found, spoken
from deepaction.segmentation.detection import Detections, OrganDetection, detect
from deepaction.segmentation.input_checks import require_grey_values, require_hounsfield_units, stated_modality
from deepaction.segmentation.model import Model
from deepaction.segmentation.pose import Pose
from deepaction.segmentation.preprocessing import IntensityNormaliser

_MIN_THICKNESS_MM = 20.0  # the detector learns from slabs a little thicker than this
_POSSIBLE = 0.2  # from this probability on, the user is told
_ADULT_SCALES = (0.8, 1.35)  # with their spacing lost, the validation CTs seem 0.58 to 0.77 of an adult's size
_TO_INSIST = "If the header is right, state the modality or place the template by hand."


class DetectedScan:
    """Shared by all agents on one scan, so that the detector runs once, when it is first needed."""

    def __init__(self, model: Model, scan: Volume, modality: str | None = None) -> None:
        """A stated `modality` overrides the detector's. A header that looks wrong is then no error."""
        self.model, self.scan = model, scan
        self._stated, self._insisted = stated_modality(scan, modality), modality is not None
        self._is_accepted, self._reads_hounsfield = False, model.spec.preprocessing == "window"
        self.whole_rois: dict[tuple[float, ...], Roi] = {}  # by their spacing, for all agents on this scan
        if self._stated not in (None, *model.spec.modalities):
            raise InputError(f"The scan's modality is {self._stated}, and this model can segment CT only.")

    @cached_property
    def normaliser(self) -> IntensityNormaliser:
        return IntensityNormaliser.of(self.scan, self.model.spec.window, self.model.spec.preprocessing)

    @cached_property
    def detections(self) -> Detections:
        model = self.model.with_detector()
        assert model.detector is not None
        normaliser = (
            self.normaliser
            if model is self.model
            else IntensityNormaliser.of(self.scan, model.spec.window, model.spec.preprocessing)
        )
        return detect(model.detector, model.spec.located, self.scan, normaliser)

    @cached_property
    def pose(self) -> Pose:
        return self.detections.pose

    @property
    def modality(self) -> str:
        """CT or MR."""
        if self._stated or self._reads_hounsfield:
            return self._stated or "CT"
        return max(("CT", "MR"), key=self.detections.modality.__getitem__)

    @cached_property
    def has_negative_values(self) -> bool:
        """Fat and air are negative in Hounsfield units, so a scan without such values is in none."""
        sparse = self.scan.array[tuple(slice(None, None, max(n // 40, 1)) for n in self.scan.array.shape)]
        return bool((sparse < FAT_BELOW_HU).any())

    @property
    def is_ct_in_hounsfield_units(self) -> bool:
        return self.has_negative_values and self.detections.modality["CT"] >= 0.5

    def detection_of(self, organ: str) -> OrganDetection:
        """A model of format 1 uses the shipped detector, unless that does not know the organ or the anatomy."""
        if self.model.locator is not None and not (organ in self.detections.organs and self.detections.any_organ):
            return self._format_1_detections[organ]
        return self.detections.organs.get(organ, OrganDetection(0.0, np.zeros(3)))

    @property
    def is_in_doubt(self) -> bool:
        """Whether the scan would be refused, had the user not insisted or placed the template."""
        return self._has_lost_spacing or self.pose.is_misoriented or self._is_neither

    @property
    def notices(self) -> tuple[str, ...]:
        """What was assumed about the scan, for every result on it."""
        notices, probabilities = [], self.detections.modality
        may_be_ct = self.modality == "CT" or (not self._stated and probabilities["CT"] > _POSSIBLE)
        if may_be_ct and not self._reads_hounsfield and not self.has_negative_values:
            verb = "looks like" if self.modality == "CT" else "may be"
            notices.append(f"The scan {verb} a CT, but is not in Hounsfield units. The original would do better.")
        if self.modality == "MR" and self.is_ct_in_hounsfield_units:
            notices.append("The scan was taken for an MRI, as stated, but it looks like a CT.")
        if self._is_neither or (self._reads_hounsfield and probabilities["CT"] < _POSSIBLE):
            notices.append(f"The scan was taken for {self.modality}, but it does not look like that.")
        if self._has_lost_spacing:
            notices.append("The anatomy does not fit the header's voxels of 1 x 1 x 1 mm: the volumes may be wrong.")
        elif self._has_unit_spacing:
            notices.append("The header's voxels are 1 x 1 x 1 mm. If the true spacing was lost, the volumes are wrong.")
        if self.pose.is_misoriented:
            notices.append(f"The scan's header seems to {self._misorientation}. The anatomy was segmented as it lies.")
        if self.pose.is_mirrored:
            notices.append("As in situs inversus, an organ named left or right is the one on that side of the patient.")
        return (*notices, *filter(None, [self.model.backend.notice]))

    def require_usable_values(self) -> None:
        """The checks that apply even if the user places the template."""
        require_grey_values(self.scan)
        if self._stated == "CT" or self._reads_hounsfield:
            require_hounsfield_units(self.scan, is_ct=self._stated == "CT" and self._reads_hounsfield)
        elif not self._stated and not self._is_neither and not self._is_surely_mri:
            require_hounsfield_units(self.scan, is_ct=False)

    def require_suitable(self, organs: Sequence[str]) -> None:
        """Raises, with the cause, if no automatic result for these organs could be trusted."""
        if self._is_accepted:
            return
        self.require_usable_values()
        if self._has_lost_spacing and not self._insisted:
            raise InputError(
                "The scan's spacing seems to be lost: its header says 1 x 1 x 1 mm, and the anatomy does not fit that. "
                "Set the true spacing, or export the scan again."
            )
        if self._is_too_thin or (self._is_neither and not self._stated):
            raise self.not_found(organs)
        if self._reads_hounsfield and not self.has_negative_values and not self._insisted:
            raise InputError("The scan is not a CT in Hounsfield units, which is all this model can segment.")
        if self.pose.is_misoriented and not self._insisted:
            raise InputError(
                f"The scan's header seems to {self._misorientation}: correct its orientation. {_TO_INSIST}"
            )
        self._is_accepted = True

    def not_found(self, organs: Sequence[str]) -> OrganNotFound:
        """The error to raise for these organs, with its causes."""
        return OrganNotFound(" ".join([str(not_found(organs)), *self.causes(organs)]))

    def causes(self, missing: Sequence[str]) -> tuple[str, ...]:
        """Why these organs were not found, where that is known."""
        unknown = [organ for organ in missing if organ not in self.model.spec.located]
        if unknown:  # the multi-modal model was chosen, and lacks an organ of the CT models
            only_ct = f"The {' and '.join(map(spoken, unknown))} can be segmented only in a CT in Hounsfield units."
            return *self.causes([organ for organ in missing if organ not in unknown]), only_ct
        if not missing:
            return ()
        if self._is_too_thin:
            axis = self._thinnest_axis
            count, mm = self.scan.size[axis], self.scan.size[axis] * self.scan.spacing[axis]
            return (f"It has too few slices: {count}, which span only {mm:.0f} mm.",)
        if self._is_neither:
            return ("It does not look like a CT or MRI of the trunk. PET, SPECT and ultrasound cannot be segmented.",)
        if not self.detections.any_organ and not any(self.detection_of(x).is_found for x in self.model.spec.located):
            known = ", ".join(map(spoken, self.model.spec.located))
            return (f"It does not look like a CT or MRI of the trunk, or it ends before any of these: {known}.",)
        faint = [
            organ for organ in missing if (one := self.detection_of(organ)).probability > _POSSIBLE and one.cut > 0.5
        ]
        return tuple(f"If the {spoken(organ)} is at the scan's edge, too little of it is in view." for organ in faint)

    @cached_property
    def _format_1_detections(self) -> dict[str, OrganDetection]:
        assert self.model.locator is not None
        scan = self.scan.transformed(self.pose.ras_to_patient)
        centres, probabilities = self.model.locator.search(
            self.normaliser.extract(scan, self.model.locator.spec.voxel_mm, None, self.model.backend)
        )
        found = map(OrganDetection, probabilities.tolist(), centres @ self.pose.linear.T)
        return dict(zip(self.model.spec.located, found, strict=True))

    @property
    def _is_neither(self) -> bool:
        """A model of format 1 may be for anatomy that the shipped detector does not know."""
        return self.detections.modality["neither"] > 0.5 and (self.model.locator is None or not self._locates_any)

    @property
    def _is_surely_mri(self) -> bool:
        """With fat suppressed, an MRI's tissues can be as alike as a CT's."""
        return self.detections.modality["MR"] > 0.9 and self.detections.any_organ

    @property
    def _locates_any(self) -> bool:
        return any(one.is_found for one in self._format_1_detections.values())

    @property
    def _has_unit_spacing(self) -> bool:
        return np.allclose(self.scan.spacing, 1, atol=1e-4)

    @property
    def _has_lost_spacing(self) -> bool:
        is_adult = _ADULT_SCALES[0] < self.pose.scale < _ADULT_SCALES[1]
        return self._has_unit_spacing and not self._is_neither and (self.detections.stretched > 0.5 or not is_adult)

    @property
    def _misorientation(self) -> str:
        return f"swap {', and '.join(self.pose.swapped_axes)}" if self.pose.swapped_axes else "mirror the patient"

    @property
    def _thinnest_axis(self) -> int:
        return int(np.argmin(self.scan.size * self.scan.spacing))

    @property
    def _is_too_thin(self) -> bool:
        return bool((self.scan.size * self.scan.spacing).min() < _MIN_THICKNESS_MM * self.pose.scale)
