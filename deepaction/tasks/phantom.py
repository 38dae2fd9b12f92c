"""A labelled phantom or atlas, and whether the labels that the user names can be the organs they are said to be."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from numbers import Integral

import numpy as np

from deepaction.errors import InputError
from deepaction.files.images import Scan, read_phantom_file
from deepaction.geometry.masks import is_cut
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.spline_fit import Match, SplineFit, Stiffness
from deepaction.geometry.surface_points import SurfacePoints
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

Labels = Mapping[str, int | Iterable[int]]  # organ -> its value in the phantom, or the values of its parts

# Set on the training patients' labels. They pass all but a spleen of 3 l and kidneys of 10 ml.
_SIZES, _LEAST_IF_CUT = (0.15, 5.0), 0.05  # times the template's volume
_LEAST_DICE, _LEAST_DICE_IF_CUT = 60, 55  # with the template, stretched to the same spread along each axis
_MOST_STRETCH = 2.8  # along one axis, against another
_USUAL_CENTRES = {
    "liver": (75, 0, 0), "spleen": (-75, -60, 10), "right_kidney": (75, -53, -50), "left_kidney": (-52, -55, -42)
}  # fmt: skip
_MOST_DEGREES = 70  # between the way from one organ to another, and the usual way
_CHECK_BOTH = "Check the labels, and the orientation in the phantom's header."
_TEMPLATE_FIT = Stiffness(
    reach_mm=40, lengthwise=1, partner_weight=1e-5, surface_weights=(0.005, 0.02, 0.05, 0.2, 0.5), steps=8
)


def read_phantom(source: Scan) -> Volume:
    """Its values are whole numbers, whatever type the file stores them in."""
    phantom = read_phantom_file(source)
    array = phantom.array
    whole = array.dtype.kind != "f" or all(np.array_equal(plane, np.rint(plane)) for plane in array)
    if not whole or array.min() < 0 or array.max() >= 2**32:
        raise InputError(
            "The phantom is not a labelmap, which holds whole numbers from 0 up. "
            "Give the phantom's labels first, and the patient's scan second."
        )
    return replace(phantom, array=array.astype(np.min_scalar_type(int(array.max())), copy=False))


@dataclass(frozen=True, eq=False)
class PhantomOrgan:
    name: str
    values: tuple[int, ...]
    mask: Volume  # 0 or 1, on a crop of the phantom's grid
    phantom: Volume

    @classmethod
    def of(cls, phantom: Volume, name: str, values: tuple[int, ...]) -> "PhantomOrgan":
        def part(value: int) -> np.ndarray:
            if not (inside := phantom.array == value).any():
                raise InputError(f"Label {value}, given as the {_title(name)}, is nowhere in the phantom.")
            return inside

        whole = Volume(reduce(np.logical_or, map(part, values)).view(np.uint8), phantom.ijk_to_ras)
        tight, room = whole.cropped_to_content(), np.ceil(8 / phantom.spacing).astype(int) + 2
        start = np.rint((whole.ras_to_ijk @ tight.ijk_to_ras)[:3, 3]).astype(int)
        mask = whole.crop(np.maximum(start - room, 0), start + tight.size + room)
        return cls(name, values, replace(mask, array=mask.array.copy()), phantom)

    @cached_property
    def is_cut(self) -> bool:
        return is_cut(self.mask, self.phantom)

    @cached_property
    def surface(self) -> SurfacePoints:
        return SurfacePoints.of_mask(self.mask)

    @cached_property
    def voxels(self) -> np.ndarray:
        """(N, 3) RAS: an even sample of the inside."""
        return _inside(self.mask)

    @property
    def centre(self) -> np.ndarray:
        return self.voxels.mean(axis=0)

    def fitted(self, template: Mesh) -> Mesh:
        """The template, laid on this organ."""
        matrix = self._scaled_onto(template)
        match = Match(
            template, self.surface, self.phantom, np.ones(len(template.vertices)), template.transformed(matrix).vertices
        )
        knot_mm = 2.2 * template.volume_ml ** (1 / 3)
        stiffness = replace(_TEMPLATE_FIT, knot_mm=knot_mm, margin_mm=2 * knot_mm)
        spline = SplineFit([match], matrix, np.eye(3), stiffness).run()
        return Mesh(spline(template.vertices), template.faces)

    def refusal(self, reason: str) -> InputError:
        values = ", ".join(map(str, self.values))
        return InputError(f"Label {values} cannot be the {_title(self.name)}: {reason}")

    def _scaled_onto(self, template: Mesh) -> np.ndarray:
        """The matrix that gives the template this organ's centre, and its spread along each axis."""
        room = np.ceil(np.ptp(template.vertices, axis=0) / 4).astype(int) + 2
        grid = Volume(np.empty(room[::-1], np.uint8), affine(4 * np.eye(3), template.vertices.min(axis=0)))
        inside = _inside(rasterise(template, grid))
        scale = np.maximum(self.voxels.std(axis=0), 1) / inside.std(axis=0)
        return affine(np.diag(scale), self.centre - scale * inside.mean(axis=0))

    def require_size(self, template: Mesh) -> None:
        ml = np.count_nonzero(self.mask.array) * self.mask.voxel_ml
        least, most = template.volume_ml * np.array([_LEAST_IF_CUT if self.is_cut else _SIZES[0], _SIZES[1]])
        if not least <= ml <= most:
            raise self.refusal(
                f"it holds {ml:,.0f} ml, where {least:,.0f} to {most:,.0f} ml are expected. "
                "Check the label and the phantom's voxel size."
            )

    def require_shape(self, template: Mesh) -> None:
        matrix = self._scaled_onto(template)
        scale, likeness = matrix.diagonal()[:3], dice(rasterise(template.transformed(matrix), self.mask), self.mask)
        if scale.max() > _MOST_STRETCH * scale.min() or likeness < (_LEAST_DICE_IF_CUT if self.is_cut else _LEAST_DICE):
            raise self.refusal(f"it has another shape. {_CHECK_BOTH}")


