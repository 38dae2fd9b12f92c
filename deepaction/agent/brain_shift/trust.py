"""Refusing a pair of images whose match is weak, or is as good the wrong way round."""

import numpy as np

from deepaction.agent.brain_shift.match import Match, match_images, part_within
from deepaction.agent.brain_shift.model import ShiftModel
from deepaction.agent.brain_shift.search import REACH_MM
from deepaction.errors import NoMatch
from deepaction.geometry.volume import Volume

_ALIKE_LEADS = 0.5  # a true pair may pass both ways too, but far more weakly the wrong way round
_MIDDLE_MM = 25


def trusted_match(model: ShiftModel, mri: Volume, ultrasound: Volume) -> Match:
    least = model.spec.calibration.least_lead
    match = match_images(model.descriptors, mri, ultrasound)
    lead = match.placement.lead
    if lead >= least and not match.may_be_swapped:
        return match
    reverse = _lead(model, mri=ultrasound, ultrasound=mri)
    if match.may_be_alike and lead >= least:
        leads = (lead, reverse) if reverse else _leads_of_middles(model, match, mri, ultrasound)
        if min(leads) >= max(least, _ALIKE_LEADS * max(leads)):
            raise NoMatch(
                "The two images seem to be of the same kind: they match well either way round. "
                "Give one MRI and one ultrasound sweep."
            )
    if reverse >= max(least, lead):
        raise NoMatch("The MRI and the ultrasound are swapped: they match the other way round.")
    if lead >= least:
        return match
    raise NoMatch(
        f"The match is not to be trusted: no fit within {REACH_MM} mm stands out (confidence "
        f"{np.floor(100 * lead / least) / 100:.2f}, and 1 is needed). Check that both images are of "
        "this patient, not swapped or mirrored, and that the sweep shows sulci."
    )


def _lead(model: ShiftModel, mri: Volume, ultrasound: Volume) -> float:
    """0 where there is nothing to compare."""
    try:
        return match_images(model.descriptors, mri, ultrasound).placement.lead
    except NoMatch:
        return 0.0


def _leads_of_middles(model: ShiftModel, match: Match, mri: Volume, ultrasound: Volume) -> tuple[float, float]:
    """Either way round, on the same small box: a whole head is too large to stand for a sweep."""
    a, b = (
        part_within(image, points.mean(0) - _MIDDLE_MM, points.mean(0) + _MIDDLE_MM)
        for image, points in ((mri, match.anchors), (ultrasound, match.placed))
    )
    return _lead(model, mri=a, ultrasound=b), _lead(model, mri=b, ultrasound=a)
