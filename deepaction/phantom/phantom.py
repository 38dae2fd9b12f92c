"""A labelled phantom or atlas, and the organs that the user names in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from numbers import Integral

import numpy as np

from deepaction.errors import InputError
from deepaction.files.images import ImageSource, read_phantom_file
from deepaction.geometry.masks import is_cut
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken
from deepaction.phantom.spline_fit import SplineFit, Stiffness, SurfacePair
from deepaction.phantom.surface_points import SurfacePoints

PhantomLabels = Mapping[str, int | Iterable[int]]  # organ -> its value in the phantom, or the values of its parts

_SAMPLE_POINTS = 20_000
_TEMPLATE_FIT = Stiffness(
    reach_mm=40, lengthwise=1, partner_weight=1e-5, surface_weights=(0.005, 0.02, 0.05, 0.2, 0.5), steps=8
)


def read_phantom(source: ImageSource) -> Volume:
    """The phantom as unsigned integers, whatever type the file has. Raises InputError if it is not a labelmap."""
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
    """One organ that the user has named in the phantom."""

    name: str
    values: tuple[int, ...]
    mask: Volume  # 0 or 1, on a crop of the phantom's grid
    phantom: Volume

    @classmethod
    def of(cls, phantom: Volume, name: str, values: tuple[int, ...]) -> "PhantomOrgan":
        def part(value: int) -> np.ndarray:
            if not (inside := phantom.array == value).any():
                raise InputError(f"Label {value}, given as the {spoken(name)}, is nowhere in the phantom.")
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
        return inside_points(self.mask)

    @property
    def centre(self) -> np.ndarray:
        return self.voxels.mean(axis=0)

    def fitted(self, template: Mesh) -> Mesh:
        """The template, deformed onto this organ's surface."""
        matrix = self.scaled_onto(template)
        pair = SurfacePair(
            template, self.surface, self.phantom, np.ones(len(template.vertices)), template.transformed(matrix).vertices
        )
        knot_mm = 2.2 * template.volume_ml ** (1 / 3)
        stiffness = replace(_TEMPLATE_FIT, knot_mm=knot_mm, margin_mm=2 * knot_mm)
        spline = SplineFit([pair], matrix, np.eye(3), stiffness).run()
        return Mesh(spline(template.vertices), template.faces)

    def scaled_onto(self, template: Mesh) -> np.ndarray:
        """The matrix that gives the template this organ's centre, and its spread along each axis."""
        room = np.ceil(np.ptp(template.vertices, axis=0) / 4).astype(int) + 2
        grid = Volume(np.empty(room[::-1], np.uint8), affine(4 * np.eye(3), template.vertices.min(axis=0)))
        inside = inside_points(rasterise(template, grid))
        scale = np.maximum(self.voxels.std(axis=0), 1) / inside.std(axis=0)
        return affine(np.diag(scale), self.centre - scale * inside.mean(axis=0))


def organs_of(phantom: Volume, labels: PhantomLabels) -> dict[str, PhantomOrgan]:
    """The named organs. Raises InputError if a label is invalid, absent, or given for two organs."""
    if not isinstance(labels, Mapping) or not labels:
        raise InputError("Say which of the phantom's labels is which organ, such as liver=6.")
    chosen = {name: _values(name, given) for name, given in labels.items()}
    for (name, values), (other, others) in combinations(chosen.items(), 2):
        if shared := set(values) & set(others):
            raise InputError(f"Label {min(shared)} was given as both the {spoken(name)} and the {spoken(other)}.")
    return {name: PhantomOrgan.of(phantom, name, values) for name, values in chosen.items()}


def _values(name: str, given: int | Iterable[int]) -> tuple[int, ...]:
    values = tuple(given) if isinstance(given, Iterable) else (given,)
    if not values or not all(isinstance(value, Integral) and value > 0 for value in values):
        raise InputError(f"The label of the {spoken(name)} must be a whole number above 0, got {given!r}.")
    return tuple(map(int, values))


def inside_points(mask: Volume) -> np.ndarray:
    """(N, 3) RAS: an even sample of the non-zero voxels."""
    step = max(int(np.cbrt(np.count_nonzero(mask.array) / _SAMPLE_POINTS)), 1)
    indices = step * np.argwhere(mask.array[::step, ::step, ::step])
    return transform_points(mask.ijk_to_ras, (indices if len(indices) else np.argwhere(mask.array))[:, ::-1])
