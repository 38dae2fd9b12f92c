"""The episode's agent for a point cloud: the user's landmarks first, then the support points."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from deepaction.actions import limit_length
from deepaction.episode import Pin, Proposal, Settings, State
from deepaction.errors import InputError
from deepaction.geometry.transform import transform_points
from deepaction.registration.evidence import Evidence
from deepaction.registration.model import ShiftModel
from deepaction.registration.shift_field import Warp, deformation_covariance, rigid_fit

NON_RIGID = "non_rigid"
MIN_JACOBIAN = 0.2
_SUPPORT_MM, _PIN_MM = 0.1, 0.002  # how closely the warp follows a support point, and a pin
_FOLLOW_MM = 1.5  # the part of a drag that the whole brain follows, on the scale of DEFORMATION


class PointAgent:
    """The actor sees and moves the support points, and the landmarks ride on the warp that these span.

    So the number and order of the landmarks change nothing, and points and transform always agree.
    """

    handovers = ()

    def __init__(self, model: ShiftModel, evidence: Evidence, landmarks: np.ndarray) -> None:
        self.model, self.evidence, self.match, self.landmark_count = model, evidence, evidence.match, len(landmarks)
        self.mri_points = np.concatenate([landmarks, self.match.anchors])  # where the state's points lie in the MRI

    @property
    def settings(self) -> Settings:
        return self.model.spec.settings

    def start(self, placement: np.ndarray | None) -> State:
        """Under a 4 x 4 MRI-to-ultrasound matrix, or the search's best fit, shrunk as the result will be."""
        if placement is None:
            placement = rigid_fit(self.match.anchors, self.match.placed + self.evidence.shrinkage)
        return State(transform_points(placement, self.mri_points).astype(np.float32))

    def way(self, state: State) -> torch.Tensor:
        """(N, 3) mm to where the support points belong. The actor looks where they would lie without shrinkage."""
        match, modes = self.match, self.evidence.modes
        offsets = match.tables.new_tensor(state.points[self.landmark_count :] - self.evidence.shrinkage - match.placed)
        votes = self.model.actor(match.observe(offsets), match.neighbours, offsets)
        return modes.own @ votes.fit(modes)[0] - offsets

    @torch.no_grad()
    def propose(self, state: State, beta: float) -> Proposal:
        way = self._goal(state).points - state.points
        errors = np.hypot(self._final_error_mm, np.linalg.norm(way, axis=1))
        return Proposal(state, {NON_RIGID: self.normalised(way, beta)}, {}, errors)

    def normalised(self, way: np.ndarray, beta: float) -> np.ndarray:
        """The step of at most β. One factor serves all points, since a step cut short only in places is rough."""
        longest = float(np.linalg.norm(way[self.landmark_count :], axis=1).max()) + 1e-9
        return way * float(limit_length(torch.tensor([longest]), beta)) / longest

    def move(self, state: State, displacement: np.ndarray) -> State:
        return self._settled(state, state.points + displacement)

    def refine(self, state: State) -> State:
        return state

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        """Drag one point, by default the nearest landmark, and let the others follow."""
        if vertex is None:
            vertex = int(np.linalg.norm(state.points[: self.landmark_count or None] - position, axis=1).argmin())
        if not 0 <= vertex < len(state.points):
            raise InputError(f"There is no point {vertex}: the points are numbered 0 to {len(state.points) - 1}.")
        here = self.mri_points[vertex]
        others = [pin for pin in state.pins if np.linalg.norm(self.mri_points[pin.vertex] - here) > 0.01]
        pinned = replace(state, pins=(*others, Pin(vertex, tuple(position.tolist()))))
        corrected = self._settled(pinned, state.points)
        if self.warp(corrected).least_jacobian() < MIN_JACOBIAN:
            raise InputError("The landmark cannot go there without folding the brain: check it and those moved before.")
        return corrected

    def warp(self, state: State) -> Warp:
        support, pinned = np.arange(self.landmark_count, len(state.points)), [pin.vertex for pin in state.pins]
        knots = [*support, *pinned]
        tolerance = [_SUPPORT_MM] * len(support) + [_PIN_MM] * len(pinned)
        return Warp.through(self.mri_points[knots], state.points[knots], tolerance)

    @torch.no_grad()
    def expected_error_mm(self, state: State, mri_points: np.ndarray) -> np.ndarray:
        """For any (N, 3) points of the MRI. The way that an unfinished episode has still to go counts too."""
        way = self.warp(self._goal(state)).to_ultrasound(mri_points) - self.warp(state).to_ultrasound(mri_points)
        return np.hypot(self.evidence.expected_error_mm(mri_points), np.linalg.norm(way, axis=1))

    @cached_property
    def _final_error_mm(self) -> np.ndarray:
        return self.evidence.expected_error_mm(self.mri_points)

    def _goal(self, state: State) -> State:
        """Where the actor would go if β did not limit it."""
        points = state.points.astype(float)
        points[self.landmark_count :] += self.way(state).cpu().numpy()
        return self._settled(state, self._carried(State(points)) if state.pins else points)

    def _carried(self, state: State) -> np.ndarray:
        """The state's points, with the landmarks where its warp takes them."""
        points, count = state.points.copy(), self.landmark_count
        if count:
            points[:count] = self.warp(state).to_ultrasound(self.mri_points[:count])
        return points

    def _settled(self, state: State, points: np.ndarray) -> State:
        """The state with these points, bent as smoothly as can be so that its pins hold."""
        if state.pins:
            pinned, targets = [pin.vertex for pin in state.pins], np.array([pin.position for pin in state.pins])
            influence = deformation_covariance(self.mri_points, self.mri_points[pinned]) + _FOLLOW_MM**2
            among_pins = influence[pinned] + 1e-9 * np.eye(len(pinned))
            points = points + influence @ np.linalg.solve(among_pins, targets - points[pinned])
        return replace(state, points=self._carried(replace(state, points=points)).astype(np.float32))
