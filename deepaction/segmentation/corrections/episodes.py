"""Episodes whose result is a segment that prompts can correct: an organ's, or any segment that is taken up."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from deepaction.backend import choose_backend
from deepaction.episode import (
    CORRECTION,
    EXCLUDE,
    INCLUDE,
    AgentT,
    Edit,
    Episode,
    Pin,
    Prompt,
    Proposal,
    ReplayEntry,
    Settings,
    State,
    Step,
)
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.images import ImageSource, read_volume
from deepaction.geometry.crops import as_mask_on, crop_around, voxels_at
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.organ_masks import organ_masks
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.corrector import HELD_MM, REACH_MM, Corrector, nearest_across_boundary
from deepaction.segmentation.corrections.layer import agreeing, edited, not_covered, not_overruled, separate
from deepaction.segmentation.corrections.response import responded
from deepaction.segmentation.input_checks import stated_modality
from deepaction.segmentation.plausibility import is_plausible
from deepaction.segmentation.scan_agent import ScanAgent

MAX_POINTS = 2_000_000


class SegmentEpisode(Episode[AgentT]):
    """The segment is the voxels of the last step that is no prompt, with the edits of the prompts since."""

    @property
    @abstractmethod
    def corrector(self) -> Corrector: ...

    @property
    def mask(self) -> Volume:
        """The segment as it stands: 0 or 1, on a crop of the scan's grid."""
        base, edits = self.layer
        mask = base.segment or self._voxels_of(base)
        return edited(mask, edits) if edits else mask

    @property
    def layer(self) -> tuple[Step, list[Edit]]:
        """The step that the last prompts were made on, and their edits."""
        _ = self.state  # places the template, if need be
        last = max(number for number, step in enumerate(self.steps) if step.edit is None)
        return self.steps[last], [step.edit for step in self.steps[last + 1 :] if step.edit]

    def include(self, points: ArrayLike) -> Step:
        """Make points part of the segment from now on, together with what the image shows to belong with them.

        Args:
            points: (N, 3) RAS mm: one click, or the points of one stroke or lasso. Any beyond the scan are left out.

        Raises:
            InputError: No point is in the scan.
        """
        return self._prompt(Prompt.of(points_in_scan(points, self.corrector.scan), True))

    def exclude(self, points: ArrayLike) -> Step:
        """As `include`, for points that are not part of the segment."""
        return self._prompt(Prompt.of(points_in_scan(points, self.corrector.scan), False))

    def pin(self, position: ArrayLike, vertex: int | None = None) -> Step:
        """Make the segment's boundary, and the mesh, pass through a point from now on. See `Episode.pin`."""
        mask, before = self.mask, self.state
        after = self._pinned(position, vertex)
        point = np.array(after.pins[-1].position)
        if vertex is None and self._is_off_mesh(point, mask):
            after = replace(before, pins=(*before.pins, Pin(None, after.pins[-1].position)))
        edit = self.corrector.boundary_edit(mask, point, before.prompts, _pins(before), _meshes(before, after))
        return self._record_edit(CORRECTION, after, edit)

    def take_up(self, segment: Volume) -> Step:
        """Drop all steps, and go on from these non-zero voxels. The mesh stays, as do the prompts that they agree with.

        Raises:
            InputError: They are not on the scan's grid, or a crop of it.
        """
        mask = as_mask_on(segment, self.corrector.scan)
        step = self.start_from(replace(self.state, prompts=agreeing(self.state.prompts, mask)))
        step.segment = mask
        return step

    def holding(self, mask: Volume, state: State) -> Volume:
        """The mask, corrected wherever one of the state's prompts does not hold in it."""
        for number, prompt in enumerate(state.prompts):
            others = state.prompts[:number] + state.prompts[number + 1 :]
            edit = self.corrector.edit(mask, prompt, others, _pins(state))
            mask = edited(mask, [edit]) if edit.voxels.array.any() else mask
        return mask

    def _is_off_mesh(self, point: np.ndarray, mask: Volume) -> bool:
        """Whether the boundary nearest to the point is one that the mesh does not draw, as on a separate piece."""
        to_mesh = np.linalg.norm(self.state.points - point, axis=1).min(initial=np.inf)
        if to_mesh < REACH_MM / 2:
            return False
        nearest = nearest_across_boundary(mask, self.corrector.scan, point)
        return nearest is not None and bool(np.linalg.norm(nearest - point) < to_mesh - REACH_MM / 2)

    def _prompt(self, prompt: Prompt) -> Step:
        mask, before = self.mask, self.state
        earlier = not_overruled(before.prompts, prompt, self.corrector.scan)
        pins = not_covered(before.pins, prompt, HELD_MM)
        after = self._responded(replace(before, pins=pins, prompts=(*earlier, prompt)))
        edit = self.corrector.edit(mask, prompt, earlier, _pins(after), _meshes(before, after))
        return self._record_edit(INCLUDE if prompt.inside else EXCLUDE, after, edit)

    def _record_edit(self, action: str, after: State, edit: Edit) -> Step:
        step = self._record(action, self.state, after)
        step.edit = edit
        return step

    def _take_again(self, entry: ReplayEntry) -> None:
        if entry.prompt is None:
            super()._take_again(entry)
        else:
            self._prompt(entry.prompt)

    def _responded(self, state: State) -> State:
        """The agent's response to the last of the state's prompts."""
        return state

    def _voxels_of(self, step: Step) -> Volume:
        return crop_around(np.zeros((1, 3)), self.corrector.scan)


