"""What the logic does with an engine's episode. These functions run in the background, and touch no node."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

import deepaction
from deepaction.episode import CORRECTION, INCLUDE, Edit, Episode, ReplayEntry, State, Step
from deepaction.errors import InputError
from deepaction.geometry.crops import crop_around
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken
from deepaction.segmentation.corrections.episodes import ScanEpisode, SegmentEpisode, TakenUpEpisode
from deepaction.segmentation.segment import Segmentation, found_organs

ANOTHER_MODEL = "This was made with another model, so it cannot go on. Segment again."


def open_episode(
    scan: Volume, organ: str, model: str | None, modality: str | None, steps: Sequence[Step], device: str
) -> Episode:
    """An episode that can continue these steps. Raises InputError if they have another model's meshes."""
    episode = deepaction.segmentation_episode(scan, organ, model=model, device=device, modality=modality)
    _require_same_meshes(episode, (step.state for step in steps))
    return episode


def open_without_mesh(scan: Volume, modality: str | None, device: str) -> Episode:
    """An episode for the corrections of any segment."""
    return deepaction.correction_episode(scan, crop_around(scan.corners[:1], scan), device=device, modality=modality)


def place(episode: Episode, where: ArrayLike | None) -> Episode:
    """`Episode.place`, but a template that lies wholly outside the scan is refused."""
    episode.on_progress(f"Finding the {spoken(episode.agent.organ)}…")
    points = episode.place(where).state.points
    if where is not None and episode.agent.scan.mm_outside(points).min() > 0:
        raise InputError("The template would lie outside the scan. Place it on the organ.")
    return episode


def placement(episode: Episode) -> np.ndarray:
    """The (4, 4) matrix that takes the template nearest to the first step."""
    template = episode.agent.template.vertices
    first = episode.steps[0].state.points[: len(template)]  # an episode of format 1 may begin with a finer mesh
    before, after = (np.insert(points, 3, 1, axis=1).astype(float) for points in (template, first))
    return np.linalg.lstsq(before, after, rcond=None)[0].T.round(6)


def segmentation(episode: ScanEpisode) -> Segmentation:
    """The episode's result. Raises OrganNotFound if it has left the scan."""
    episode.on_progress("Filling the surface…")
    return found_organs([episode], [episode.agent])


def segmentation_from(episode: ScanEpisode, start: State, actions: Sequence[ReplayEntry]) -> Segmentation:
    """The result of these actions from a mesh."""
    _require_same_meshes(episode, [start])
    episode.start_from(start)
    episode.replay(actions)
    return segmentation(episode)


def segmentation_including(episode: ScanEpisode, points: np.ndarray) -> Segmentation:
    """The organ that holds these points, whether or not the detector finds it."""
    episode.include(points)
    return Segmentation.from_episodes([episode])


def prepare(episode: SegmentEpisode, start: State | None) -> None:
    """Cut out the part of the scan around a mesh, which the agent then keeps."""
    if start is not None and _has_meshes(episode, [start]):
        episode.agent.propose(start, episode.settings.beta)


def corrected(episode: SegmentEpisode, state: State, mask: Volume, kind: str, points: np.ndarray) -> tuple[Edit, State]:
    """The edit that a prompt makes in a mask, and the state with the mesh's response."""
    episode.on_progress("Correcting…")
    has_mesh = state.faces is not None and _has_meshes(episode, [state])
    if not has_mesh:  # or it is another model's
        episode = TakenUpEpisode(episode.corrector)
    episode.start_from(state if has_mesh else replace(state, points=state.points[:0], faces=None, level=0))
    episode.take_up(mask)
    step = (
        episode.pin(points[0])
        if kind == CORRECTION
        else (episode.include if kind == INCLUDE else episode.exclude)(points)
    )
    assert step.edit is not None
    return step.edit, step.state if has_mesh else state


def _has_meshes(episode: Episode, states: Iterable[State]) -> bool:
    sizes = {n: len(episode.agent.sphere(n).vertices) for n in range(len(episode.agent.handovers) + 1)}
    return all(sizes.get(state.level) == len(state.points) for state in states)


def _require_same_meshes(episode: Episode, states: Iterable[State]) -> None:
    if not _has_meshes(episode, states):
        raise InputError(ANOTHER_MODEL)
