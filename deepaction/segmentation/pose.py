"""How a patient lies in a scan, and how large they are, compared with an adult lying flat."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from deepaction.geometry.transform import affine

AXES = ("left and right", "front and back", "head and feet")

# The agents learn from patients who differ by the first figure. From there to the second, the correction sets in.
_USUAL_DEGREES, _USUAL_LOG_SCALE = (12.0, 20.0), (0.13, 0.2)


@dataclass(frozen=True, eq=False)
class Pose:
    """From the patient's frame, in which they are an adult lying flat with the liver on the right, to RAS."""

    axes: np.ndarray = field(default_factory=lambda: np.eye(3))  # orthogonal; a reflection if the scan is mirrored
    scale: float = 1.0

    @classmethod
    def nearest(cls, axes: np.ndarray, scale: float, mirrored: bool = False) -> "Pose":
        """To the detector's estimate, whose axes are the shorter the less certain they are."""
        left, _, right = np.linalg.svd(axes)
        is_reflection = np.linalg.det(left @ right) < 0
        return cls(left * (1, 1, 1 if is_reflection == mirrored else -1) @ right, scale)

    @property
    def inverse(self) -> "Pose":
        return Pose(self.axes.T, 1 / self.scale)

    @property
    def linear(self) -> np.ndarray:
        return self.scale * self.axes

    @property
    def patient_to_ras(self) -> np.ndarray:
        return affine(self.linear)

    @property
    def ras_to_patient(self) -> np.ndarray:
        return self.inverse.patient_to_ras

    @property
    def is_identity(self) -> bool:
        return np.array_equal(self.linear, np.eye(3))

    @cached_property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.axes) < 0)

    @property
    def swapped_axes(self) -> list[str]:
        """Those of AXES that point within 45° of the wrong way."""
        return [name for name, cosine in zip(AXES, self.axes.diagonal(), strict=True) if cosine < -(0.5**0.5)]

    @property
    def is_misoriented(self) -> bool:
        """More likely a wrong header than a patient."""
        return self.is_mirrored or bool(self.swapped_axes)

    def after(self, other: "Pose") -> "Pose":
        return Pose(self.axes @ other.axes, self.scale * other.scale)

    def rounded(self) -> "Pose":
        """Without a turn or a difference in size so small that any patient may have it."""
        signs = np.diag(np.where(self.axes.diagonal() < 0, -1.0, 1.0))
        is_turn = np.linalg.det(signs @ self.axes) > 0
        degrees = np.degrees(np.arccos(np.clip((np.trace(signs @ self.axes) - 1) / 2, -1, 1))) if is_turn else 180
        share = np.interp(degrees, _USUAL_DEGREES, (0, 1))
        left, _, right = np.linalg.svd(share * self.axes + (1 - share) * signs)
        power = np.interp(abs(np.log(self.scale)), _USUAL_LOG_SCALE, (0, 1))
        return Pose(left @ right if share else signs, float(self.scale**power))
