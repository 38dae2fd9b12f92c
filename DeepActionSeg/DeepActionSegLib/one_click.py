"""`deepaction.segment` with progress, cancelling and each organ's corrections. It runs in the background."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

import deepaction
from deepaction.agent.episode import Episode
from deepaction.errors import DeepActionError, OrganNotFound
from deepaction.files.model_file import CT_MODELS, MULTI_MODAL_MODEL
from deepaction.geometry.volume import Volume
from deepaction.organs import not_found
from deepaction.slicer_support.background import Progress
from deepaction.slicer_support.stepping_logic import run_episode
from DeepActionSegLib import corrections
from DeepActionSegLib.organ_segment import title_of

if TYPE_CHECKING:
    from deepaction.tasks.segment import Segmentation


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
    """They share one survey of the scan. `settings` are those that differ from each model's own."""
    from deepaction.tasks.model_choice import agents_for  # imports torch

    agents = agents_for(scan, organs, model, device, None)
    return [Episode(agent, replace(agent.settings, **settings)) for agent in agents]


def shipped_model(episode: Episode) -> str | None:
    """The name of the model that was chosen for an episode, if the user gave none."""
    return MULTI_MODAL_MODEL if "MR" in episode.agent.model.spec.modalities else CT_MODELS.get(episode.agent.organ)


def run(episodes: Sequence[Episode], points: Mapping[str, np.ndarray], progress: Progress) -> Outcome:
    outcome, ended, missing = Outcome(), [], []
    for episode in episodes:
        organ = episode.agent.organ
        try:
            place(episode, progress)
        except OrganNotFound as reason:
            missing.append(reason)
            continue
        run_episode(episode, progress)
        outcome.end_reasons[organ], outcome.models[organ] = episode.end_reason, shipped_model(episode)
        refused = corrections.follow_points(episode, dict(enumerate(points[organ])), progress)
        outcome.refused[organ] = [points[organ][index] for index in refused]
        outcome.error = outcome.error or next(iter(refused.values()), None)
        ended.append(episode)

    organs = [episode.agent.organ for episode in episodes]
    outcome.found = fill(ended, progress) if ended else None
    outcome.not_found = [organ for organ in organs if outcome.found is None or organ not in outcome.found.organs]
    if outcome.found is None:
        outcome.error = missing[0] if len(missing) == len(organs) == 1 else not_found(organs)
    return outcome


def place(episode: Episode, progress: Progress, where: Any = None) -> None:
    progress.report(f"Finding the {title_of(episode.agent.organ).lower()}…")
    episode.place(where)


def fill(episodes: Sequence[Episode], progress: Progress) -> "Segmentation | None":
    """The organs that ended within the scan, if there are any."""
    progress.report("Filling the surface…")
    result = deepaction.Segmentation.from_episodes(episodes)
    in_view = {name: organ for name, organ in result.organs.items() if organ.in_view}
    return replace(result, organs=in_view) if in_view else None
