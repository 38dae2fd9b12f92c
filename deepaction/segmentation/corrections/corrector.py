"""From one prompt to the voxels that it changes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used

from deepaction.backend import Backend
from deepaction.episode import Edit, Prompt
from deepaction.geometry.crops import crop_around, holds, voxels_at
from deepaction.geometry.masks import uncropped
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume, content_box
from deepaction.segmentation.corrections.inputs import WINDOW, Request, compressed, refiner_inputs, spread
from deepaction.segmentation.corrections.patch import Patch
from deepaction.segmentation.corrections.refiner import load_refiner
from deepaction.segmentation.measurements import intensity_unit, volume_ml
from deepaction.segmentation.preprocessing import IntensityNormaliser

REACH_MM = 29.0  # of a prompt, unless it finds a large error
_LARGE = 0.06  # of the segment's volume: no result over Dice 95 has an error of this size in one place
_CELLS_MM, _SIDE, _MAX_CELLS = (2.0, 3.3, 5.2), 32, 400_000
_CHANGE_ABOVE = 0.55  # the probability that a voxel is wrong
_AGENTS_VOTE = 0.5  # added to the logits where the mesh has moved over a voxel
_HELD_MM = 2.0  # around a prompt's points


class _Look(NamedTuple):
    """The refiner's answer on one patch."""

    patch: Patch
    scores: np.ndarray  # positive where voxels are to change
    distances_mm: np.ndarray  # to the prompt
    change_ml: np.ndarray  # in each cell

    @property
    def reach_mm(self) -> float:
        return float(self.patch.cell_mm[0]) * REACH_MM / _CELLS_MM[0]

    @property
    def goes_on(self) -> bool:
        """Whether the error seems to continue beyond the patch."""
        at_rim = self.change_ml[self.distances_mm > 0.9 * self.reach_mm].sum()
        return bool(at_rim > 0.03 * self.change_ml.sum())

    def within_reach(self) -> np.ndarray:
        """1 near the prompt, and falling to 0 at the reach."""
        return np.clip((self.reach_mm - self.distances_mm) / (2 * self.patch.cell_mm[0]), 0, 1).astype(np.float32)


class Corrector:
    """Reads one scan for the refiner."""

    def __init__(self, scan: Volume, modality: str, backend: Backend) -> None:
        self.scan, self._modality, self._backend = scan, modality, backend

    def edit(
        self, mask: Volume, prompt: Prompt, earlier: Sequence[Prompt], pins: np.ndarray, moved: Sequence[Mesh] = ()
    ) -> Edit:
        """What an Include or an Exclude changes. Afterwards all of its points hold, and the earlier prompts still do.

        Args:
            mask: The segment as it stands, on a crop of the scan's grid.
            prompt: Its points are in the scan.
            earlier: The other prompts, none of which contradicts it.
            pins: (P, 3) the boundary points so far.
            moved: The agent's mesh before and after its response, if there is one.
        """
        unmet = prompt.points[holds(mask, prompt.points) != prompt.inside]
        if not len(unmet):
            return Edit(crop_around(prompt.points[:1], self.scan), prompt.inside)
        return self._edit(mask, Request(unmet, prompt.inside, False, earlier), unmet, pins, moved)

    def boundary_edit(
        self,
        mask: Volume,
        position: np.ndarray,
        earlier: Sequence[Prompt],
        pins: np.ndarray,
        moved: Sequence[Mesh] = (),
    ) -> Edit:
        """As `edit`, for a (3,) point that the boundary is to pass through."""
        inside = not holds(mask, position[None])[0]
        nearest = _nearest_voxel(mask, self.scan, position, inside)
        if nearest is None:
            return self.edit(mask, Prompt.of(position[None], inside), earlier, pins)
        # Whatever the refiner says, the way to the point changes, and what lies just beyond it does not.
        length = float(np.linalg.norm(position - nearest))
        direction = (position - nearest) / length
        way = position - np.outer(np.arange(_HELD_MM, length, self.scan.spacing.min() / 2), direction)
        beyond = Prompt.of((position + max(_HELD_MM, self.scan.spacing.min()) * direction)[None], not inside)
        return self._edit(mask, Request(position[None], inside, True, earlier), way, pins, moved, [beyond])

    def _edit(
        self,
        mask: Volume,
        request: Request,
        certain: np.ndarray,
        pins: np.ndarray,
        moved: Sequence[Mesh],
        limits: Sequence[Prompt] = (),
    ) -> Edit:
        """The voxels at the (N, 3) points `certain` change, and those that `limits` mark do not."""
        opposed = [one.points for one in (*request.earlier, *limits) if one.inside != request.inside]
        kept, segment_ml = np.concatenate([np.empty((0, 3)), *opposed]), volume_ml(mask)
        looks: list[_Look] = []
        for cell_mm in _CELLS_MM:
            if not looks or looks[-1].goes_on:
                looks.append(self._look(mask, segment_ml, request, cell_mm, certain, kept, pins, moved))
        if looks[-1].change_ml.sum() < _LARGE * segment_ml:
            looks = looks[:1]

        # Each look counts where the finer ones do not reach.
        scores = []
        for finer, look in zip([None, *looks], looks, strict=False):
            share = look.within_reach()
            taken = 0 if finer is None else finer._replace(distances_mm=look.distances_mm).within_reach()
            scores.append(look.scores * (share - taken) - (1 - share) * (look is looks[-1]) * _CHANGE_ABOVE)
        corners = [_corners(look.patch, score > 0) for look, score in zip(looks, scores, strict=True)]
        change = crop_around(np.concatenate([request.points, certain, *corners]), self.scan)
        total = sum(look.patch.interpolated(score, change) for look, score in zip(looks, scores, strict=True))
        change.in_usual_order().array[...] = np.greater(total, 0)

        is_changeable = uncropped(mask, change).array != request.inside
        change.array[voxels_at(certain, change)[1]] = 1
        _tidy(change, is_changeable, np.concatenate([request.points, certain]))
        change.array[voxels_at(_with_neighbours(pins, self.scan), change)[1]] = 0
        change.array[voxels_at(certain, change)[1]] = 1
        change.array[voxels_at(kept, change)[1]] = 0
        change.array[...] &= is_changeable
        return Edit(change, request.inside)

    def _look(
        self,
        mask: Volume,
        segment_ml: float,
        request: Request,
        cell_mm: float,
        certain: np.ndarray,
        kept: np.ndarray,
        pins: np.ndarray,
        moved: Sequence[Mesh],
    ) -> _Look:
        while (patch := Patch.around(request.points, self.scan, cell_mm, _SIDE)).size.prod() > _MAX_CELLS:
            cell_mm *= 1.15
        shares, xp = patch.read(mask), self._backend
        inputs = refiner_inputs(patch, patch.read(self.scan, self._values), shares, request, segment_ml, self._is_ct)
        with xp.no_grad():
            logits = xp.numpy(load_refiner(xp)(*(xp.array(one[None]) for one in inputs)))[0]
        if moved:
            cells = Volume(shares, patch.ijk_to_ras)
            before, after = (uncropped(rasterise(mesh, cells), cells).array for mesh in moved)
            logits = logits + np.float32(_AGENTS_VOTE) * (after > before if request.inside else after < before)

        def nearness(points: np.ndarray) -> np.ndarray:
            return np.maximum(1 - patch.distances_mm(spread(points, patch)) / (2 * _HELD_MM), 0) * 2 - 1

        scores = np.maximum(scipy.special.expit(logits) - np.float32(_CHANGE_ABOVE), nearness(certain))
        scores = np.minimum(scores, -nearness(np.concatenate([kept, pins])))
        distances = patch.distances_mm(spread(request.points, patch))
        changeable = (1 - shares if request.inside else shares) * patch.in_view
        pieces = scipy.ndimage.label((scores > 0) & (changeable > 0.2))[0]
        is_prompted = np.isin(pieces, pieces[(distances < 2 * cell_mm) & (pieces > 0)])
        scores[(pieces > 0) & ~is_prompted] = -_CHANGE_ABOVE
        scores[(changeable < 1e-3) & (scores > 0)] = 0  # the refiner is not trained on these cells
        return _Look(patch, scores, distances, is_prompted * changeable * np.float32(cell_mm**3 / 1000))

    @cached_property
    def _is_ct(self) -> bool:
        return bool(intensity_unit(self.scan, self._modality))

    @cached_property
    def _normaliser(self) -> IntensityNormaliser:
        return IntensityNormaliser.of(self.scan, WINDOW, "normalised")

    def _values(self, voxels: np.ndarray) -> np.ndarray:
        return compressed(voxels if self._is_ct else self._normaliser.apply(voxels))


