"""What the locator makes of a whole scan: what it is, whether its header is right, and where the organs lie."""

from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from deepaction.agent.block import Block
from deepaction.agent.diagnosis import require_grey_values, require_hounsfield_units, stated_modality
from deepaction.agent.locator import AXES, Findings
from deepaction.agent.model import Model
from deepaction.agent.preprocessing import Greys
from deepaction.errors import InputError, OrganNotFound
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.organs import not_found

# Set on the training scans and crops of them.
_FLIPPED_ABOVE, _PRESENT_ABOVE = 0.15, 0.8
_USUAL_DOUBT, _FAR_SURER = 2.2, 0.75
_STRETCHED_ABOVE = 0.25  # log
_FAT_BELOW_HU = -30


class Survey:
    def __init__(self, model: Model, scan: Volume, modality: str | None = None) -> None:
        """`modality` is the user's word on what the scan is, and overrules its header and the locator."""
        self.model, self.scan = model, scan
        self._stated, self._vouched_for = stated_modality(scan, modality), modality is not None
        if self._stated not in (None, *model.spec.modalities):
            raise InputError(f"The scan's modality is {self._stated}, and this model can segment CT only.")

    @cached_property
    def greys(self) -> Greys:
        return Greys.of(self.scan, self.model.spec.window, self.model.spec.preprocessing)

    @cached_property
    def findings(self) -> Findings:
        return self.model.locator.find(self._overview)

    @property
    def modality(self) -> str:
        """CT or MR."""
        if self._stated or self.greys.tissue is None:
            return self._stated or "CT"
        return max(("CT", "MR"), key=self.findings.modality.__getitem__)

    @property
    def has_negative_values(self) -> bool:
        """Fat and air are negative in Hounsfield units, so a scan without such values is in none."""
        return (float(self._overview.values.min()) if self.greys.tissue is None else self.greys.dark) < _FAT_BELOW_HU

    @property
    def suits_the_model(self) -> bool:
        if self.greys.tissue is None:
            return self.has_negative_values and self.findings.modality["CT"] >= 0.5
        return self.findings.modality["other"] < 0.5

    @property
    def notices(self) -> tuple[str, ...]:
        if self.greys.tissue is not None and self.modality == "CT" and not self.has_negative_values:
            return (
                "The scan looks like a CT, but is not in Hounsfield units. The original would give a better result.",
            )
        return ()

    def centre_of(self, organ: str) -> np.ndarray:
        """Raises if the scan is not one to segment, or lacks the organ."""
        if self._objection:
            raise type(self._objection)(str(self._objection).format(organ=organ.replace("_", " ")))
        number = self.model.spec.located.index(organ)
        if self.findings.present[number] < _PRESENT_ABOVE:
            raise not_found([organ])
        return self.findings.centres[number]

    @cached_property
    def _overview(self) -> Block:
        return self.greys.cut(self.scan, self.model.spec.locator.voxel_mm, device=self.model.templates.device)

    @cached_property
    def _objection(self) -> InputError | OrganNotFound | None:
        try:
            self._check()
        except (InputError, OrganNotFound) as error:
            return error
        return None

    def _check(self) -> None:
        require_grey_values(self.scan)
        if self.greys.tissue is None or not self.has_negative_values:
            require_hounsfield_units(self.scan, is_ct=self._stated == "CT" and self.greys.tissue is None)
        if self._vouched_for:
            return
        if np.allclose(self.scan.spacing, 1, atol=1e-4) and np.abs(self.findings.stretch).max() > _STRETCHED_ABOVE:
            raise InputError(
                "The scan's spacing seems to be lost: its header says 1 x 1 x 1 mm, and the anatomy does not fit that. "
                "Set the true spacing, or export the scan again."
            )
        if not self.suits_the_model:
            if self.greys.tissue is None and not self.has_negative_values:
                raise InputError("The scan is not a CT in Hounsfield units, which is all this model can segment.")
            raise OrganNotFound(
                "No {organ} found: the scan does not look like a CT or MRI of the trunk. "
                "PET, SPECT and ultrasound cannot be segmented."
            )
        if swapped := self._swapped_sides():
            raise InputError(f"The scan's header seems to swap {', and '.join(swapped)}: correct its orientation.")

    def _swapped_sides(self) -> list[str]:
        seen = self.findings
        swapped = [sides for sides, chance in zip(AXES, seen.flipped, strict=True) if chance > _FLIPPED_ABOVE]
        if not swapped and seen.doubt.min() > _USUAL_DOUBT:
            # The locator cannot always tell a mirrored body, but it is surer the right way round.
            for signs in list(product((1, -1), repeat=3))[1:]:
                mirrored = replace(self._overview, ijk_to_ras=affine(np.diag(signs)) @ self._overview.ijk_to_ras)
                other = self.model.locator.find(mirrored)
                if other.flipped.max() < _FLIPPED_ABOVE and other.doubt.min() < seen.doubt.min() - _FAR_SURER:
                    return [sides for sides, sign in zip(AXES, signs, strict=True) if sign < 0]
        return swapped
