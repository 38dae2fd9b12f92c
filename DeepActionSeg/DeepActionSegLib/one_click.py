"""`deepaction.segment` with progress, cancelling and each organ's corrections. It runs in the background."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from deepaction.episode import Episode
from deepaction.errors import DeepActionError, OrganNotFound
from deepaction.files.images import read_volume
from deepaction.files.model_file import CT_MODELS, MULTI_MODAL_MODEL
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.stepping_logic import run_episode
from DeepActionSegLib import corrections

if TYPE_CHECKING:
    from deepaction.segmentation.scan_agent import ScanAgent
    from deepaction.segmentation.segment import Segmentation


@dataclass
class Outcome:
    found: "Segmentation | None" = None
    not_found: list[str] = field(default_factory=list)
    end_reasons: dict[str, str | None] = field(default_factory=dict)
    models: dict[str, str | None] = field(default_factory=dict)  # see `shipped_model`
    refused: dict[str, list[np.ndarray]] = field(default_factory=dict)  # each organ's points that could not be used
    error: DeepActionError | None = None  # to raise once the rest is delivered


def episodes_for(
    scan: Volume, organs: Sequence[str], model: str | None, device: Any, settings: Mapping[str, Any]
) -> list[Episode]:
    """They share one run of the detector. `settings` are those that differ from each model's own."""
    from deepaction.segmentation.model_choice import agents_for  # imports torch
    from deepaction.segmentation.segment import episode_of

    return [episode_of(agent, settings) for agent in agents_for(read_volume(scan), organs, model, device, None)]


def shipped_model(episode: Episode) -> str | None:
    """The name of the model that was chosen for an episode, if the user gave none."""
    return MULTI_MODAL_MODEL if "MR" in episode.agent.model.spec.modalities else CT_MODELS.get(episode.agent.organ)


def run(episodes: Sequence[Episode], points: Mapping[str, np.ndarray], progress: Progress) -> Outcome:
    from deepaction.segmentation.segment import run_each  # imports torch

    outcome, by_organ = Outcome(), {episode.agent.organ: episode for episode in episodes}

    def finish(agent: "ScanAgent") -> Episode:
        organ, episode = agent.organ, by_organ[agent.organ]
        place(episode, progress)
        run_episode(episode, progress)
        outcome.end_reasons[organ], outcome.models[organ] = episode.end_reason, shipped_model(episode)
        refused = corrections.follow_points(episode, dict(enumerate(points[organ])), progress)
        outcome.refused[organ] = [points[organ][index] for index in refused]
        outcome.error = outcome.error or next(iter(refused.values()), None)
        return episode

    try:
        outcome.found = fill(run_each([episode.agent for episode in episodes], finish), progress)
    except OrganNotFound as reason:
        outcome.error = reason
    outcome.not_found = [organ for organ in by_organ if outcome.found is None or organ not in outcome.found.organs]
    return outcome


def place(episode: Episode, progress: Progress, where: Any = None) -> None:
    progress.report(f"Finding the {spoken(episode.agent.organ)}…")
    episode.place(where)


def fill(episodes: Sequence[Episode], progress: Progress) -> "Segmentation":
    """The organs that ended within the scan. Raises OrganNotFound if none did."""
    from deepaction.segmentation.segment import delivered

    progress.report("Filling the surface…")
    return delivered(episodes, [episode.agent for episode in episodes])
