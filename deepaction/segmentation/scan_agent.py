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
        self._kept: dict[tuple[float, ...], tuple[np.ndarray, Roi]] = {}

    def sample(self, points: Array, around: np.ndarray, spec: LevelSpec) -> Array:
        """`points` lie within the level's reach of the vertices `around`."""
        needed, kept = self._box(around, _MIN_MARGIN * spec.reach_mm), self._kept.get(_grid_of(spec))
        if kept is None or (needed[0] < kept[0][0]).any() or (needed[1] > kept[0][1]).any():
            kept = self._kept[_grid_of(spec)] = self._extracted(self._box(around, _MARGIN * spec.reach_mm), spec)
        return kept[1].sample_channels(points, spec.darkest)

    def share(self, others: Sequence["RoiCache"], around: Sequence[np.ndarray], spec: LevelSpec) -> None:
        """Cut the scan once for several meshes, unless they lie so far apart that a region for each is less work."""
        boxes = [self._box(points, _MARGIN * spec.reach_mm) for points in around]
        union = self._box(np.concatenate(boxes), 0)
        if _volume(union) < sum(map(_volume, boxes)):
            kept = self._extracted(union, spec)
            for cache in self, *others:
                cache._kept[_grid_of(spec)] = kept

    @cached_property
    def _scan(self) -> Volume:
        return self._detected.scan.transformed(self._detected.pose.ras_to_patient)

    @cached_property
    def _everything(self) -> np.ndarray:
        return np.array([self._scan.corners.min(axis=0), self._scan.corners.max(axis=0)])

    def _box(self, points: np.ndarray, margin_mm: float) -> np.ndarray:
        rows = points.T.copy()  # along which numpy is many times faster
        return np.clip([rows.min(axis=1) - margin_mm, rows.max(axis=1) + margin_mm], *self._everything)

    def _extracted(self, box: np.ndarray, spec: LevelSpec) -> tuple[np.ndarray, Roi]:
        """A box that holds most of the scan becomes the whole scan, which the other organs can then share."""
        detected, model = self._detected, self._detected.model

        def extract(part: np.ndarray | None) -> Roi:
            roi = replace(detected.normaliser, window=self._window).extract(
                self._scan, spec.spacing_mm, part, model.backend
            )
            return filtered(roi, self._window, model.spec.preprocessing)

        if _volume(box) < _WHOLE_ABOVE * _volume(self._everything):
            return box, extract(box)
        key = *_grid_of(spec), *self._window
        if key not in detected.whole_rois:
            detected.whole_rois[key] = extract(None)
        return self._everything, detected.whole_rois[key]


def share_regions(agents: Sequence[ScanAgent], states: Sequence[State]) -> None:
    """Agents that start from these states on one scan, and read it alike, get one ROI for their coarsest level."""
    groups = defaultdict(list)
    for agent, state in zip(agents, states, strict=True):
        groups[_grid_of(agent.model.spec.levels[0]), agent.model.spec.sampled_window].append((agent, state))
    for group in groups.values():
        first, *others = (agent for agent, _ in group)
        around = [agent.as_seen(state).points for agent, state in group]
        first.sampler.share([agent.sampler for agent in others], around, first.model.spec.levels[0])


def _grid_of(spec: LevelSpec) -> tuple[float, ...]:
    return spec.voxel_mm, spec.slice_mm


def _volume(box: np.ndarray) -> float:
    return float(np.prod(box[1] - box[0]))
