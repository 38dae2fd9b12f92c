"""From a scan to its organs: `segment` in one call, or `segmentation_episode` to step through."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from deepaction.episode import OnProgress, Settings, ignore_progress
from deepaction.errors import OrganNotFound
from deepaction.files.images import ImageSource, read_volume
from deepaction.files.output import PathLike
from deepaction.geometry.masks import blank_labelmap, labelmap_of
from deepaction.geometry.volume import Volume
from deepaction.organs import spoken, title_of
from deepaction.schema import build
from deepaction.segmentation.corrections.episodes import ScanEpisode, shared_masks
from deepaction.segmentation.detection import Detections
from deepaction.segmentation.measurements import LiverToSpleen, intensity_unit, liver_to_spleen
from deepaction.segmentation.model_choice import agents_for
from deepaction.segmentation.organ_result import OrganResult
from deepaction.segmentation.plausibility import is_plausible
from deepaction.segmentation.scan_agent import ScanAgent
from deepaction.segmentation.together import run_together


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The organs of one scan. `organs` is in the order of their labels."""

    scan: Volume
    organs: dict[str, OrganResult]
    not_found: tuple[str, ...]  # organs that were asked for and are not in the scan
    modality: str  # CT or MR
    notices: tuple[str, ...]  # sentences on what was assumed or changed in reading the scan
    device: str
    detections: Detections  # what the detector made of the scan

    @classmethod
    def from_episodes(cls, episodes: Sequence[ScanEpisode]) -> "Segmentation":
        """The result of each episode on one scan, as it stands. No two organs share a voxel: see `shared_masks`."""
        agent = episodes[0].agent
        episodes = sorted(episodes, key=lambda one: one.agent.model.spec.label_of(one.agent.organ))
        drawn = zip(episodes, shared_masks(episodes), strict=True)
        organs = {episode.agent.organ: OrganResult.of(episode, mask) for episode, mask in drawn}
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
        return self._filled(blank_labelmap(self.scan))

    @cached_property
    def intensity_unit(self) -> str:
        """HU for a CT in Hounsfield units, and otherwise empty."""
        return intensity_unit(self.scan, self.modality)

    @cached_property
    def liver_to_spleen(self) -> LiverToSpleen | None:
        """The attenuation of their parenchyma. None unless both are well in view in a CT in Hounsfield units."""
        masks = {name: organ.mask for name, organ in self.organs.items()}
        return liver_to_spleen(masks, self.scan, self.intensity_unit)

    def _filled(self, blank: sitk.Image) -> sitk.Image:
        return labelmap_of({organ.label: organ.mask for organ in self.organs.values()}, self.scan, blank)

    def report(self) -> dict[str, Any]:
        """Plain data for JSON. It holds nothing that names the patient, not even the file's name."""
        organs = {
            name: {
                "label": organ.label,
                **organ.measurements.report(),
                "flags": organ.flags,
                "corrected": organ.corrected,
                "expected_surface_error_mm": round(organ.expected_surface_error_mm, 2),
                "expected_dice": round(organ.expected_dice, 1),
                "end_reason": organ.end_reason,
                "steps": [
                    {"action": step.action, "q_values": step.q_values, "moved_mm": float(step.moved_mm.mean())}
                    for step in organ.steps
                ],
            }
            for name, organ in self.organs.items()
        }
        about = {"model": self.model_name, "modality": self.modality, "device": self.device, "notices": self.notices}
        return {
            **about,
            "intensity_unit": self.intensity_unit,
            "organs": organs,
            "liver_to_spleen": self.liver_to_spleen and self.liver_to_spleen.report(),
            "not_found": self.not_found,
            "detector": self.detections.report(),
        }


