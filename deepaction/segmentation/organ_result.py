"""One organ's result: its mesh and mask, and how far to trust them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepaction.backend.device import sparing_a_core
from deepaction.episode import Episode, State, Step
from deepaction.geometry.masks import CUT_CM2, is_cut, overlap, voxels_under
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.padding import at_padding
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.volume import Volume
from deepaction.organs import CHECK_THIS, PARTIAL, label_of
from deepaction.segmentation.scan_agent import ScanAgent
from deepaction.segmentation.second_opinion import Disagreement, disagreement
from deepaction.segmentation.uncertainty import Uncertainty

_MIN_IN_VIEW = 0.01  # of the mesh's volume


@dataclass(frozen=True, eq=False)
class OrganResult:
    label: int  # its value in the labelmap
    mesh: Mesh  # closed; where the scan cuts the organ off, it goes on as a guess
    seen: np.ndarray  # (N,) whether each vertex is on a boundary that the scan shows
    mask: Volume  # 0 or 1, on a crop of the scan's grid
    volume_ml: float  # of the voxels in the labelmap
    flags: tuple[str, ...]
    steps: tuple[Step, ...]  # the placement, then each action
    end_reason: str | None
    expected_error_mm: np.ndarray  # for each vertex
    expected_surface_error_mm: float  # their mean within the scan
    expected_dice: float
    disagreement: Disagreement | None  # with the detector's mask; None if it has none
    model_name: str
    scan: Volume

    @classmethod
    def of(cls, episode: Episode[ScanAgent], taken: Sequence[Volume] = ()) -> "OrganResult":
        """The episode as it stands, less the voxels that are `taken` by other organs."""
        agent, last = episode.agent, episode.propose()
        with ThreadPoolExecutor(1) as pool, sparing_a_core():
            drawing = pool.submit(_drawn, agent, last.state, taken)
            coarse_errors = agent.coarse_errors(last.state) if last.state.level else last.expected_error_mm
            detection = agent.detected.detection_of(agent.role)
            second = None if detection.mask is None else disagreement(last.state.mesh, detection.mask)
        mesh, mask, volume_ml = drawing.result()

        model, within = agent.model, agent.scan.mm_outside(mesh.vertices) < 0
        padded = within & at_padding(mesh, agent.scan)
        seen, partial = within & ~padded, is_cut(mask, agent.scan) or bool(mesh.vertex_areas @ padded > 100 * CUT_CM2)
        uncertainty = Uncertainty.of(coarse_errors, last.expected_error_mm, mesh, seen, volume_ml)
        errors, error, loss = model.spec.calibration.applied(uncertainty, second)
        is_disputed = not detection.is_found or (second is not None and second.is_serious)
        doubtful = 100 - loss < model.spec.check_below_dice or is_disputed or agent.detected.is_in_doubt
        flags = (PARTIAL,) * partial + (CHECK_THIS,) * doubtful
        label, name = label_of(agent.organ, model.spec.organs), model.card.get("name", "unnamed")
        steps, end_reason = tuple(episode.steps), episode.end_reason
        return cls(
            label,
            mesh,
            seen,
            mask,
            volume_ml,
            flags,
            steps,
            end_reason,
            errors,
            error,
            100 - loss,
            second,
            name,
            agent.scan,
        )

    @property
    def in_view(self) -> bool:
        """False if the agent has followed the organ out of the scan altogether."""
        return self.volume_ml >= _MIN_IN_VIEW * self.mesh.volume_ml

    @property
    def least_certain(self) -> np.ndarray:
        """The RAS point of the surface, within the scan, where a correction is most likely needed."""
        return self.mesh.vertices[np.argmax(self.expected_error_mm * self.seen)]

    @cached_property
    def mean_intensity(self) -> float:
        values = voxels_under(self.mask, self.scan)
        values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        return float(values.mean(dtype=float)) if len(values) else np.nan


def _drawn(agent: ScanAgent, state: State, taken: Sequence[Volume]) -> tuple[Mesh, Volume, float]:
    """The clean mesh, its mask, and the mask's volume."""
    mesh = agent.clean_mesh(state)
    mask = rasterise(mesh, agent.scan)
    for other in taken:
        ours, theirs = overlap(mask, other)
        ours &= ~theirs
    return mesh, mask, int(np.count_nonzero(mask.array)) * mask.voxel_ml
