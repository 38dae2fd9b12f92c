"""The corrected landmarks and their errors, as the logic returns them and the scene stores them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

import numpy as np

from deepaction.files.landmarks import Landmarks
from deepaction.registration.shift_report import ShiftReport

Side = Literal["mri", "ultrasound"]
Move = list[list[float]]  # a landmark moved by hand: its place in the MRI, and in the ultrasound
SAME_LANDMARK_MM = 1.0
# DeepAction 0.1 saved the errors to expect on simulated pairs. They are read as those of real patients.
REAL_PER_OLD_ERROR = 3.3  # its real error over its expected one, on three RESECT patients
_OLD_MEAN_ERROR_MM = 0.66  # its mean expected error on them


@dataclass(frozen=True, eq=False)
class Estimate(ShiftReport):
    """See ShiftReport for the points and errors. Positions are in the MRI's own RAS coordinates, in mm."""

    side: Side  # the image that the landmarks were placed on
    labels: list[str]
    by_hand: np.ndarray  # (N,) whether the user has moved each landmark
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
        values = _with_real_errors(saved) if is_from_version_0_1(saved) else dict(saved)
        values |= {name: np.reshape(values[name], (-1, 3)) for name in ("given", "points")}
        values |= {name: np.array(values[name]) for name in ("expected_error_mm", "extrapolated", "by_hand", "arrows")}
        return cls(**{field.name: values[field.name] for field in fields(cls)})


def latest_moves(moves: Sequence[Move]) -> np.ndarray:
    """(P, 2, 3): the last move of each landmark."""
    pairs = np.reshape(moves, (-1, 2, 3))
    near = (np.linalg.norm(pairs[:, None] - pairs, axis=-1) < SAME_LANDMARK_MM).any(axis=-1)
    return pairs[~np.triu(near, 1).any(axis=1)]


def is_from_version_0_1(saved: dict[str, Any]) -> bool:
    """Of an estimate as the scene holds it."""
    return "sweep_error_mm" not in saved


def _with_real_errors(saved: dict[str, Any]) -> dict[str, Any]:
    return saved | {
        "expected_error_mm": REAL_PER_OLD_ERROR * np.array(saved["expected_error_mm"]),
        "sweep_error_mm": REAL_PER_OLD_ERROR * float(np.mean(saved["expected_error_mm"] or _OLD_MEAN_ERROR_MM)),
        "found_shift_mm": saved["sweep_shift_mm"],
        "applied_share": 1.0,
    }
