"""The episode's agent for a point cloud. A state's points are the user's landmarks, then the support points."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from deepaction.actions import limit_length
from deepaction.backend import Array
from deepaction.episode import Pin, Proposal, Settings, State
from deepaction.errors import InputError
from deepaction.geometry.transform import transform_points
from deepaction.registration.evidence import Evidence
from deepaction.registration.model import ShiftModel
from deepaction.registration.shift_field import ShiftField, deformation_covariance, rigid_fit

NON_RIGID = "non_rigid"
MIN_JACOBIAN = 0.2
_SUPPORT_MM, _PIN_MM = 0.1, 0.002  # how closely the warp follows a support point, and a pin
_FOLLOW_MM = 1.5  # the amplitude of a translation of the whole brain that a pin may cause, beside DEFORMATION


class PointAgent:
    """Implements `episode.Agent`. The actor moves the support points, and the landmarks follow by interpolation.

    So the result does not depend on the number or order of the landmarks, and they always agree with the transform.
    `landmarks` is (N, 3), in the MRI's RAS mm.
    """

    handovers = ()

    def __init__(self, model: ShiftModel, evidence: Evidence, landmarks: np.ndarray) -> None:
        self.model, self.evidence, self.match, self.landmark_count = model, evidence, evidence.match, len(landmarks)
        self.mri_points = np.concatenate([landmarks, self.match.anchors])  # where the state's points lie in the MRI

    @property
    def settings(self) -> Settings:
        return self.model.spec.settings

    def start(self, placement: np.ndarray | None) -> State:
        """The points under a 4 x 4 MRI-to-ultrasound matrix or, given None, the search's best fit after shrinkage."""
        if placement is None:
            placement = rigid_fit(self.match.anchors, self.match.placed + self.evidence.shrinkage)
        return State(transform_points(placement, self.mri_points).astype(np.float32))

    def displacement(self, state: State) -> Array:
        """(N, 3) mm: the actor's output μ_a(o_t) for the support points, observed at their unshrunk places."""
        match, modes, xp = self.match, self.evidence.modes, self.model.actor.backend
        offsets = state.points[self.landmark_count :] - self.evidence.shrinkage - match.placed
        votes = self.model.actor(match.observe(offsets), match.neighbours, offsets)
        return xp.array(modes.own) @ votes.fit(modes)[0] - xp.array(offsets)

    def propose(self, state: State, beta: float) -> Proposal:
        """The one non-rigid action. There is no value network, and so no Q-value."""
        displacement = self._goal(state).points - state.points
        errors = np.hypot(self._final_error_mm, np.linalg.norm(displacement, axis=1))
        return Proposal(state, {NON_RIGID: self.normalised(displacement, beta)}, {}, errors)

    def normalised(self, displacement: np.ndarray, beta: float) -> np.ndarray:
        """The action a'_β of Eq. 10: no support point moves further than β. One factor for all keeps it smooth."""
        longest = float(np.linalg.norm(displacement[self.landmark_count :], axis=1).max()) + 1e-9
        return displacement * limit_length(np.array([longest]), beta) / longest

    def move(self, state: State, displacement: np.ndarray) -> State:
        return self._with_pins_held(state, state.points + displacement)

    def refine(self, state: State) -> State:
        return state

    def correct(self, state: State, position: np.ndarray, vertex: int | None, beta: float) -> State:
        """Pin one point, by default the nearest landmark, to an RAS `position`. The others follow smoothly.

        Raises InputError if there is no such point, or if the shift field would fold.
        """
        if vertex is None:
            vertex = int(np.linalg.norm(state.points[: self.landmark_count or None] - position, axis=1).argmin())
        if not 0 <= vertex < len(state.points):
            raise InputError(f"There is no point {vertex}: the points are numbered 0 to {len(state.points) - 1}.")
        here = self.mri_points[vertex]
        others = [pin for pin in state.pins if np.linalg.norm(self.mri_points[pin.vertex] - here) > 0.01]
        pinned = replace(state, pins=(*others, Pin(vertex, tuple(position.tolist()))))
        corrected = self._with_pins_held(pinned, state.points)
        if self.warp(corrected).min_jacobian() < MIN_JACOBIAN:
            raise InputError("The landmark cannot go there without folding the brain: check it and those moved before.")
        return corrected

    def warp(self, state: State) -> ShiftField:
        """The shift field that passes through the state's support points and pins."""
        support, pinned = np.arange(self.landmark_count, len(state.points)), [*state.held]
        knots = [*support, *pinned]
        tolerance = [_SUPPORT_MM] * len(support) + [_PIN_MM] * len(pinned)
        return ShiftField.through(self.mri_points[knots], state.points[knots], tolerance)

    def expected_error_mm(self, state: State, mri_points: np.ndarray) -> np.ndarray:
        """(N,) for any (N, 3) points of the MRI. It includes the distance that an unfinished episode has left."""
        displacement = self.warp(self._goal(state)).to_ultrasound(mri_points) - self.warp(state).to_ultrasound(
            mri_points
        )
        return np.hypot(self.evidence.expected_error_mm(mri_points), np.linalg.norm(displacement, axis=1))

    @cached_property
    def _final_error_mm(self) -> np.ndarray:
        return self.evidence.expected_error_mm(self.mri_points)

    def _goal(self, state: State) -> State:
        """Where the actor would go if β did not limit it."""
        points = state.points.astype(float)
        points[self.landmark_count :] += self.model.actor.backend.numpy(self.displacement(state))
        return self._with_pins_held(state, self._with_landmarks_warped(State(points)) if state.pins else points)

    def _with_landmarks_warped(self, state: State) -> np.ndarray:
        """The state's points, with the landmarks where its warp takes them."""
        points, count = state.points.copy(), self.landmark_count
        if count:
            points[:count] = self.warp(state).to_ultrasound(self.mri_points[:count])
        return points

    def _with_pins_held(self, state: State, points: np.ndarray) -> State:
        """The state with these points, deformed as smoothly as possible so that its pins hold."""
        if state.pins:
            pinned, targets = [*state.held], np.array([*state.held.values()])
            influence = deformation_covariance(self.mri_points, self.mri_points[pinned]) + _FOLLOW_MM**2
            among_pins = influence[pinned] + 1e-9 * np.eye(len(pinned))
            points = points + influence @ np.linalg.solve(among_pins, targets - points[pinned])
        return replace(state, points=self._with_landmarks_warped(replace(state, points=points)).astype(np.float32))
