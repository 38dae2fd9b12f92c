"""What the command, the panel and the landmark files say about a brain-shift correction."""

from dataclasses import dataclass

import numpy as np

# The error's 95th percentile over its mean: 2.0 on simulated pairs, and a tenth more since few patients set the scale.
BOUND_PER_MEAN = 2.2
# Keyed by the lowest confidence for each. Of simulated sweeps of the wrong patient, the few that pass stay below 4.
_STRENGTHS = {
    4: "strong: one fit stands out far above all others.",
    2: "fair: one fit stands out. Check it by eye.",
    0: "weak: the best fit barely stands out. Check it by eye, or sweep again over more sulci.",
}


@dataclass(frozen=True, eq=False)
class ShiftReport:
    """The figures of a correction. Points are (N, 3) in RAS mm, in the order in which they were given."""

    given: np.ndarray
    points: np.ndarray  # their places in the other image
    expected_error_mm: np.ndarray  # (N,) the mean error on a real patient
    extrapolated: np.ndarray  # (N,) true outside the sweep or the MRI, where no image supports the estimate
    confidence: float  # the match's peak margin, as a multiple of the smallest that is accepted
    sweep_shift_mm: float  # the correction's mean length over the sweep
    sweep_error_mm: float  # the expected error's mean over the sweep
    found_shift_mm: float  # the mean shift over the sweep that the images show, before shrinkage
    applied_share: float  # of that shift: 0 if it is no larger than its own error, and near 1 if it is far larger

    @property
    def shift_mm(self) -> np.ndarray:
        """(N,) how far each landmark was moved."""
        return np.linalg.norm(self.points - self.given, axis=1)

    @property
    def error_bound_mm(self) -> np.ndarray:
        """(N,) the distance from `points` within which 95 % of real landmarks lie."""
        return BOUND_PER_MEAN * self.expected_error_mm

    def columns(self) -> dict[str, list[object]]:
        """What a landmark file or a table says about each point."""
        return {
            "error_bound_mm": self.error_bound_mm.round(2).tolist(),
            "shift_mm": self.shift_mm.round(2).tolist(),
            "expected_error_mm": self.expected_error_mm.round(2).tolist(),
            "extrapolated": ["yes" if outside else "no" for outside in self.extrapolated],
        }

    def summary(self) -> list[str]:
        """Three sentences for the surgeon: the error bound, the shift, and the strength of the match."""
        strength = next(words for minimum, words in _STRENGTHS.items() if self.confidence >= minimum)
        return [self._bound_in_words(), self._shift_in_words(), f"The match is {strength}"]

    def _bound_in_words(self) -> str:
        if not len(self.points):
            return f"Error bound (95 %): mean {BOUND_PER_MEAN * self.sweep_error_mm:.1f} mm over the sweep."
        bounds = self.error_bound_mm
        return f"Error bound (95 %): mean {bounds.mean():.1f} mm, largest {bounds.max():.1f} mm."

    def _shift_in_words(self) -> str:
        found = f"The shift found, {self.found_shift_mm:.1f} mm, is"
        if not self.applied_share:
            return f"{found} no larger than its own error, so none of it is applied."
        if self.applied_share < 0.95:
            return f"{found} not far above its own error, so {100 * self.applied_share:.0f} % of it is applied."
        slight = ", no larger than its own error" if self.sweep_shift_mm <= self.sweep_error_mm else ""
        return f"The sweep's mean shift is {self.sweep_shift_mm:.1f} mm{slight}."
