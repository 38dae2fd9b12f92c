"""The mesh agent on a user's scan. The detector places it, and it sees every patient as an adult lying flat."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from deepaction.backend import Array
from deepaction.backend.roi import Roi, Window
from deepaction.episode import Pin, Proposal, State
from deepaction.errors import InputError
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.organs import opposite
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.mesh_agent import MeshAgent
from deepaction.segmentation.model import Model
from deepaction.segmentation.observation import LevelSpec
from deepaction.segmentation.preprocessing import filtered

# Margins around the mesh, in reaches. The few far samples that miss an ROI count as beyond the scan, which
# the agent is trained for, and that saves extracting it again.
_MARGIN, _MIN_MARGIN = 1.25, 0.4
_WHOLE_ABOVE = 0.8  # of the scan's volume


class ScanAgent(MeshAgent):
    """States, moves and errors are in RAS mm. β and the Q-values are in the patient's frame, so in an adult's mm."""

    sampler: "RoiCache"

    def __init__(self, model: Model, organ: str, detected: DetectedScan) -> None:
        """`detected` may be another model's, if that reads the scan in the same way and detects the organ."""
        self.detected, self.scan = detected, detected.scan
        super().__init__(model, organ, RoiCache(detected, model.spec.sampled_window))

    @cached_property
    def role(self) -> str:
        """The organ that the networks see. They see a mirrored patient mirrored back, so left and right swap."""
        is_swapped = self.detected.pose.is_mirrored and opposite(self.organ) in self.model.spec.organs
        return opposite(self.organ) if is_swapped else self.organ

    @property
    def template(self) -> Mesh:
        """The mean shape, centred on the origin, and turned and scaled with the patient."""
        mesh = super().template
        return Mesh(self._in_ras(mesh.vertices, 0), mesh.faces)

    def locate(self) -> np.ndarray:
        """The 4 x 4 placement of the template on the organ. Raises if the scan is not one to segment."""
        self.detected.require_suitable([self.organ])
        detection, template = self.detected.detection_of(self.role), self.template
        if not detection.is_found:
            raise self.detected.not_found([self.organ])
        scale = 1 if detection.whole_ml is None else (detection.whole_ml / template.volume_ml) ** (1 / 3)
        return affine(scale * np.eye(3), detection.centre - scale * template.centroid)

    def start(self, placement: np.ndarray | None) -> State:
        # An ROI's bounds affect the samples a little, so each episode starts without any.
        self.sampler = RoiCache(self.detected, self.model.spec.sampled_window)
        if self.organ not in self.detected.model.spec.located:
            raise self.detected.not_found([self.organ])
        if placement is not None:
            self.detected.require_usable_values()
        return super().start(self.locate() if placement is None else placement)

    def as_proposed(self, seen: Proposal, state: State) -> Proposal:
        moves = {action: self._in_ras(move, state.level) for action, move in seen.moves.items()}
        return Proposal(state, moves, seen.q_values, self._errors_in_ras(seen.expected_error_mm, state.level))

    def coarse_errors(self, state: State) -> np.ndarray:
        return self._errors_in_ras(super().coarse_errors(self.as_seen(state)), 0)

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        if self.scan.mm_outside(position) > 0:
            raise InputError("The point lies outside the scan. Put it on the organ's boundary.")
        return super().correct(state, position, vertex, beta)

    def _order(self, level: int) -> np.ndarray | slice:
        """A mirrored mesh would be inside out. Renumbering its vertices by their mirror images mends that."""
        return self.sphere(level).mirror_images if self.detected.pose.is_mirrored else slice(None)

    def as_seen(self, state: State) -> State:
        """The state in the patient's frame. The pins keep their vertex numbers, as the observation reads none."""
        matrix = self.detected.pose.ras_to_patient
        pins = tuple(Pin(pin.vertex, tuple(transform_points(matrix, pin.position))) for pin in state.pins)
        prompts = tuple(replace(one, position=tuple(transform_points(matrix, one.position))) for one in state.prompts)
        points = transform_points(matrix, state.points[self._order(state.level)]).astype(np.float32)
        return replace(state, points=points, pins=pins, prompts=prompts)

    def _in_ras(self, vectors: np.ndarray, level: int) -> np.ndarray:
        return (vectors[self._order(level)] @ self.detected.pose.linear.T).astype(np.float32)

    def _errors_in_ras(self, errors: np.ndarray, level: int) -> np.ndarray:
        return errors[self._order(level)] * np.float32(self.detected.pose.scale)


