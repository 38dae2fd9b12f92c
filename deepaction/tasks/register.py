"""Brain-shift correction: from an MRI, a tracked ultrasound sweep and landmarks to the landmarks' new places."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from deepaction.agent.brain_shift.match import Match, match_images, part_within
from deepaction.agent.brain_shift.model import ShiftModel, load_shift_model
from deepaction.agent.brain_shift.point_agent import LEAST_JACOBIAN, PointAgent
from deepaction.agent.brain_shift.search import REACH_MM
from deepaction.agent.device import choose_device
from deepaction.agent.episode import Episode, Settings, State, Step
from deepaction.errors import InputError, NoMatch
from deepaction.files.images import Scan, read_volume
from deepaction.files.output import PathLike
from deepaction.geometry.transform import LPS_TO_RAS, affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.geometry.warp import Warp

Side = Literal["mri", "ultrasound"]
_FARTHEST_LANDMARK_MM = 250  # from the sweep; no head is larger
_ALIKE_LEADS = 0.5  # a true pair may pass both ways too, but far more weakly the wrong way round
_MIDDLE_MM = 25
_HEAD_MM = 220  # the written transform reaches this far from the sweep's middle, along each axis
_FIELD_SPACING_MM, _FIELD_MARGIN_MM = 5.0, 30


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
        held = np.concatenate(
            [self.mri.corners, transform_points(self.rigid, self.mri.corners), self.given, self.points]
        )
        middle = self.warp.knots.mean(0)
        low = np.minimum(held.min(0) - _FIELD_MARGIN_MM, middle - _HEAD_MM)
        high = np.maximum(held.max(0) + _FIELD_MARGIN_MM, middle + _HEAD_MM)
        size = np.ceil((high - low) / _FIELD_SPACING_MM).astype(int) + 1
        vectors = self.warp.grid_to_mri(low, _FIELD_SPACING_MM, size)
        for axis, index in enumerate(np.indices(size[::-1].tolist(), sparse=True)[::-1]):
            vectors[..., axis] -= low[axis] + _FIELD_SPACING_MM * index
        vectors *= LPS_TO_RAS.diagonal()[:3]
        grid = Volume(vectors[..., 0], affine(np.eye(3) * _FIELD_SPACING_MM, low))
        return grid.with_geometry(sitk.GetImageFromArray(vectors, isVector=True))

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


def register(
    mri: Scan,
    ultrasound: Scan,
    points: ArrayLike | None = None,
    *,
    points_on: Side = "mri",
    model: PathLike | ShiftModel | None = None,
    device: str | None = None,
    settings: Settings | None = None,
) -> Registration:
    """Find where landmarks of the MRI lie in the ultrasound or, with `points_on="ultrasound"`, the reverse.

    Raises InputError for bad input, and NoMatch if the images do not match well enough to be trusted.
    """
    episode = registration_episode(
        mri, ultrasound, points, points_on=points_on, model=model, device=device, settings=settings
    )
    episode.run()
    return Registration.from_episode(episode)


def registration_episode(
    mri: Scan,
    ultrasound: Scan,
    points: ArrayLike | None = None,
    *,
    points_on: Side = "mri",
    model: PathLike | ShiftModel | None = None,
    device: str | None = None,
    settings: Settings | None = None,
) -> Episode[PairAgent]:
    """The episode that `register` runs, not yet placed. Any refusal comes here, before anything has moved.

    A state's points are places in the ultrasound: `agent.landmark_count` landmarks, then the support points.
    `agent.mri_points` are the same points in the MRI. Landmarks given on the ultrasound are not among them.
    """
    given = _checked_points(points, points_on)
    mri, ultrasound = read_volume(mri), read_volume(ultrasound)
    if np.array_equal(mri.array, ultrasound.array):
        raise InputError("The MRI and the ultrasound are the same image.")
    if not isinstance(model, ShiftModel):
        model = load_shift_model(model, choose_device(device))
    match = _trusted_match(model, mri, ultrasound)
    require_near(given, match)
    return Episode(PairAgent(model, match, mri, given, points_on), settings)


def _checked_points(points: ArrayLike | None, points_on: str) -> np.ndarray:
    if points_on not in ("mri", "ultrasound"):
        raise InputError(f'points_on must be "mri" or "ultrasound", got {points_on!r}.')
    try:
        given = np.array([] if points is None else points, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError("Expected the landmarks as an (N, 3) array of RAS coordinates in mm.") from error
    if given.size and (given.ndim != 2 or given.shape[1] != 3):
        raise InputError(f"Expected the landmarks as an (N, 3) array of RAS coordinates in mm, got {given.shape}.")
    if not np.isfinite(given).all():
        raise InputError(
            f"Landmark {np.argwhere(~np.isfinite(given))[0, 0] + 1} has a coordinate that is not a number."
        )
    return given.reshape(-1, 3)


def _trusted_match(model: ShiftModel, mri: Volume, ultrasound: Volume) -> Match:
    least = model.spec.calibration.least_lead
    match = match_images(model.descriptors, mri, ultrasound)
    lead = match.placement.lead
    if lead >= least and not match.may_be_swapped:
        return match
    reverse = _lead(model, mri=ultrasound, ultrasound=mri)
    if match.may_be_alike and lead >= least:
        leads = (lead, reverse) if reverse else _leads_of_middles(model, match, mri, ultrasound)
        if min(leads) >= max(least, _ALIKE_LEADS * max(leads)):
            raise NoMatch(
                "The two images seem to be of the same kind: they match well either way round. "
                "Give one MRI and one ultrasound sweep."
            )
    if reverse >= max(least, lead):
        raise NoMatch("The MRI and the ultrasound are swapped: they match the other way round.")
    if lead >= least:
        return match
    raise NoMatch(
        f"The match is not to be trusted: no fit within {REACH_MM} mm stands out (confidence "
        f"{np.floor(100 * lead / least) / 100:.2f}, and 1 is needed). Check that both images are of "
        "this patient, not swapped or mirrored, and that the sweep shows sulci."
    )


def _lead(model: ShiftModel, mri: Volume, ultrasound: Volume) -> float:
    """0 where there is nothing to compare."""
    try:
        return match_images(model.descriptors, mri, ultrasound).placement.lead
    except NoMatch:
        return 0.0


def _leads_of_middles(model: ShiftModel, match: Match, mri: Volume, ultrasound: Volume) -> tuple[float, float]:
    """Either way round, on the same small box: a whole head is too large to stand for a sweep."""
    a, b = (
        part_within(image, points.mean(0) - _MIDDLE_MM, points.mean(0) + _MIDDLE_MM)
        for image, points in ((mri, match.anchors), (ultrasound, match.placed))
    )
    return _lead(model, mri=a, ultrasound=b), _lead(model, mri=b, ultrasound=a)


def require_near(given: np.ndarray, match: Match) -> None:
    """Refuse (N, 3) landmarks that cannot lie in the same head as the sweep."""
    distances = np.linalg.norm(given - match.placed.mean(0), axis=1)
    if (distances > _FARTHEST_LANDMARK_MM).any():
        raise InputError(
            f"Landmark {distances.argmax() + 1} lies {distances.max():.0f} mm from the sweep: "
            "check the landmarks' unit and coordinate system."
        )