def segment(
    scan: ImageSource,
    organs: Sequence[str] | None = None,
    *,
    model: PathLike | None = None,
    device: str | None = None,
    modality: str | None = None,
    series: str | int | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    corrections: Mapping[str, ArrayLike] | None = None,
    on_progress: OnProgress = ignore_progress,
    lazy_labelmap: bool = False,
) -> Segmentation:
    """Find and segment organs in a CT or MRI.

    Args:
        scan: An image file, a DICOM folder, a SimpleITK image or a `Volume`.
        organs: Their names. By default the liver or, given a `model`, all that it knows.
        model: A model file, or the name of a shipped model. By default it is chosen by the scan's modality.
        device: "cpu", "cuda" or "cuda:N". By default the GPU if there is one.
        modality: Treat the scan as "CT" or "MR" instead of detecting it.
        series: Which volume to read, if the file or folder holds several.
        settings: In place of the model's. A mapping changes only the settings that it names.
        corrections: For an organ, (N, 3) RAS points in mm that its surface must pass through. A point outside the
            scan is left out, with a notice.
        on_progress: Called with a short text between steps. It may raise to stop the work.
        lazy_labelmap: Make the result's `labelmap` only when it is read, which saves time if it never is.

    Raises:
        InputError: The scan, the model or an option cannot be used.
        OrganNotFound: None of the organs is in the scan.
    """
    volume = read_volume(scan, series)
    on_progress("Looking for the organs…")
    agents, notices = agents_for(volume, organs, model, device, modality), []

    def placed(agent: ScanAgent) -> ScanEpisode:
        episode = _episode_of(agent, settings)
        episode.on_progress = lambda text: on_progress(f"{title_of(agent.organ)}: {text.lower()}")
        episode.place()
        return episode

    episodes = run_each(agents, placed)
    run_together(episodes)
    for episode in episodes:
        organ = episode.agent.organ
        for refusal in episode.set_corrections(np.reshape((corrections or {}).get(organ, ()), (-1, 3))):
            notices.append(f"A correction of the {spoken(organ)} was left out. {refusal}")
    on_progress("Filling the surfaces…")
    # Clearing a large labelmap takes as long as drawing the masks, and each needs only one core.
    with ThreadPoolExecutor(1) as pool:
        blank = None if lazy_labelmap else pool.submit(blank_labelmap, volume)
        result = found_organs(episodes, agents)
    result = replace(result, notices=(*result.notices, *notices))
    if blank:
        vars(result)["labelmap"] = result._filled(blank.result())  # where cached_property keeps it
    return result


def run_each(agents: Sequence[ScanAgent], run: Callable[[ScanAgent], ScanEpisode]) -> list[ScanEpisode]:
    """The episodes that `run` returns for the organs that the detector finds. Raises OrganNotFound if there is none."""
    names, detected = [agent.organ for agent in agents], agents[0].detected
    detected.require_suitable(names)
    episodes = []
    for agent in agents:
        with suppress(OrganNotFound):
            episodes.append(run(agent))
    if not episodes:
        raise detected.not_found(names)
    return episodes


def found_organs(episodes: Sequence[ScanEpisode], asked: Sequence[ScanAgent]) -> Segmentation:
    """The results that lie within the scan. The other organs that were `asked` for are listed as not found.

    Raises:
        OrganNotFound: No result lies within the scan.
    """
    result, names, detected = Segmentation.from_episodes(episodes), [agent.organ for agent in asked], asked[0].detected
    agents = {agent.organ: agent for agent in asked}
    kept = {name: one for name, one in result.organs.items() if is_plausible(agents[name], one.mesh, one.mask)}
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
) -> ScanEpisode:
    """An episode of one organ, to step through. The arguments are those of `segment`.

    The detector places the template at the first step, unless `Episode.place` was given a place before.

    Raises:
        InputError: The scan, the model or an option cannot be used.
    """
    return _episode_of(agents_for(read_volume(scan, series), [organ], model, device, modality)[0], settings)


def _episode_of(agent: ScanAgent, settings: Settings | Mapping[str, Any] | None) -> ScanEpisode:
    if isinstance(settings, Mapping):
        settings = build(Settings, {**asdict(agent.settings), **settings}, "the settings")
    return ScanEpisode(agent, settings)
