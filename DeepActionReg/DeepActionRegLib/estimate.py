"""From an episode's state to landmarks. This runs in the background, and touches no node.

The steps hold the agent's support points only. Landmarks ride on the warp that these span, so they can be
added, exchanged and moved by hand without another run.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from deepaction.episode import Episode, Proposal, State, Step
from deepaction.files.landmarks import Landmarks
from deepaction.registration.shift_report import ShiftReport
from deepaction.slicer_support.history import expected_errors
from DeepActionRegLib.old_errors import with_real_errors

if TYPE_CHECKING:
    from deepaction.registration.register import Registration

Side = Literal["mri", "ultrasound"]
Move = list[list[float]]  # a landmark moved by hand: its place in the MRI, and in the ultrasound
_SAME_LANDMARK_MM = 1.0
_MAX_ARROWS = 60


class JudgedEpisode(Episode):
    """Notes each step's expected error. It comes with the next proposal, which the next step then uses."""

    def start_from(self, state: State) -> Step:
        return self._judged(super().start_from(state))

    def take(self, proposal: Proposal, action: str | None = None) -> Step:
        return self._judged(super().take(proposal, action))

    def _judged(self, step: Step) -> Step:
        expected_errors[step] = float(self.propose().expected_error_mm.mean())
        return step


@dataclass(frozen=True, eq=False)
class Estimate(ShiftReport):
    """Points are (N, 3), in the MRI's own coordinates."""

    side: Side  # the image that the landmarks were placed on
    labels: list[str]
    by_hand: np.ndarray
    arrows: np.ndarray  # (M, 2, 3) from and to: the landmarks or, without any, some of the support points

    @property
    def landmarks(self) -> Landmarks:
        return Landmarks(self.given, self.labels)

    @property
    def found(self) -> Landmarks:
        return Landmarks(self.points, self.labels)

    @property
    def remarks(self) -> list[str]:
        marks = zip(self.extrapolated, self.by_hand, strict=True)
        return [", ".join(["extrapolated"] * int(outside) + ["by hand"] * int(moved)) for outside, moved in marks]

    def columns(self) -> dict[str, list[object]]:
        """What a landmark file says about each point."""
        return super().columns() | {"by_hand": ["yes" if moved else "no" for moved in self.by_hand]}

    def to_json(self) -> dict[str, Any]:
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Estimate":
        values = with_real_errors(saved)
        values |= {name: np.reshape(values[name], (-1, 3)) for name in ("given", "points")}
        values |= {name: np.array(values[name]) for name in ("expected_error_mm", "extrapolated", "by_hand", "arrows")}
        return cls(**{field.name: values[field.name] for field in fields(cls)})


def in_force(moves: Sequence[Move]) -> np.ndarray:
    """(P, 2, 3). A later move of a landmark takes the place of an earlier one."""
    pairs = np.reshape(moves, (-1, 2, 3))
    near = (np.linalg.norm(pairs[:, None] - pairs, axis=-1) < _SAME_LANDMARK_MM).any(axis=-1)
    return pairs[~np.triu(near, 1).any(axis=1)]


def carry(episode: Episode, landmarks: Landmarks, side: Side, moves: Sequence[Move]) -> tuple[Estimate, "Registration"]:
    """The landmarks under the episode's last state, bent so that the moves hold."""
    from deepaction.registration.register import PairAgent, Registration, require_near

    support, pins = episode.agent, in_force(moves)
    require_near(landmarks.points, support.match)
    agent = PairAgent(support.model, support.evidence, support.mris, pins[:, 0], "mri")
    agent.given, agent.points_on = landmarks.points, side
    pinned = Episode(agent, episode.settings)
    unpinned = support.warp(episode.state).to_ultrasound(pins[:, 0])
    pinned.start_from(State(np.concatenate([unpinned, episode.state.points]).astype(np.float32)))
    for vertex, position in enumerate(pins[:, 1]):
        pinned.pin(position, vertex)
    result = Registration.from_episode(pinned)

    arrows = np.stack([result.given, result.points], axis=1)
    if not len(arrows):
        arrows = np.stack([agent.mri_points, pinned.state.points], axis=1)
        arrows = np.random.default_rng(0).permutation(arrows)[:_MAX_ARROWS]
    to_pins = np.linalg.norm(result.given[:, None] - pins[:, int(side == "ultrasound")], axis=-1)
    report = {field.name: getattr(result, field.name) for field in fields(ShiftReport)}
    by_hand = (to_pins < _SAME_LANDMARK_MM).any(axis=1)
    return Estimate(**report, side=side, labels=list(landmarks.labels), by_hand=by_hand, arrows=arrows), result
