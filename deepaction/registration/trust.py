"""Refusing images whose match is weak, is as good the wrong way round, or differs between the MRIs."""

from collections.abc import Sequence

import numpy as np
import torch

from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.alignment import Alignment, Sweep, part_within
from deepaction.registration.match import Match
from deepaction.registration.model import ShiftModel
from deepaction.registration.search import REACH_MM, RIVAL_MM, Placement

_ALIKE_LEADS = 0.5  # a true pair may pass both ways too, but far more weakly the wrong way round
_MIDDLE_MM = 25


@torch.no_grad()
def trusted_match(model: ShiftModel, mris: Sequence[Volume], ultrasound: Volume) -> Match:
    """Raises NoMatch unless one MRI matches clearly, and every other one fits best at the same place."""
    sweep, alignments = Sweep.of(model.descriptors, ultrasound), []
    for number, mri in enumerate(mris, 1):
        try:
            alignments.append(Alignment.of(model.descriptors, mri, sweep))
            _require_two_modalities(model, alignments[-1], sweep, mri, ultrasound)
        except NoMatch as refusal:
            raise NoMatch(f"MRI {number}: {refusal}" if len(mris) > 1 else str(refusal)) from None
    match = Match.of(sweep, alignments)
    if (strength := model.spec.calibration.confidence(match.placement.lead)) < 1:
        raise NoMatch(
            f"The match is not to be trusted: no fit within {REACH_MM} mm stands out (the best has "
            f"{np.floor(100 * strength):.0f} % of the strength needed). Check that both images are of "
            "this patient, not swapped or mirrored, and that the sweep shows sulci."
        )
    for number, alignment in enumerate(alignments, 1):
        own = transform_points(alignment.placement.ultrasound_to_mri, match.placed)
        if (apart := np.linalg.norm(own - match.anchors, axis=1).mean()) > RIVAL_MM / 2:
            raise NoMatch(
                f"The MRIs disagree: MRI {number} fits the sweep {apart:.0f} mm from where the clearest one does. "
                "Check that it is of this patient and registered to the others, or leave it out."
            )
    return match


def _require_two_modalities(
    model: ShiftModel, alignment: Alignment, sweep: Sweep, mri: Volume, ultrasound: Volume
) -> None:
    """Refuse images that are swapped or of one kind. Only a doubtful pair pays for the search the other way round."""
    least, lead = model.spec.calibration.least_lead, alignment.placement.lead
    forwards, backwards = alignment.agreements(model.descriptors, sweep)
    if lead >= least and backwards <= 0.8 * forwards:
        return
    reverse = match_lead(model, mri=ultrasound, ultrasound=mri)
    if lead >= least and abs(backwards - forwards) < 0.1 * forwards:
        leads = (lead, reverse) if reverse else _leads_of_middles(model, alignment.placement, mri, ultrasound)
        if min(leads) >= max(least, _ALIKE_LEADS * max(leads)):
            raise NoMatch(
                "The two images seem to be of the same kind: they match well either way round. "
                "Give one MRI and one ultrasound sweep."
            )
    if reverse >= max(least, lead):
        raise NoMatch("The MRI and the ultrasound are swapped: they match the other way round.")


@torch.no_grad()
def match_lead(model: ShiftModel, mri: Volume, ultrasound: Volume) -> float:
    """How clearly the best rigid fit stands out; 0 where there is nothing to compare."""
    try:
        return Alignment.of(model.descriptors, mri, Sweep.of(model.descriptors, ultrasound)).placement.lead
    except NoMatch:
        return 0.0


def _leads_of_middles(model: ShiftModel, placement: Placement, mri: Volume, ultrasound: Volume) -> tuple[float, float]:
    """Either way round, on the same small box: a whole head is too large to stand for a sweep."""
    middles = transform_points(placement.ultrasound_to_mri, placement.centre), placement.centre
    a, b = (
        part_within(image, middle - _MIDDLE_MM, middle + _MIDDLE_MM)
        for image, middle in zip((mri, ultrasound), middles, strict=True)
    )
    return match_lead(model, mri=a, ultrasound=b), match_lead(model, mri=b, ultrasound=a)
