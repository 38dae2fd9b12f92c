"""The result of a brain-shift correction: the landmarks' new places, the transform and the warped MRI."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import SimpleITK as sitk

from deepaction.agent.brain_shift.match import Match
from deepaction.agent.brain_shift.model import ShiftModel
from deepaction.agent.brain_shift.point_agent import LEAST_JACOBIAN, PointAgent
from deepaction.agent.episode import Episode, State, Step
from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.geometry.warp import Warp

Side = Literal["mri", "ultrasound"]
_HEAD_MM = 190  # from the sweep's middle, along each axis; the written transform's grid adds a margin
_FIELD_SPACING_MM = 5.0


class PairAgent(PointAgent):
    """A PointAgent that keeps what the result needs."""

    def __init__(self, model: ShiftModel, match: Match, mri: Volume, given: np.ndarray, points_on: Side) -> None:
        super().__init__(model, match, given if points_on == "mri" else given[:0])
        self.mri, self.given, self.points_on = mri, given, points_on


@dataclass(frozen=True, eq=False)
class Registration:
    """All points are (N, 3) in RAS mm, in the order in which they were given."""

    given: np.ndarray
    points: np.ndarray  # their places in the other image
    expected_error_mm: np.ndarray  # (N,)
    extrapolated: np.ndarray  # (N,) true outside the sweep or the MRI, where no image evidence backs the place
    warp: Warp  # `.to_ultrasound(points)` and `.to_mri(points)` carry any other points
    confidence: float  # the match's lead over its best rival, as a multiple of the least that is accepted
    steps: Sequence[Step]
    mri: Volume

    @classmethod
    def from_episode(cls, episode: Episode[PairAgent], state: State | None = None) -> "Registration":
        """The result of an episode as it stands, or of one of its earlier states."""
        agent, state = episode.agent, state or episode.state
        warp = agent.warp(state)
        if warp.least_jacobian() < LEAST_JACOBIAN:
            raise NoMatch("The match is not to be trusted: it would fold the brain.")
        forwards = agent.points_on == "mri"
        points = warp.to_ultrasound(agent.given) if forwards else warp.to_mri(agent.given)
        in_mri, in_ultrasound = (agent.given, points) if forwards else (points, agent.given)
        return cls(
            given=agent.given,
            points=points,
            expected_error_mm=agent.expected_error_mm(state, in_mri),
            extrapolated=~agent.match.backs(in_mri, in_ultrasound),
            warp=warp,
            confidence=agent.match.placement.lead / (agent.model.spec.calibration.least_lead or 1),
            steps=tuple(episode.steps),
            mri=agent.mri,
        )

    @property
    def shift_mm(self) -> np.ndarray:
        return np.linalg.norm(self.points - self.given, axis=1)

    @property
    def sweep_shift_mm(self) -> float:
        """The mean shift over the whole sweep."""
        return float(np.linalg.norm(self.warp.to_mri(self.warp.knots) - self.warp.knots, axis=1).mean())

    def columns(self) -> dict[str, list[object]]:
        """What a landmark file or a table says about each point."""
        return {
            "shift_mm": self.shift_mm.round(2).tolist(),
            "expected_error_mm": self.expected_error_mm.round(2).tolist(),
            "extrapolated": ["yes" if outside else "no" for outside in self.extrapolated],
        }

    @property
    def rigid(self) -> np.ndarray:
        """The best rigid fit over the sweep: 4 x 4, from the MRI's RAS to the ultrasound's."""
        return self.warp.rigid

    @cached_property
    def displacement_field(self) -> sitk.Image:
        """`transform` as a vector image. It covers the MRI, the landmarks and any head around the sweep.

        Beyond its grid ITK moves nothing.
        """
        head = self.warp.knots.mean(0) + np.array([[-_HEAD_MM], [_HEAD_MM]])
        held = [head, self.mri.corners, transform_points(self.rigid, self.mri.corners), self.given, self.points]
        return self.warp.displacement_field(np.concatenate(held), _FIELD_SPACING_MM)

    @property
    def transform(self) -> sitk.Transform:
        """As ITK expects it: LPS, from the ultrasound (fixed) to the MRI (moving); Slicer's "from parent"."""
        return sitk.DisplacementFieldTransform(sitk.Image(self.displacement_field))  # it takes the image over

    def warped_mri(self) -> sitk.Image:
        """The corrected MRI on its own grid. Away from the sweep the correction fades into `rigid`."""
        mri = self.mri
        if mri.array.dtype == np.float16:  # ITK has no such type
            mri = Volume(mri.array.astype(np.float32), mri.ijk_to_ras)
        transform = sitk.DisplacementFieldTransform(self.warp.displacement_field(mri.corners))
        return sitk.Resample(mri.to_image(), transform, sitk.sitkLinear, float(np.nanmin(mri.array)))