class ScanEpisode(SegmentEpisode[ScanAgent]):
    """An organ's episode on a user's scan."""

    _mesh: tuple[Step, Mesh] | None = None
    _voxels: tuple[Step, Volume] | None = None

    @cached_property
    def corrector(self) -> Corrector:
        return Corrector(self.agent.scan, self.agent.detected.modality, choose_backend(str(self.agent.device)))

    def include(self, points: ArrayLike) -> Step:
        """See `SegmentEpisode.include`. An episode without steps is run first: from here, if no organ is found."""
        if not self.steps:
            self._run_from(Prompt.of(points_in_scan(points, self.corrector.scan), True))
        return super().include(points)

    def exclude(self, points: ArrayLike) -> Step:
        """See `SegmentEpisode.exclude`. An episode without steps is run first."""
        if not self.steps:
            self.run()
        return super().exclude(points)

    def mesh_of(self, step: Step) -> Mesh:
        """The surface after one of the steps, without folds or crossings."""
        if self._mesh is None or self._mesh[0] is not step:
            self._mesh = step, self.agent.clean_mesh(self.propose().state if step is self.steps[-1] else step.state)
        return self._mesh[1]

    def redrawn(self, mask: Volume, state: State) -> Volume:
        """The voxels of the state's mesh, with the prompts and the boundary points that the mesh does not hold."""
        mask = self.holding(mask, state)
        for pin in (pin for pin in state.pins if pin.vertex is None):
            others = _pins(replace(state, pins=tuple(one for one in state.pins if one is not pin)))
            mask = edited(mask, [self.corrector.boundary_edit(mask, np.array(pin.position), state.prompts, others)])
        return mask

    def _run_from(self, prompt: Prompt) -> None:
        try:
            self.run()
            if self._has_found_organ():
                return
        except OrganNotFound:
            pass
        self.place(prompt.position)
        self.run()
        # An agent that has left the click has found something else. The segment then grows from the click alone.
        is_near = np.linalg.norm(self.state.points - prompt.position, axis=1).min() < REACH_MM / 2
        if not (is_near or agreeing([prompt], self.mask)) or not self._has_found_organ():
            self.place(prompt.position).segment = crop_around(prompt.points[:1], self.agent.scan)

    def _has_found_organ(self) -> bool:
        return is_plausible(self.agent, self.mesh_of(self.steps[-1]), self.mask)

    def _responded(self, state: State) -> State:
        return responded(self.agent, state, self.settings.beta, REACH_MM)

    def _voxels_of(self, step: Step) -> Volume:
        if self._voxels is None or self._voxels[0] is not step:
            self._voxels = step, self.redrawn(organ_masks([self.mesh_of(step)], self.agent.scan)[0], step.state)
        return self._voxels[1]


