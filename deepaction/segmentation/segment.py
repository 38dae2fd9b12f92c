"""Organ segmentation."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import SimpleITK as sitk

from deepaction.backend.device import sparing_a_core
from deepaction.episode import Episode, Settings
from deepaction.errors import OrganNotFound
from deepaction.files.images import ImageSource, read_volume
from deepaction.files.output import PathLike
from deepaction.geometry.masks import blank_labelmap, labelmap_of
from deepaction.geometry.volume import Volume
from deepaction.organs import label_of
from deepaction.schema import build
from deepaction.segmentation.detection import Detections
from deepaction.segmentation.model_choice import agents_for
from deepaction.segmentation.organ_result import OrganResult
from deepaction.segmentation.scan_agent import ScanAgent

_LARGE_VOXELS = 30e6


@dataclass(frozen=True, eq=False)
class Segmentation:
    scan: Volume
    organs: dict[str, OrganResult]
    not_found: tuple[str, ...]  # organs that were asked for and are not in the scan
    modality: str  # CT or MR
    notices: tuple[str, ...]  # sentences on what was assumed or changed in reading the scan
    device: str
    detections: Detections  # what the detector made of the scan
    blank: sitk.Image | None = field(default=None, repr=False)  # made ahead, to become the labelmap

    @classmethod
    def from_episodes(cls, episodes: Sequence[Episode[ScanAgent]]) -> "Segmentation":
        """The result of each episode as it stands. Where two organs overlap, the lower label keeps the voxels."""
        organs: dict[str, OrganResult] = {}
        for episode in sorted(episodes, key=lambda one: label_of(one.agent.organ, one.agent.model.spec.organs)):
            organs[episode.agent.organ] = OrganResult.of(episode, [organ.mask for organ in organs.values()])
        agent = episodes[0].agent
        notices = agent.scan.notices + agent.detected.notices
        return cls(
            agent.scan, organs, (), agent.detected.modality, notices, str(agent.device), agent.detected.detections
        )

    @property
    def model_name(self) -> str:
        return " + ".join(dict.fromkeys(organ.model_name for organ in self.organs.values()))

    @cached_property
    def labelmap(self) -> sitk.Image:
        """uint8, on the scan's own grid."""
        return labelmap_of({organ.label: organ.mask for organ in self.organs.values()}, self.scan, self.blank)

    def report(self) -> dict[str, Any]:
        """Plain data for JSON. It holds nothing that names the patient, not even the file's name."""
        organs = {
            name: {
                "label": organ.label,
                "volume_ml": round(organ.volume_ml, 1),
                "flags": organ.flags,
                "expected_surface_error_mm": round(organ.expected_surface_error_mm, 2),
                "expected_dice": round(organ.expected_dice, 1),
                "mean_intensity": round(organ.mean_intensity, 1),
                "end_reason": organ.end_reason,
                "steps": [
                    {"action": step.action, "q_values": step.q_values, "moved_mm": float(step.moved_mm.mean())}
                    for step in organ.steps
                ],
            }
            for name, organ in self.organs.items()
        }
        about = {"model": self.model_name, "modality": self.modality, "device": self.device, "notices": self.notices}
        return {**about, "organs": organs, "not_found": self.not_found, "detector": self.detections.report()}


def segment(
    scan: ImageSource,
    organs: Sequence[str] | None = None,
    *,
    model: PathLike | None = None,
    device: str | None = None,
    modality: str | None = None,
    series: str | int | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
) -> Segmentation:
    """Find and segment `organs`: by default the liver or, given a `model`, all that it knows.

    Raises OrganNotFound if none of them is in the scan.
    """
    volume = read_volume(scan, series)
    agents = agents_for(volume, organs, model, device, modality)
    agents[0].detected.require_suitable([agent.organ for agent in agents])
    # The detector gains most from every core. Clearing a large labelmap then takes one, during the first steps.
    with ThreadPoolExecutor(1) as pool, ExitStack() as meanwhile:
        blank = pool.submit(blank_labelmap, volume)
        if volume.array.size > _LARGE_VOXELS:
            meanwhile.enter_context(sparing_a_core())

        def run(agent: ScanAgent) -> Episode[ScanAgent]:
            episode = episode_of(agent, settings)
            while episode.step():
                if blank.done():
                    meanwhile.close()
            return episode

        episodes = run_each(agents, run)
        meanwhile.close()
        return replace(delivered(episodes, agents), blank=blank.result())


def run_each(agents: Sequence[ScanAgent], run: Callable[[ScanAgent], Episode[ScanAgent]]) -> list[Episode[ScanAgent]]:
    """The finished episodes of the organs that the detector finds, of which there must be one."""
    names, detected = [agent.organ for agent in agents], agents[0].detected
    detected.require_suitable(names)
    episodes = []
    for agent in agents:
        with suppress(OrganNotFound):
            episodes.append(run(agent))
    if not episodes:
        raise detected.not_found(names)
    return episodes


def delivered(episodes: Sequence[Episode[ScanAgent]], asked: Sequence[ScanAgent]) -> Segmentation:
    """The organs whose episodes ended on something, of which there must be one. The others count as not found."""
    result, names, detected = Segmentation.from_episodes(episodes), [agent.organ for agent in asked], asked[0].detected
    kept = {name: organ for name, organ in result.organs.items() if organ.in_view}
    if not kept:
        raise detected.not_found(names)
    missing = tuple(name for name in names if name not in kept)
    return replace(result, organs=kept, not_found=missing, notices=result.notices + detected.causes(missing))


def segmentation_episode(
    scan: ImageSource,
    organ: str = "liver",
    *,
    model: PathLike | None = None,
    device: str | None = None,
    modality: str | None = None,
    series: str | int | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
) -> Episode[ScanAgent]:
    """An episode to step through. The detector places it, unless `place` is called with a place first."""
    return episode_of(agents_for(read_volume(scan, series), [organ], model, device, modality)[0], settings)


def episode_of(agent: ScanAgent, settings: Settings | Mapping[str, Any] | None) -> Episode[ScanAgent]:
    """A mapping changes only those of the model's settings that it names."""
    if isinstance(settings, Mapping):
        settings = build(Settings, {**asdict(agent.settings), **settings}, "the settings")
    return Episode(agent, settings)
