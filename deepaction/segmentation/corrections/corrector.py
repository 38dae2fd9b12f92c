"""From one prompt to the voxels that it changes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise, product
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
from deepaction.segmentation.corrections.inputs import WINDOW, Request, compressed, points_marked, refiner_inputs
from deepaction.segmentation.corrections.patch import Patch
from deepaction.segmentation.corrections.refiner import load_refiner
from deepaction.segmentation.measurements import intensity_unit, volume_ml
from deepaction.segmentation.preprocessing import IntensityNormaliser

REACH_MM = 29.0  # of a prompt, unless it finds a large error
_LARGE = 0.06  # of the segment's volume: no result over Dice 95 has an error of this size in one place
_DEEP_MM = 8.0  # a prompt nearer to the boundary stays within the reach: without contrast it would spread
_CELLS_MM, _SIDE, _MAX_CELLS = (2.0, 3.3, 5.2), 32, 400_000
_CHANGE_ABOVE = 0.5  # the probability that a voxel is wrong
_UNSEEN = -1.0  # the logit on the way to a boundary point, under which the refiner finds nothing there
_AGENTS_VOTE = 0.5  # added to the logits where the mesh has moved over a voxel
HELD_MM = 2.0  # around a prompt's points


class _Look(NamedTuple):
    """The refiner's answer on one patch."""

    patch: Patch
    scores: np.ndarray  # positive where voxels are to change
    distances_mm: np.ndarray  # to the prompt
    change_ml: np.ndarray  # in each cell
    changeable: np.ndarray  # the share of each cell that is on the prompt's side of the boundary

    @property
    def reach_mm(self) -> float:
        return float(self.patch.cell_mm[0]) * REACH_MM / _CELLS_MM[0]

    @property
    def goes_on(self) -> bool:
        """Whether the error seems to continue beyond the patch."""
        at_rim = self.change_ml[self.distances_mm > 0.9 * self.reach_mm].sum()
        return bool(at_rim > 0.03 * self.change_ml.sum())

    @property
    def is_deep(self) -> bool:
        """Whether any point of the prompt is far from the present boundary, as one in a large error is."""
        cell_mm, is_free = self.patch.cell_mm, self.changeable > 0.5
        if is_free.all():
            return True
        depths_mm = scipy.ndimage.distance_transform_edt(is_free, cell_mm[::-1])
        return bool(depths_mm[self.distances_mm < cell_mm[0]].max(initial=0) > _DEEP_MM)

    def within_reach(self) -> np.ndarray:
        """1 near the prompt, and falling to 0 at the reach."""
        return np.clip((self.reach_mm - self.distances_mm) / (2 * self.patch.cell_mm[0]), 0, 1).astype(np.float32)


