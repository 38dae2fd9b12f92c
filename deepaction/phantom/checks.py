"""Whether a phantom's labels can be the organs that they are said to be."""

from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.organs import spoken
from deepaction.phantom.phantom import PhantomOrgan, inside_points

# Set on the training patients' labels. They pass all but a spleen of 3 l and kidneys of 10 ml.
_SIZES, _MIN_IF_CUT = (0.15, 5.0), 0.05  # times the template's volume
_MIN_DICE, _MIN_DICE_IF_CUT = 60, 55  # with the template, stretched to the same spread along each axis
_MAX_STRETCH = 2.8  # along one axis, against another
# These lie on one side and are of one size. A true one fits the other's template better by 1 point of Dice at most.
_LOOK_ALIKES, _MAX_DICE_GAIN = {"spleen": "left_kidney", "left_kidney": "spleen"}, 5
_USUAL_CENTRES = {
    "liver": (75, 0, 0),
    "spleen": (-75, -60, 10),
    "right_kidney": (75, -53, -50),
    "left_kidney": (-52, -55, -42),
    "right_lung": (75, -15, 135),
    "left_lung": (-65, -25, 140),
}
_MAX_DEGREES = 70  # between the direction from one organ to another, and the usual one
_CHECK_BOTH = "Check the labels, and the orientation in the phantom's header."


def require_plausible(organs: Mapping[str, PhantomOrgan], templates: Mapping[str, Mesh]) -> None:
    """Raise InputError for an organ of implausible size, place or shape. `templates` may also hold other organs."""
    for name, organ in organs.items():
        _require_size(organ, templates[name])
    _require_usual_places(organs.values())
    for name, organ in organs.items():
        _require_shape(organ, templates[name])
        # Where both are named, their places have told them apart. A cut organ's shape says too little.
        other = _LOOK_ALIKES.get(name)
        if other and other in templates and other not in organs and not organ.is_cut:
            _require_unlike(organ, templates, other)


def _require_size(organ: PhantomOrgan, template: Mesh) -> None:
    ml = np.count_nonzero(organ.mask.array) * organ.mask.voxel_ml
    minimum, maximum = template.volume_ml * np.array([_MIN_IF_CUT if organ.is_cut else _SIZES[0], _SIZES[1]])
    if not minimum <= ml <= maximum:
        raise _refusal(
            organ,
            f"it holds {ml:,.0f} ml, where {minimum:,.0f} to {maximum:,.0f} ml are expected. "
            "Check the label and the phantom's voxel size.",
        )


def _require_usual_places(organs: Iterable[PhantomOrgan]) -> None:
    """Catches exchanged labels and mirrored headers, which size and shape may not."""
    known = [organ for organ in organs if organ.name in _USUAL_CENTRES]
    for one, other in combinations(known, 2):
        seen, usual = one.centre - other.centre, np.subtract(_USUAL_CENTRES[one.name], _USUAL_CENTRES[other.name])
        if seen @ usual < np.cos(np.radians(_MAX_DEGREES)) * np.linalg.norm(seen) * np.linalg.norm(usual):
            raise _refusal(one, f"it lies on the wrong side of the {spoken(other.name)}. {_CHECK_BOTH}")
    body = inside_points(known[0].phantom)[:, 0] if known else np.zeros(1)
    for organ in known:
        side = np.sign(_USUAL_CENTRES[organ.name][0])
        # The labels may cover only one side of the body, hence the allowance.
        if side * ((body.min() + body.max()) / 2 - organ.centre[0]) > np.linalg.norm(organ.voxels.std(axis=0)):
            raise _refusal(organ, f"it lies on the body's {'left' if side > 0 else 'right'}. {_CHECK_BOTH}")


def _require_shape(organ: PhantomOrgan, template: Mesh) -> None:
    scale, min_dice = organ.scaled_onto(template).diagonal()[:3], _MIN_DICE_IF_CUT if organ.is_cut else _MIN_DICE
    if scale.max() > _MAX_STRETCH * scale.min() or _template_dice(organ, template) < min_dice:
        raise _refusal(organ, f"it has another shape. {_CHECK_BOTH}")


def _require_unlike(organ: PhantomOrgan, templates: Mapping[str, Mesh], other: str) -> None:
    if _template_dice(organ, templates[other]) > _template_dice(organ, templates[organ.name]) + _MAX_DICE_GAIN:
        raise _refusal(
            organ,
            f"it is shaped like the {spoken(other)}. If the label is right, name that organ too: "
            "their places then tell the two apart.",
        )


def _template_dice(organ: PhantomOrgan, template: Mesh) -> float:
    return dice(rasterise(template.transformed(organ.scaled_onto(template)), organ.mask), organ.mask)


def _refusal(organ: PhantomOrgan, reason: str) -> InputError:
    return InputError(f"Label {', '.join(map(str, organ.values))} cannot be the {spoken(organ.name)}: {reason}")
