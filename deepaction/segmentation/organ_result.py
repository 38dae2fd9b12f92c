"""One organ's result: its mesh and mask, and how far to trust them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepaction.episode import Settings, Step
from deepaction.geometry.icosphere import subdivided
from deepaction.geometry.masks import CUT_CM2, is_cut
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.volume import Volume
from deepaction.organs import CHECK_THIS, PARTIAL
from deepaction.segmentation import measurements
from deepaction.segmentation.corrections.episodes import ScanEpisode
from deepaction.segmentation.measurements import Measurements
from deepaction.segmentation.uncertainty import Disagreement, Uncertainty, disagreement


@dataclass(frozen=True, eq=False)
class OrganResult:
    """Positions are in RAS mm, and N is the number of the mesh's vertices."""

    label: int  # its value in the labelmap
    mesh: Mesh  # the agent's; closed: where the scan cuts the organ off, it goes on as a guess
    seen: np.ndarray  # (N,) whether each vertex is on a boundary that the scan shows
    mask: Volume  # 0 or 1, on a crop of the scan's grid
    volume_ml: float  # of the voxels in the labelmap
    flags: tuple[str, ...]
    steps: tuple[Step, ...]  # the placement, then each action
    end_reason: str | None
    expected_error_mm: np.ndarray  # (N,)
    expected_surface_error_mm: float  # their mean within the scan
    expected_dice: float
    disagreement: Disagreement | None  # with the detector's mask; None if it has none
    model_name: str
    model_settings: Settings  # those that the model was validated with
    scan: Volume

    @classmethod
    def of(cls, episode: ScanEpisode, mask: Volume | None = None) -> "OrganResult":
        """The result of an episode as it stands.

        Args:
            episode: It need not have ended.
            mask: In place of its own, if it shares the scan with other organs.
        """
        agent, last = episode.agent, episode.propose()
        mask, mesh, spec = mask or episode.mask, episode.mesh_of(episode.steps[-1]), agent.model.spec
        volume_ml, seen = measurements.volume_ml(mask), measurements.visible_vertices(mesh, agent.scan)
        on_padding = (agent.scan.mm_outside(mesh.vertices) < 0) & ~seen
        partial = is_cut(mask, agent.scan) or bool(mesh.vertex_areas @ on_padding > 100 * CUT_CM2)

        detection = agent.detected.detection_of(agent.role)
        second = None if detection.mask is None else disagreement(last.state.mesh, detection.mask)
        uncertainty = Uncertainty.of(_coarse_errors(episode), last.expected_error_mm, mesh, seen, volume_ml)
        errors, error, loss = spec.calibration.applied(uncertainty, second)
        is_disputed = not detection.is_found or (second is not None and second.is_serious)
        doubtful = 100 - loss < spec.check_below_dice or is_disputed or agent.detected.is_in_doubt
        doubtful |= episode.layer[0].segment is not None  # the agent has not drawn these voxels
        return cls(
            label=spec.label_of(agent.organ),
            mesh=mesh,
            seen=seen,
            mask=mask,
            volume_ml=volume_ml,
            flags=(PARTIAL,) * partial + (CHECK_THIS,) * doubtful,
            steps=tuple(episode.steps),
            end_reason=episode.end_reason,
            expected_error_mm=errors,
            expected_surface_error_mm=error,
            expected_dice=100 - loss,
            disagreement=second,
            model_name=agent.model.card.get("name", "unnamed"),
            model_settings=agent.settings,
            scan=agent.scan,
        )

    @property
    def corrected(self) -> bool:
        """Whether the user has changed it, so that the mask may differ from the mesh."""
        state = self.steps[-1].state
        return bool(state.pins or state.prompts or self.steps[0].segment)

    @cached_property
    def surface(self) -> Mesh:
        """What the labelmap shows: the mesh or, once corrected, the mask's smoothed boundary."""
        from deepaction.geometry.mask_surface import surface_of_mask  # VTK is slow to import

        return surface_of_mask(self.mask) if self.corrected else self.mesh

    @property
    def least_certain(self) -> np.ndarray:
        """The (3,) RAS point of the surface, within the scan, where a correction is most likely needed."""
        state = self.steps[-1].state
        corrected = [*(pin.position for pin in state.pins), *(prompt.position for prompt in state.prompts)]
        points = measurements.uncertain_points(self.mesh, self.expected_error_mm, self.seen, corrected)
        return next(points, self.mesh.vertices[0])

    @cached_property
    def mean_intensity(self) -> float:
        """The mean of the scan's values in the mask: Hounsfield units for a CT."""
        return measurements.mean_intensity(self.mask, self.scan)

    @cached_property
    def measurements(self) -> Measurements:
        """The figures for a report: the volume with its 95 % range, the intensities and the craniocaudal length."""
        return Measurements.of(self.mask, self.scan, self.expected_dice, self.flags)


def _coarse_errors(episode: ScanEpisode) -> np.ndarray:
    """(N,) what the coarsest level's actor expects. If it had settled and nothing was corrected, it has said so."""
    last, levels = episode.propose(), episode.agent.model.spec.levels
    if not last.state.level:
        return last.expected_error_mm
    said = [step.settled_errors_mm for step in episode.steps if not step.state.level][-2:]
    errors = next((errors for errors in reversed(said) if errors is not None), None)
    if errors is None or last.state.pins or last.state.prompts:
        errors = episode.agent.coarse_errors(last.state)
    return subdivided(errors, levels[0].subdivisions, levels[last.state.level].subdivisions)