def shared_masks(episodes: Sequence[ScanEpisode]) -> list[Volume]:
    """The segments of several episodes on one scan, without a voxel in common. Every prompt holds in them."""
    if len(episodes) == 1:
        return [episodes[0].mask]
    layers = [episode.layer for episode in episodes]
    meshes = [one.mesh_of(step) for one, (step, _) in zip(episodes, layers, strict=True) if step.segment is None]
    drawn = iter(organ_masks(meshes, episodes[0].agent.scan, [step.segment for step, _ in layers if step.segment]))
    bases = [step.segment or next(drawn) for step, _ in layers]
    if not any(edits or step.segment or step.state.prompts or step.state.pins for step, edits in layers):
        return bases
    masks = [
        one.holding(edited(step.segment or one.redrawn(base, step.state), edits), one.state)
        for one, base, (step, edits) in zip(episodes, bases, layers, strict=True)
    ]
    separate(masks, bases, [episode.state.prompts for episode in episodes])
    return masks


class _WithoutMesh:
    """The `Agent` of a segment that was taken up: it has no points, and so no action."""

    settings, handovers = Settings(beta=1.0, q_min=1.0, t_max=1), ()

    def __init__(self, scan: Volume) -> None:
        self.scan = scan

    def start(self, placement: np.ndarray | None) -> State:
        if placement is not None:
            raise InputError("A segment that was taken up has no template to place.")
        return State(np.empty((0, 3), np.float32))

    def propose(self, state: State, beta: float) -> Proposal:
        return Proposal(state, {}, {"none": 0.0}, np.zeros(1, np.float32))

    def move(self, state: State, displacement: np.ndarray) -> State:
        return state

    def refine(self, state: State) -> State:
        return state

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return replace(state, pins=(*state.pins, Pin(None, tuple(position.tolist()))))


class TakenUpEpisode(SegmentEpisode[_WithoutMesh]):
    """The prompts on a segment that has no mesh."""

    def __init__(self, corrector: Corrector) -> None:
        super().__init__(_WithoutMesh(corrector.scan))
        self._corrector = corrector

    @property
    def corrector(self) -> Corrector:
        return self._corrector


def correction_episode(
    scan: ImageSource,
    segment: ImageSource,
    label: int | None = None,
    *,
    device: str | None = None,
    modality: str | None = None,
) -> TakenUpEpisode:
    """An episode in which any segment is corrected by `include`, `exclude` and `pin`. Its result is its `mask`.

    Args:
        scan: As for `segment`, like `device` and `modality`.
        segment: A labelmap on the scan's grid, or on a crop of it. It may be empty.
        label: The segment's value in the labelmap. It may be left out if there is only one.

    Raises:
        InputError: The scan or the labelmap cannot be read, or their grids differ.
    """
    volume, labels = read_volume(scan), segment if isinstance(segment, Volume) else read_volume(segment)
    if label is not None:
        labels = Volume((labels.array == label).view(np.uint8), labels.ijk_to_ras)
    elif (highest := labels.array.max()) > 1 and ((labels.array != highest) & (labels.array != 0)).any():
        raise InputError("The labelmap holds several segments: give the `label` of the one to correct.")
    episode = TakenUpEpisode(Corrector(volume, stated_modality(volume, modality) or "CT", choose_backend(device)))
    episode.take_up(labels)
    return episode


def points_in_scan(points: ArrayLike, scan: Volume) -> np.ndarray:
    """(N, 3): those of a prompt's points that lie in the scan. Raises InputError if none does."""
    try:
        array = np.array(points, dtype=float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError("Expected points as rows of three RAS coordinates in mm.") from error
    if array.shape[1:] != (3,) or not 0 < len(array) <= MAX_POINTS or not np.isfinite(array).all():
        raise InputError(
            f"Expected 1 to {MAX_POINTS:,} points as rows of three finite RAS coordinates in mm, "
            f"got an array of shape {array.shape}."
        )
    array = array[scan.mm_outside(array) <= 0]  # first, as a huge number is no index
    array = array[voxels_at(array, scan)[0]]
    if not len(array):
        raise InputError("The point lies outside the scan. Put it on the organ or beside it.")
    return array


def _pins(state: State) -> np.ndarray:
    return np.reshape([pin.position for pin in state.pins], (-1, 3))


def _meshes(before: State, after: State) -> Sequence[Mesh]:
    return () if before.faces is None else (before.mesh, after.mesh)