def organs_of(phantom: Volume, labels: Labels) -> dict[str, PhantomOrgan]:
    if not isinstance(labels, Mapping) or not labels:
        raise InputError("Say which of the phantom's labels is which organ, such as liver=6.")
    chosen = {name: _values(name, given) for name, given in labels.items()}
    for (name, values), (other, others) in combinations(chosen.items(), 2):
        if shared := set(values) & set(others):
            raise InputError(f"Label {min(shared)} was given as both the {_title(name)} and the {_title(other)}.")
    return {name: PhantomOrgan.of(phantom, name, values) for name, values in chosen.items()}


def require_plausible(organs: Mapping[str, PhantomOrgan], templates: Mapping[str, Mesh]) -> None:
    for name, organ in organs.items():
        organ.require_size(templates[name])
    _require_usual_places(organs.values())
    for name, organ in organs.items():
        organ.require_shape(templates[name])


def _require_usual_places(organs: Iterable[PhantomOrgan]) -> None:
    """Catches exchanged labels and mirrored headers, which size and shape may not."""
    known = [organ for organ in organs if organ.name in _USUAL_CENTRES]
    for one, other in combinations(known, 2):
        seen, usual = one.centre - other.centre, np.subtract(_USUAL_CENTRES[one.name], _USUAL_CENTRES[other.name])
        if seen @ usual < np.cos(np.radians(_MOST_DEGREES)) * np.linalg.norm(seen) * np.linalg.norm(usual):
            raise one.refusal(f"it lies on the wrong side of the {_title(other.name)}. {_CHECK_BOTH}")
    body = _inside(known[0].phantom)[:, 0] if known else np.zeros(1)
    for organ in known:
        side = np.sign(_USUAL_CENTRES[organ.name][0])
        # The labels may cover only one side of the body, hence the allowance.
        if side * ((body.min() + body.max()) / 2 - organ.centre[0]) > np.linalg.norm(organ.voxels.std(axis=0)):
            raise organ.refusal(f"it lies on the body's {'left' if side > 0 else 'right'}. {_CHECK_BOTH}")


def _values(name: str, given: int | Iterable[int]) -> tuple[int, ...]:
    values = tuple(given) if isinstance(given, Iterable) else (given,)
    if not values or not all(isinstance(value, Integral) and value > 0 for value in values):
        raise InputError(f"The label of the {_title(name)} must be a whole number above 0, got {given!r}.")
    return tuple(map(int, values))


def _inside(mask: Volume, about: int = 20_000) -> np.ndarray:
    step = max(int(np.cbrt(np.count_nonzero(mask.array) / about)), 1)
    indices = step * np.argwhere(mask.array[::step, ::step, ::step])
    return transform_points(mask.ijk_to_ras, (indices if len(indices) else np.argwhere(mask.array))[:, ::-1])


def _title(name: str) -> str:
    return str(name).replace("_", " ")
