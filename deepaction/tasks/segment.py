"""Organ segmentation."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from deepaction.agent.device import choose_device
from deepaction.agent.episode import Episode, Settings, Step
from deepaction.agent.model import load_model
from deepaction.agent.scan_agent import ScanAgent, not_found
from deepaction.errors import InputError, OrganNotFound
from deepaction.files.images import Scan, read_volume
from deepaction.files.output import PathLike
from deepaction.geometry.masks import blank_labelmap, is_cut, labelmap_of, overlap, voxels_under
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.volume import Volume
from deepaction.organs import label_of

PARTIAL, CHECK_THIS = "partial", "check this"
_LEAST_IN_VIEW = 0.01  # of the mesh's volume


@dataclass(frozen=True, eq=False)
class OrganResult:
    label: int  # its value in the labelmap
    mesh: Mesh  # closed; where the scan cuts the organ off, it goes on as a guess
    mask: Volume  # 0 or 1, on a crop of the scan's grid
    flags: tuple[str, ...]
    steps: tuple[Step, ...]  # the placement, then each action
    end_reason: str | None
    expected_error_mm: np.ndarray  # for each vertex
    scan: Volume

    @cached_property
    def volume_ml(self) -> float:
        """Of the voxels in the labelmap."""
        return int(np.count_nonzero(self.mask.array)) * self.mask.voxel_ml

    @property
    def in_view(self) -> bool:
        """False if the agent has followed the organ out of the scan altogether."""
        return self.volume_ml >= _LEAST_IN_VIEW * self.mesh.volume_ml

    @cached_property
    def mean_intensity(self) -> float:
        values = voxels_under(self.mask, self.scan)
        values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        return float(values.mean(dtype=float)) if len(values) else np.nan


@dataclass(frozen=True, eq=False)
class Segmentation:
    scan: Volume
    organs: dict[str, OrganResult]
    not_found: tuple[str, ...]  # organs that were asked for and are not in the scan
    model_name: str
    device: str
    blank: sitk.Image | None = field(default=None, repr=False)  # made ahead, to become the labelmap

    @classmethod
    def from_episodes(cls, episodes: Sequence[Episode[ScanAgent]], not_found: Sequence[str] = ()) -> "Segmentation":
        """The result of each episode as it stands. Where two organs overlap, the earlier one keeps the voxels."""
        organs: dict[str, OrganResult] = {}
        for episode in episodes:
            organs[episode.agent.organ] = _result(episode, [organ.mask for organ in organs.values()])
        agent = episodes[0].agent
        return cls(agent.scan, organs, tuple(not_found), agent.model.card.get("name", "unnamed"), str(agent.device))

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
                "mean_intensity": round(organ.mean_intensity, 1),
                "flags": organ.flags,
                "end_reason": organ.end_reason,
                "steps": [
                    {"action": step.action, "q_values": step.q_values, "moved_mm": float(step.moved_mm.mean())}
                    for step in organ.steps
                ],
            }
            for name, organ in self.organs.items()
        }
        return {"model": self.model_name, "device": self.device, "organs": organs, "not_found": self.not_found}


def segment(
    scan: Scan,
    organs: Sequence[str] | None = None,
    *,
    model: PathLike | None = None,
    device: str | None = None,
    modality: str | None = None,
    series: str | int | None = None,
    settings: Settings | None = None,
) -> Segmentation:
    """Find and segment `organs`, by default all that the model knows. Raises OrganNotFound if none is in the scan."""
    loaded, volume = load_model(model, choose_device(device)), read_volume(scan, series)
    names = loaded.spec.organs if organs is None else [organs] if isinstance(organs, str) else [*dict.fromkeys(organs)]
    if not names:
        raise InputError("No organ was asked for.")
    found, missing = [], []
    for episode in [Episode(ScanAgent(loaded, name, volume, modality), settings) for name in names]:
        try:
            episode.run()
            found.append(episode)
        except OrganNotFound:
            missing.append(episode.agent.organ)

    if found:
        # Clearing a large labelmap takes about as long as filling the mesh, and each needs only one core.
        with ThreadPoolExecutor(1) as pool:
            blank = pool.submit(blank_labelmap, volume)
            result = replace(Segmentation.from_episodes(found, missing), blank=blank.result())
        gone = [name for name, organ in result.organs.items() if not organ.in_view]
        if len(gone) < len(found):
            kept = [episode for episode in found if episode.agent.organ not in gone]
            return Segmentation.from_episodes(kept, missing + gone) if gone else result
    raise not_found(names)


def segmentation_episode(
    scan: Scan,
    organ: str = "liver",
    *,
    model: PathLike | None = None,
    device: str | None = None,
    modality: str | None = None,
    series: str | int | None = None,
    settings: Settings | None = None,
) -> Episode[ScanAgent]:
    """An episode to step through. The locator places it, unless `place` is called with a place first."""
    loaded = load_model(model, choose_device(device))
    return Episode(ScanAgent(loaded, organ, read_volume(scan, series), modality), settings)


def _result(episode: Episode[ScanAgent], taken: Sequence[Volume]) -> OrganResult:
    agent, last = episode.agent, episode.propose()
    mesh, errors = agent.clean_mesh(last.state), last.expected_error_mm
    mask = rasterise(mesh, agent.scan)
    for other in taken:
        ours, theirs = overlap(mask, other)
        ours &= ~theirs

    in_view = errors[agent.scan.mm_outside(mesh.vertices) < 0]
    doubtful = not len(in_view) or in_view.mean() > agent.model.spec.check_above_mm
    flags = (PARTIAL,) * is_cut(mask, agent.scan) + (CHECK_THIS,) * bool(doubtful)
    label = label_of(agent.organ, agent.model.spec.organs)
    return OrganResult(label, mesh, mask, flags, tuple(episode.steps), episode.end_reason, errors, agent.scan)