class _Demands(NamedTuple):
    """What holds whatever the refiner says. Each is (N, 3) RAS mm."""

    changed: np.ndarray
    unchanged: np.ndarray  # these come before all else
    pins: np.ndarray  # the voxels around them stay too, unless they are among `changed` or would be cut off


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
        demands = _Demands(unmet, points_marked(earlier, not prompt.inside), pins)
        return self._edit(mask, Request(unmet, prompt.inside, False, earlier), demands, moved)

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
        nearest = nearest_across_boundary(mask, self.scan, position)
        if nearest is None:
            return self.edit(mask, Prompt.of(position[None], inside), earlier, pins)
        # The way to the point changes, and neither its own voxel nor what lies just beyond it does.
        length = float(np.linalg.norm(position - nearest))
        direction, half_voxel = (position - nearest) / length, self.scan.spacing.min() / 2
        way = position - np.outer(np.arange(half_voxel, length, half_voxel), direction)
        beyond = position + max(HELD_MM, self.scan.spacing.min()) * direction
        demands = _Demands(way, np.vstack([points_marked(earlier, not inside), beyond]), pins)
        edit = self._edit(mask, Request(position[None], inside, True, earlier), demands, moved)
        edit.voxels.array[voxels_at(position[None], edit.voxels)[1]] = 0
        return edit

    def _edit(self, mask: Volume, request: Request, demands: _Demands, moved: Sequence[Mesh]) -> Edit:
        segment_ml, looks = volume_ml(mask), list[_Look]()
        for cell_mm in _CELLS_MM:
            if not looks or (looks[-1].goes_on and looks[0].is_deep):
                looks.append(self._look(mask, segment_ml, request, cell_mm, demands, moved))
        is_far = request.is_boundary and np.linalg.norm(demands.changed - request.points, axis=1).max(initial=0) > 20
        if looks[-1].change_ml.sum() < _LARGE * segment_ml and not is_far:
            looks = looks[:1]

        scores, seeds = _blended(looks), np.concatenate([request.points, demands.changed])
        corners = [_corners(look.patch, score > 0) for look, score in zip(looks, scores, strict=True)]
        change = crop_around(np.concatenate([seeds, *corners]), self.scan)
        total = sum(look.patch.interpolated(score, change) for look, score in zip(looks, scores, strict=True))
        change.in_usual_order().array[...] = np.greater(total, 0)

        is_changeable = uncropped(mask, change).array != request.inside
        change.array[voxels_at(_with_neighbours(demands.pins, self.scan), change)[1]] = 0
        change.array[voxels_at(demands.changed, change)[1]] = 1
        _tidy(change, is_changeable, seeds)
        change.array[voxels_at(demands.unchanged, change)[1]] = 0
        return Edit(change, request.inside)

    def _look(
        self,
        mask: Volume,
        segment_ml: float,
        request: Request,
        cell_mm: float,
        demands: _Demands,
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
            """Positive within HELD_MM of a point."""
            return np.maximum(1 - patch.distances_mm(points) / HELD_MM, -1)

        scores, on_way = scipy.special.expit(logits) - np.float32(_CHANGE_ABOVE), nearness(demands.changed)
        is_unseen = len(demands.changed) > 1 and np.average(logits, weights=(on_way + 1) ** 4 + 1e-12) < _UNSEEN
        if request.is_boundary and is_unseen:  # the image shows no edge there, and the way alone would be a needle
            scores = np.maximum(scores, _dome(patch, demands.changed[-1], request.points[0]))
        scores = np.minimum(np.maximum(scores, on_way), -nearness(np.concatenate([demands.unchanged, demands.pins])))

        distances = patch.distances_mm(request.points)
        on_its_side = 1 - shares if request.inside else shares
        changeable = on_its_side * patch.in_view
        pieces = scipy.ndimage.label((scores > 0) & (changeable > 0.2))[0]
        is_prompted = np.isin(pieces, pieces[(distances < 2 * cell_mm) & (pieces > 0)])
        scores[(pieces > 0) & ~is_prompted] = -_CHANGE_ABOVE
        scores[(changeable < 1e-3) & (scores > 0)] = 0  # the refiner is not trained on these cells
        return _Look(patch, scores, distances, is_prompted * changeable * np.float32(cell_mm**3 / 1000), on_its_side)

    @cached_property
    def _is_ct(self) -> bool:
        return bool(intensity_unit(self.scan, self._modality))

    @cached_property
    def _normaliser(self) -> IntensityNormaliser:
        return IntensityNormaliser.of(self.scan, WINDOW, "normalised")

    def _values(self, voxels: np.ndarray) -> np.ndarray:
        return compressed(voxels if self._is_ct else self._normaliser.apply(voxels))


def _blended(looks: Sequence[_Look]) -> list[np.ndarray]:
    """Scores to be summed: each look counts where the finer ones do not reach, and beyond the last nothing changes."""
    shares = [look.within_reach() for look in looks]
    for number, (finer, look) in enumerate(pairwise(looks), 1):
        shares[number] -= finer._replace(distances_mm=look.distances_mm).within_reach()
    scores = [look.scores * share for look, share in zip(looks, shares, strict=True)]
    scores[-1] -= (1 - looks[-1].within_reach()) * _CHANGE_ABOVE
    return scores


def _dome(patch: Patch, base: np.ndarray, apex: np.ndarray) -> np.ndarray:
    """Scores that are positive in an ellipsoid around `base` that reaches to `apex`."""
    height = float(np.linalg.norm(apex - base))
    from_apex, from_base = patch.distances_mm(apex[None]), patch.distances_mm(base[None])
    along = (from_base**2 - from_apex**2 + height**2) / (2 * height)
    radius = np.sqrt(np.maximum(from_base**2 - along**2, 0) / (3 + 0.45 * height) ** 2 + (along / height) ** 2)
    return np.clip((1 - radius) * height / (4 * patch.cell_mm[0]), -0.5, 0.5).astype(np.float32)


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


def nearest_across_boundary(mask: Volume, scan: Volume, position: np.ndarray) -> np.ndarray | None:
    """The RAS centre of the nearest voxel on the other side of the mask's boundary. None if it is out of reach."""
    inside = not holds(mask, position[None])[0]
    for radius_mm in 8, 24, 70:
        crop = uncropped(mask, crop_around(position + radius_mm * np.array([*product((-1, 1), repeat=3)]), scan))
        is_wanted = crop.array == inside
        voxels = np.argwhere(is_wanted & ~scipy.ndimage.binary_erosion(is_wanted, border_value=1))
        centres = transform_points(crop.ijk_to_ras, voxels[:, ::-1])
        distances = np.linalg.norm(centres - position, axis=1)
        if distances.min(initial=np.inf) <= radius_mm:
            return centres[distances.argmin()]
    return None
