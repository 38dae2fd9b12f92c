"""The result of a brain-shift correction: the landmarks' new places, the transform and the warped MRI."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import SimpleITK as sitk

from deepaction.episode import Episode, State, Step
from deepaction.errors import InputError, NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.evidence import Evidence
from deepaction.registration.model import ShiftModel
from deepaction.registration.point_agent import MIN_JACOBIAN, PointAgent
from deepaction.registration.shift_field import ShiftField
from deepaction.registration.shift_report import ShiftReport

Side = Literal["mri", "ultrasound"]
_HEAD_MM = 190  # from the sweep's middle, along each axis; the written transform's grid adds a margin
_FIELD_SPACING_MM = 5.0


class PairAgent(PointAgent):
    """A PointAgent that also holds the MRIs and the landmarks as they were `given`, on the image `points_on`."""

    def __init__(
        self, model: ShiftModel, evidence: Evidence, mris: Sequence[Volume], given: np.ndarray, points_on: Side
    ) -> None:
        super().__init__(model, evidence, given if points_on == "mri" else given[:0])
        self.mris, self.given, self.points_on = mris, given, points_on


@dataclass(frozen=True, eq=False)
class Registration(ShiftReport):
    """The result of `register`: the landmarks and their errors (see ShiftReport), and the correction itself."""

    warp: ShiftField  # `.to_ultrasound(points)` and `.to_mri(points)` carry any other points
    steps: Sequence[Step]
    mri: Volume  # the first one given
    other_mris: Sequence[Volume] = ()
    notices: tuple[str, ...] = ()  # sentences for the user, such as that a broken torch was not used

    @classmethod
    def from_episode(cls, episode: Episode[PairAgent], state: State | None = None) -> "Registration":
        """The result of a `registration_episode` as it stands, or of one of its earlier states.

        Raises NoMatch if the shift field would fold.
        """
        agent, state = episode.agent, state or episode.state
        warp = agent.warp(state)
        if warp.min_jacobian() < MIN_JACOBIAN:
            raise NoMatch("The match is not to be trusted: it would fold the brain.")
        forwards = agent.points_on == "mri"
        points = warp.to_ultrasound(agent.given) if forwards else warp.to_mri(agent.given)
        in_mri, in_ultrasound = (agent.given, points) if forwards else (points, agent.given)
        errors = agent.expected_error_mm(state, np.concatenate([in_mri, agent.match.anchors]))
        return cls(
            given=agent.given,
            points=points,
            expected_error_mm=errors[: len(points)],
            extrapolated=~agent.match.has_data_at(in_mri, in_ultrasound),
            confidence=agent.model.spec.calibration.confidence(agent.match.placement.peak_margin),
            sweep_shift_mm=float(np.linalg.norm(warp.to_mri(warp.knots) - warp.knots, axis=1).mean()),
            sweep_error_mm=float(errors[len(points) :].mean()),
            found_shift_mm=float(np.linalg.norm(agent.evidence.shift, axis=1).mean()),
            applied_share=agent.evidence.share,
            warp=warp,
            steps=tuple(episode.steps),
            mri=agent.mris[0],
            other_mris=tuple(agent.mris[1:]),
            notices=tuple(filter(None, [agent.model.notice])),
        )

    @property
    def rigid(self) -> np.ndarray:
        """The best rigid fit over the sweep: 4 x 4, from the MRI's RAS to the ultrasound's."""
        return self.warp.rigid

    @cached_property
    def displacement_field(self) -> sitk.Image:
        """`transform` as an image of LPS vectors in mm. It covers the MRIs, the landmarks and a head around the sweep.

        Beyond its grid ITK moves nothing.
        """
        head = self.warp.knots.mean(0) + np.array([[-_HEAD_MM], [_HEAD_MM]])
        corners = np.concatenate([mri.corners for mri in (self.mri, *self.other_mris)])
        held = [head, corners, transform_points(self.rigid, corners), self.given, self.points]
        return self.warp.displacement_field(np.concatenate(held), _FIELD_SPACING_MM)

    @property
    def transform(self) -> sitk.Transform:
        """As ITK expects it: LPS, from the ultrasound (fixed) to the MRI (moving); Slicer's "from parent"."""
        return sitk.DisplacementFieldTransform(sitk.Image(self.displacement_field))  # a copy: ITK empties the image

    def warped_mri(self, index: int = 0) -> sitk.Image:
        """The corrected MRI on its own grid. Away from the sweep the correction fades into `rigid`.

        `index` counts the MRIs that were given, from 0. Raises InputError if there is no such MRI.
        """
        mris = [self.mri, *self.other_mris]
        if not 0 <= index < len(mris):
            raise InputError(f"There is no MRI of index {index}: the correction was made from {len(mris)}.")
        mri = mris[index]
        if mri.array.dtype == np.float16:  # ITK has no such type
            mri = Volume(mri.array.astype(np.float32), mri.ijk_to_ras)
        return Volume(self.warp.resample(mri), mri.ijk_to_ras).to_image()
