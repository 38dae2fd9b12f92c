"""What the locator and the inspector make of a scan: what it is, whether its header is right, where its organs lie."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepaction.agent.block import Block
from deepaction.agent.diagnosis import require_grey_values, require_hounsfield_units, stated_modality
from deepaction.agent.inspector import AXES, MODALITIES
from deepaction.agent.model import Model
from deepaction.agent.preprocessing import Greys
from deepaction.errors import InputError, OrganNotFound
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import FAT_BELOW_HU, Volume
from deepaction.organs import not_found

ABSENT, LIKELY, CERTAIN = 0.005, 0.6, 0.9  # chances that an organ is there

# Set on the training scans, their crops, and those scans with wrong headers.
_PRESENT_ABOVE, _FLIPPED_ABOVE, _STRETCHED_ABOVE = 0.5, 0.7, 0.15
_COARSE_MM = 2.5
_LOST_SPACING = (
    "The scan's spacing seems to be lost: its header says 1 x 1 x 1 mm, and the anatomy does not fit that. "
    "Set the true spacing, or export the scan again."
)


class Findings(NamedTuple):
    """On each of O organs, and on the scan. All but the centres are probabilities."""

    centres: np.ndarray  # (O, 3)
    present: np.ndarray  # (O,)
    modalities: np.ndarray  # (3,) for each of MODALITIES
    flipped: np.ndarray  # (3,) for each of AXES
    stretched: np.ndarray

    @property
    def modality(self) -> dict[str, float]:
        return dict(zip(MODALITIES, self.modalities, strict=True))


class Survey:
    def __init__(self, model: Model, scan: Volume, modality: str | None = None) -> None:
        """`modality` is the user's word on what the scan is, and overrules its header and the locator."""
        self.model, self.scan = model, scan
        self._stated, self._vouched_for = stated_modality(scan, modality), modality is not None
        self._has_passed, self._reads_hounsfield = False, model.spec.preprocessing == "window"
        self.whole_blocks: dict[tuple[float, ...], Block] = {}  # by their spacing, for all agents on this scan
        if self._stated not in (None, *model.spec.modalities):
            raise InputError(f"The scan's modality is {self._stated}, and this model can segment CT only.")

    @cached_property
    def greys(self) -> Greys:
        return Greys.of(self.scan, self.model.spec.window, self.model.spec.preprocessing)

    @cached_property
    def findings(self) -> Findings:
        return self._findings_in(self._overview)

    @property
    def modality(self) -> str:
        """CT or MR."""
        if self._stated or self._reads_hounsfield:
            return self._stated or "CT"
        return max(("CT", "MR"), key=self.findings.modality.__getitem__)

    @property
    def has_negative_values(self) -> bool:
        """Fat and air are negative in Hounsfield units, so a scan without such values is in none."""
        return (float(self._overview.values.min()) if self._reads_hounsfield else self.greys.dark) < FAT_BELOW_HU

    @property
    def suits_the_model(self) -> bool:
        if self._reads_hounsfield:
            return self.has_negative_values and self.findings.modality["CT"] >= 0.5
        if self._may_be_emission:
            return self.findings.modality["MR"] > 0.9
        return self.findings.modality["other"] < 0.5

    @property
    def notices(self) -> tuple[str, ...]:
        notices = []
        if not self._reads_hounsfield and self.modality == "CT" and not self.has_negative_values:
            notices.append("The scan looks like a CT, but is not in Hounsfield units. The original would do better.")
        if self._has_unit_spacing:
            notices.append("The header's voxels are 1 x 1 x 1 mm. If the true spacing was lost, the volumes are wrong.")
        return tuple(notices)

    def sighting(self, organ: str) -> tuple[np.ndarray, float]:
        """The organ's centre, and the chance that it is there."""
        number = self.model.spec.located.index(organ)
        return self.findings.centres[number], float(self.findings.present[number])

    @torch.inference_mode()
    def chance_at(self, organ: str, centre: np.ndarray) -> float:
        """That the organ lies around another place than the locator's."""
        inspector, overview = self.model.inspector, self._overview
        cubes = inspector.observe(overview.sample, overview.clamp(overview.values.new_tensor(centre[None])))
        number = torch.tensor([self.model.spec.located.index(organ)], device=cubes.device)
        return float(inspector(cubes, number).present.sigmoid())

    def require_usable_values(self) -> None:
        """What holds even where the user places the template."""
        require_grey_values(self.scan)
        may_be_ct = self.modality == "CT" or not (self._stated or self.suits_the_model)
        if may_be_ct and not self._may_be_emission:
            require_hounsfield_units(self.scan, is_ct=self._stated == "CT" and self._reads_hounsfield)

    def require_suitable(self, organs: Sequence[str]) -> None:
        """Raises, with the cause, if no result for these organs could be trusted."""
        if not self._has_passed:
            self.require_usable_values()
            if not self._vouched_for:
                self._require_usual_anatomy(organs)
            self._has_passed = True

    def require_likely_sizes(self, ratios: Sequence[float]) -> None:
        """`ratios` are the organs' volumes over their templates'. They show a lost spacing that the shapes do not."""
        if self._has_unit_spacing and not self._vouched_for and (max(ratios) < 0.3 or min(ratios) > 4):
            raise InputError(_LOST_SPACING)

    @property
    def _may_be_emission(self) -> bool:
        """Voxels as large as those of PET and SPECT."""
        return self.scan.spacing.min() > _COARSE_MM and not self._stated and not self.has_negative_values

    @property
    def _has_unit_spacing(self) -> bool:
        return np.allclose(self.scan.spacing, 1, atol=1e-4)

    @cached_property
    def _overview(self) -> Block:
        return self.greys.cut(self.scan, self.model.spec.locator.voxel_mm, device=self.model.templates.device)

    def _require_usual_anatomy(self, organs: Sequence[str]) -> None:
        if self._has_unit_spacing and self.findings.stretched > _STRETCHED_ABOVE:
            raise InputError(_LOST_SPACING)
        if not self.suits_the_model:
            if self._reads_hounsfield and not self.has_negative_values:
                raise InputError("The scan is not a CT in Hounsfield units, which is all this model can segment.")
            raise OrganNotFound(
                f"{not_found(organs)} It does not look like a CT or MRI of the trunk. "
                "PET, SPECT and ultrasound cannot be segmented."
            )
        if (flipped := self.findings.flipped > _FLIPPED_ABOVE).any():
            # A pelvis or a chest says little about its sides. The header is to blame only if mirroring helps.
            mirror = affine(np.diag(1 - 2 * flipped))
            mirrored = self._findings_in(replace(self._overview, ijk_to_ras=mirror @ self._overview.ijk_to_ras))
            if max(mirrored.present[self.model.spec.located.index(organ)] for organ in organs) < _PRESENT_ABOVE:
                raise not_found(organs)
            swapped = ", and ".join(AXES[n] for n in np.flatnonzero(flipped))
            raise InputError(f"The scan's header seems to swap {swapped}: correct its orientation.")

    def _findings_in(self, overview: Block) -> Findings:
        return Findings(*(part.cpu().numpy().astype(float) for part in survey(self.model, overview)))


@torch.inference_mode()
def survey(model: Model, overview: Block) -> tuple[Tensor, ...]:
    """The parts of Findings, still on the device."""
    centres = model.locator.search(overview)
    cubes = model.inspector.observe(overview.sample, overview.clamp(centres))
    organs = torch.arange(len(centres), device=centres.device).repeat(4)
    verdict = model.inspector(torch.cat([cubes, cubes.flip(-1), cubes.flip(-2), cubes.flip(-3)]), organs)
    present, modality, flipped, stretched = (logits.unflatten(0, (4, -1)) for logits in verdict)
    # An axis counts as flipped if the scan looks more so than its mirror image does.
    flipped = flipped[0].mean(0) - flipped[1:].mean(1).diagonal()
    return (
        centres,
        present[0].sigmoid(),
        modality[0].mean(0).softmax(0),
        flipped.sigmoid(),
        stretched[0].mean().sigmoid(),
    )