class RoiCache:
    """The regions of a scan that an agent samples, in the patient's frame, extracted anew as its mesh moves."""

    def __init__(self, detected: DetectedScan, window: Window) -> None:
        self._detected, self._window = detected, window
        self._kept: dict[LevelSpec, tuple[np.ndarray, Roi]] = {}

    def sample(self, points: Array, around: np.ndarray, spec: LevelSpec) -> Array:
        """`points` lie within the level's reach of the vertices `around`."""
        needed, kept = self._box(around, _MIN_MARGIN * spec.reach_mm), self._kept.get(spec)
        if kept is None or (needed[0] < kept[0][0]).any() or (needed[1] > kept[0][1]).any():
            kept = self._kept[spec] = self._extracted(self._box(around, _MARGIN * spec.reach_mm), spec)
        return kept[1].sample_channels(points, spec.darkest)

    def share(self, needs: Sequence[tuple["RoiCache", np.ndarray, LevelSpec]]) -> None:
        """Cut the scan once for several caches' vertices, at one spacing. Each gets the ROI that it would get alone."""
        boxes = [self._box(around, _MARGIN * spec.reach_mm) for _, around, spec in needs]
        union = self._box(np.concatenate(boxes), 0)
        if _volume(union) < sum(map(_volume, boxes)):  # else they lie so far apart that it is more work
            shared = self._read(None if self._is_most(union) else union, needs[0][2])
            for (cache, _, spec), box in zip(needs, boxes, strict=True):
                cache._kept[spec] = self._extracted(box, spec, shared)

    @cached_property
    def _scan(self) -> Volume:
        return self._detected.scan.transformed(self._detected.pose.ras_to_patient)

    @cached_property
    def _everything(self) -> np.ndarray:
        return np.array([self._scan.corners.min(axis=0), self._scan.corners.max(axis=0)])

    def _box(self, points: np.ndarray, margin_mm: float) -> np.ndarray:
        rows = points.T.copy()  # along which numpy is many times faster
        return np.clip([rows.min(axis=1) - margin_mm, rows.max(axis=1) + margin_mm], *self._everything)

    def _is_most(self, box: np.ndarray) -> bool:
        return _volume(box) >= _WHOLE_ABOVE * _volume(self._everything)

    def _read(self, box: np.ndarray | None, spec: LevelSpec) -> Roi:
        normaliser = replace(self._detected.normaliser, window=self._window)
        return normaliser.extract(self._scan, spec.spacing_mm, box, self._detected.model.backend)

    def _extracted(self, box: np.ndarray, spec: LevelSpec, shared: Roi | None = None) -> tuple[np.ndarray, Roi]:
        """A box that holds most of the scan becomes the whole scan, which later episodes can then use too."""
        whole_rois, preprocessing = self._detected.whole_rois, self._detected.model.spec.preprocessing
        if not self._is_most(box):
            return box, filtered(shared.cropped(box) if shared else self._read(box, spec), self._window, preprocessing)
        key = *spec.spacing_mm, *self._window
        if key not in whole_rois:
            whole_rois[key] = filtered(shared or self._read(None, spec), self._window, preprocessing)
        return self._everything, whole_rois[key]


def share_regions(agents: Sequence[ScanAgent], states: Sequence[State]) -> None:
    """Agents that start from these states on one scan, and read it alike, read it once for their coarsest level."""
    groups = defaultdict(list)
    for agent, state in zip(agents, states, strict=True):
        spec, window = agent.model.spec.levels[0], agent.model.spec.sampled_window
        groups[*spec.spacing_mm, *window].append((agent.sampler, agent.as_seen(state).points, spec))
    for needs in groups.values():
        needs[0][0].share(needs)


def _volume(box: np.ndarray) -> float:
    return float(np.prod(box[1] - box[0]))
