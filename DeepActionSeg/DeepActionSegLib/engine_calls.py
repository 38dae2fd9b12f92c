"""What the logic does with an engine's episode. These functions run in the background, and touch no node."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

import deepaction
from deepaction.episode import Episode, ReplayEntry, State, Step
from deepaction.errors import InputError
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken


def open_episode(
    scan: Volume, organ: str, model: str | None, modality: str | None, steps: Sequence[Step], device: str
) -> Episode:
    """An episode that can continue these steps. Raises InputError if they have another model's meshes."""
    episode = deepaction.segmentation_episode(scan, organ, model=model, device=device, modality=modality)
    _require_same_meshes(episode, (step.state for step in steps))
    return episode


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
    first = episode.steps[0].state.points[: len(template)]  # a restored episode begins with a finer mesh
    before, after = (np.insert(points, 3, 1, axis=1).astype(float) for points in (template, first))
    return np.linalg.lstsq(before, after, rcond=None)[0].T.round(6)


def restore(episode: Episode, start: State, log: Sequence[ReplayEntry]) -> Episode:
    """Give the episode the steps of a result's replay log."""
    _require_same_meshes(episode, [start])
    episode.start_from(start)
    episode.replay(log)
    return episode


def set_corrections(episode: Episode, positions: np.ndarray) -> tuple[list[Step], list[InputError]]:
    """The steps after `Episode.set_corrections`, and its refusals."""
    refusals = episode.set_corrections(positions)
    return episode.steps, refusals


def segmentation(episode: Episode) -> "deepaction.Segmentation":
    """The episode's result. Raises OrganNotFound if it has left the scan."""
    from deepaction.segmentation.segment import found_organs  # imports torch

    episode.on_progress("Filling the surface…")
    return found_organs([episode], [episode.agent])


def _require_same_meshes(episode: Episode, states: Iterable[State]) -> None:
    sizes = {n: len(episode.agent.sphere(n).vertices) for n in range(len(episode.agent.handovers) + 1)}
    if any(sizes.get(state.level) != len(state.points) for state in states):
        raise InputError("This was made with another model, so it cannot go on. Segment again.")