def _corners(patch: Patch, is_used: np.ndarray) -> np.ndarray:
    """(N, 3) RAS points that enclose all that interpolation takes from the used cells."""
    box = content_box(is_used)
    cells = np.empty((0, 3)) if box is None else [*product(*zip(box[0] - 1, box[1], strict=True))]
    return transform_points(patch.ijk_to_ras, cells)


def _tidy(change: Volume, is_changeable: np.ndarray, points: np.ndarray) -> None:
    """Keeps the pieces of the change that reach the points, and adds the small islands or holes that it would leave."""
    pieces = scipy.ndimage.label(change.array.view(bool) & is_changeable)[0]
    is_kept = np.zeros(pieces.max() + 1, bool)
    is_kept[pieces[voxels_at(_with_neighbours(points, change), change)[1]]] = True
    is_kept[0] = False
    changed = is_kept[pieces]

    rest = scipy.ndimage.label(is_changeable & ~changed)[0]
    sizes = np.bincount(rest.ravel())
    is_left_over = np.zeros(len(sizes), bool)
    for axis in range(3):
        numbers, beside = np.moveaxis(rest, axis, 0), np.moveaxis(changed, axis, 0)
        is_left_over[numbers[1:][beside[:-1]]] = True
    for axis in range(3):
        is_left_over[np.moveaxis(rest, axis, 0)[[0, -1]]] = False
    is_left_over &= sizes < 0.1 * np.count_nonzero(changed)
    is_left_over[0] = False
    change.array[...] = changed | is_left_over[rest] if is_left_over.any() else changed


def _with_neighbours(points: np.ndarray, grid: Volume) -> np.ndarray:
    """The (N, 3) points, and those a voxel away along one or more axes."""
    steps = np.array([*product((-1, 0, 1), repeat=3)]) @ grid.ijk_to_ras[:3, :3].T
    return (points[:, None] + steps).reshape(-1, 3)


def _nearest_voxel(mask: Volume, scan: Volume, position: np.ndarray, inside: bool) -> np.ndarray | None:
    """The RAS centre of the nearest voxel in the mask, or of the nearest outside it. None if there is none."""
    for radius_mm in 8, 24, 72, 216:
        crop = uncropped(mask, crop_around(position + radius_mm * np.array([*product((-1, 1), repeat=3)]), scan))
        is_wanted = crop.array == inside
        voxels = np.argwhere(is_wanted & ~scipy.ndimage.binary_erosion(is_wanted, border_value=1))
        centres = transform_points(crop.ijk_to_ras, voxels[:, ::-1])
        distances = np.linalg.norm(centres - position, axis=1)
        if distances.min(initial=np.inf) <= radius_mm:
            return centres[distances.argmin()]
    return None
