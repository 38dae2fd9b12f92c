"""Brain-shift correction: from an MRI, a tracked ultrasound sweep and landmarks to the landmarks' new places."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepaction.episode import Episode, Settings, State
from deepaction.errors import InputError
from deepaction.files.images import ImageSource, read_volume
from deepaction.files.output import PathLike
from deepaction.registration.evidence import Evidence
from deepaction.registration.match import Match, trusted_match
from deepaction.registration.model import ShiftModel, load_shift_model
from deepaction.registration.result import PairAgent, Registration, Side
from deepaction.schema import build

_MAX_LANDMARK_DISTANCE_MM = 250  # from the sweep; no head is larger


def register(
    mri: ImageSource | Sequence[ImageSource],
    ultrasound: ImageSource,
    points: ArrayLike | None = None,
    *,
    points_on: Side = "mri",
    model: PathLike | ShiftModel | None = None,
    device: str | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
) -> Registration:
    """Find where landmarks of an MRI lie in a tracked 3D ultrasound sweep, or the reverse.

    Args:
        mri: A path, SimpleITK image or Volume, or a list of sequences that are registered to each other,
            such as T1 and FLAIR.
        ultrasound: The sweep, in the same patient coordinates, with 0 where it has no data.
        points: (N, 3) landmarks in RAS mm. They do not influence the correction, and may be left out.
        points_on: The image that the landmarks were placed on: "mri" or "ultrasound".
        model: A model file, or a shipped one's name. The default is "brain_shift".
        device: "numpy", "cpu", "cuda" or "cuda:N". The default is the GPU if there is one. A CPU runs numpy.
        settings: A Settings, or a dict of some of beta, q_min and t_max. The defaults are the model's own.

    Returns:
        The landmarks in the other image, their error bounds, and the transform.

    Raises:
        InputError: An image, the landmarks or the model cannot be used.
        NoMatch: The images do not match well enough to be trusted.
    """
    episode = registration_episode(
        mri, ultrasound, points, points_on=points_on, model=model, device=device, settings=settings
    )
    episode.run()
    return Registration.from_episode(episode)


def registration_episode(
    mri: ImageSource | Sequence[ImageSource],
    ultrasound: ImageSource,
    points: ArrayLike | None = None,
    *,
    points_on: Side = "mri",
    model: PathLike | ShiftModel | None = None,
    device: str | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
) -> Episode[PairAgent]:
    """The episode that `register` runs, not yet placed, to take step by step. Arguments and errors are the same.

    Images that do not match are refused here, before any step. A state's points are places in the ultrasound:
    `agent.landmark_count` landmarks, then the support points. `agent.mri_points` are the same points in the MRI.
    Landmarks given on the ultrasound are not among them. `Registration.from_episode` gives the result.
    """
    given = _checked_points(points, points_on)
    mris = [read_volume(scan) for scan in (mri if isinstance(mri, Sequence) and not isinstance(mri, str) else [mri])]
    if not mris:
        raise InputError("The list of MRIs is empty: give at least one.")
    ultrasound = read_volume(ultrasound)
    if any(np.array_equal(volume.array, ultrasound.array) for volume in mris):
        raise InputError("The MRI and the ultrasound are the same image.")
    if not isinstance(model, ShiftModel):
        model = load_shift_model(model, device)
    if isinstance(settings, Mapping):
        settings = build(Settings, asdict(model.spec.settings) | dict(settings), "the settings")
    match = trusted_match(model, mris, ultrasound)
    require_near(given, match)
    return Episode(PairAgent(model, Evidence.of(model, match), mris, given, points_on), settings)


def carry_landmarks(episode: Episode[PairAgent], points: np.ndarray, points_on: Side, pins: np.ndarray) -> Registration:
    """The result of an episode for other landmarks, and with corrections made by hand. The agent does not run again.

    Args:
        episode: A `registration_episode` without landmarks. It is not changed.
        points: (N, 3) landmarks in RAS mm.
        points_on: The image that they were placed on.
        pins: (P, 2, 3) places in the MRI, each with the place in the ultrasound where it belongs.

    Raises:
        InputError: A landmark lies too far from the sweep, or a pin would fold the brain.
    """
    support = episode.agent
    require_near(points, support.match)
    agent = PairAgent(support.model, support.evidence, support.mris, pins[:, 0], "mri")
    agent.given, agent.points_on = points, points_on
    pinned = Episode(agent, episode.settings)
    before_pinning = support.warp(episode.state).to_ultrasound(pins[:, 0])
    pinned.start_from(State(np.concatenate([before_pinning, episode.state.points]).astype(np.float32)))
    for vertex, position in enumerate(pins[:, 1]):
        pinned.pin(position, vertex)
    return Registration.from_episode(pinned)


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


def require_near(given: np.ndarray, match: Match) -> None:
    """Raise InputError for (N, 3) RAS landmarks too far from the sweep to lie in the same head."""
    distances = np.linalg.norm(given - match.placed.mean(0), axis=1)
    if (distances > _MAX_LANDMARK_DISTANCE_MM).any():
        raise InputError(
            f"Landmark {distances.argmax() + 1} lies {distances.max():.0f} mm from the sweep: "
            "check the landmarks' unit and coordinate system."
        )
