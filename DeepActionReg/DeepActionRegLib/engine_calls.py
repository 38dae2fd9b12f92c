"""What the logic does with the engine. These functions run in the background, and touch no node.

The steps hold the agent's support points only. Landmarks follow the shift field that these span, so they can be
added, exchanged and moved by hand without another run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import deepaction
from deepaction.episode import Episode, Step
from deepaction.errors import InputError
from deepaction.files.landmarks import Landmarks
from deepaction.geometry.transform import LPS_TO_RAS, transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.shift_report import ShiftReport
from DeepActionRegLib.estimate import SAME_LANDMARK_MM, Estimate, Move, Side, latest_moves
from DeepActionRegLib.transforms import same_places

_MAX_ARROWS = 60


@dataclass(frozen=True, eq=False)
class Warped:
    """The transforms and the corrected MRI: the part of a result that is slow to make."""

    vectors: np.ndarray  # (K, J, I, 3) RAS mm, from the ultrasound to the MRI
    grid_to_ras: np.ndarray
    rigid: np.ndarray
    mri: Volume

    @classmethod
    def of(cls, result: "deepaction.Registration") -> "Warped":
        field = result.displacement_field
        grid = Volume.from_image(sitk.VectorIndexSelectionCast(field, 0))
        vectors = transform_points(LPS_TO_RAS, sitk.GetArrayViewFromImage(field))
        image = result.warped_mri()
        if image.GetPixelID() in (sitk.sitkInt64, sitk.sitkUInt64):  # Slicer takes no such array
            image = sitk.Cast(image, sitk.sitkFloat64)
        return cls(vectors, grid.ijk_to_ras, result.rigid, Volume.from_image(image))


def open_episode(
    mri: Volume | list[Volume], read_sweep: Callable[[], Volume], model: str | Path, first: Step | None, device: str
) -> Episode:
    """Match the images. Raises InputError if the episode would not begin with the saved step `first`."""
    episode = deepaction.registration_episode(mri, read_sweep(), model=model, device=device)
    if first and not same_places(episode.agent.start(None).points, first.state.points):
        raise InputError(
            "The saved steps cannot go on: the images now match differently, as with another model. "
            "Click Correct brain shift."
        )
    return episode


def estimate(
    episode: Episode, landmarks: Landmarks, side: Side, moves: Sequence[Move], with_warp: bool
) -> tuple[Estimate, Warped | None]:
    """The landmarks at the episode's last step, with the moves made by hand, and if asked the warped MRI."""
    from deepaction.registration.register import carry_landmarks  # slow to import

    pins = latest_moves(moves)
    result = carry_landmarks(episode, landmarks.points, side, pins)
    arrows = np.stack([result.given, result.points], axis=1)
    if not len(arrows):
        in_mri = np.concatenate([pins[:, 0], episode.agent.mri_points])
        arrows = np.stack([in_mri, result.steps[-1].state.points], axis=1)
        arrows = np.random.default_rng(0).permutation(arrows)[:_MAX_ARROWS]
    to_pins = np.linalg.norm(result.given[:, None] - pins[:, int(side == "ultrasound")], axis=-1)
    by_hand = (to_pins < SAME_LANDMARK_MM).any(axis=1)
    report = {field.name: getattr(result, field.name) for field in fields(ShiftReport)}
    found = Estimate(**report, side=side, labels=list(landmarks.labels), by_hand=by_hand, arrows=arrows)
    if not with_warp:
        return found, None
    episode.on_progress("Warping the MRI…")
    return found, Warped.of(result)
