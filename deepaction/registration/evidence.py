"""How large an error to expect, and how much of a correction the images support."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deepaction.geometry.transform import transform_points
from deepaction.registration.actor import Actor, Modes, Votes
from deepaction.registration.match import Match
from deepaction.registration.model import ShiftCalibration, ShiftModel
from deepaction.registration.shift_field import DEFORMATION_MM2

RATER_MM = 0.7  # the scatter of RESECT's landmarks about a smooth shift, along each axis
_MEAN_PER_RMS = (8 / (3 * np.pi)) ** 0.5  # of the length of a Gaussian vector
_STEPS, _SOURCE_STEPS = 7, 2


@dataclass(frozen=True, eq=False)
class Evidence:
    """The actor's final estimate of the shift, and its uncertainty. Neither depends on landmarks or an episode."""

    match: Match
    modes: Modes
    calibration: ShiftCalibration
    amplitudes: np.ndarray  # (modes,) where the actor ends
    covariance: np.ndarray  # (modes, modes) of their error, before the calibration scales it

    @classmethod
    def without_error(cls, model: ShiftModel, match: Match) -> "Evidence":
        """With zero covariance, and so no shrinkage. The actor is trained on this."""
        modes = Modes(match.placed)
        zeros = np.zeros_like(modes.own[0, 0])
        return cls(match, modes, model.spec.calibration, zeros, np.diag(zeros))

    @classmethod
    def of(cls, model: ShiftModel, match: Match) -> "Evidence":
        """Run the actor to its end. The covariance is its own, plus the scatter of fits to parts of the data.

        The actor treats its votes as independent, so its own covariance misses an offset common to all points. Fits
        to each kind of score and each MRI alone, and a jackknife over the sweep's octants, reveal that offset.
        """
        start = cls.without_error(model, match)
        modes = start.modes
        votes = _iterate(model.actor, match, modes, start.amplitudes, _STEPS)
        amplitudes, covariance = votes.fit(modes)
        alone = (
            _iterate(model.actor, replace(match, tables=t), modes, amplitudes, _SOURCE_STEPS) for t in match.sources
        )
        by_source = np.stack([source.fit(modes)[0] for source in alone])
        octants = _octants(match.placed)
        jackknife = np.stack([votes.fit(modes, octants != n)[0] - amplitudes for n in range(8)])
        covariance += np.cov(by_source.T, bias=True) + jackknife.T @ jackknife
        return replace(start, amplitudes=amplitudes, covariance=covariance)

    def found(self, mri_points: np.ndarray) -> np.ndarray:
        """Where (N, 3) points of the MRI lie in the ultrasound, before shrinkage."""
        placed = self._placed(mri_points)
        return placed + self.modes.at(placed) @ self.amplitudes

    def spread_mm(self, mri_points: np.ndarray) -> np.ndarray:
        """(N,) the root mean square error of `found`, before the calibration scales it."""
        modes = self.modes.at(self._placed(mri_points))
        return np.sqrt(((modes @ self.covariance) * modes).sum((1, 2)))

    @cached_property
    def shift(self) -> np.ndarray:
        """(N, 3) the shift found at the support points, before shrinkage."""
        return self.match.placed + self.modes.own @ self.amplitudes - self.match.anchors

    @cached_property
    def share(self) -> float:
        """The part of `shift` to apply: none if it is no larger than its own error, and nearly all at twice that."""
        error = self.calibration.real_error_scale * self.spread_mm(self.match.anchors)
        squared_ratio = np.mean(np.square(self.shift).sum(1) / (np.square(error) + 1e-12))
        return 1 - 1 / max(float(squared_ratio), 1) ** 2

    @property
    def shrinkage(self) -> np.ndarray:
        """(N, 3) mm: the vector that takes back the part of `shift` which is not applied."""
        return (self.share - 1) * self.shift

    def expected_error_mm(self, mri_points: np.ndarray) -> np.ndarray:
        """(N,) for (N, 3) MRI points: the expected distance from where a rater would put them in a real sweep."""
        calibration, spread = self.calibration, self.spread_mm(mri_points)
        unseen = self.modes.unexplained(self._placed(mri_points))
        # Far from the sweep the mean shift may be absent: a tracking error moves the whole head, but a sag does not.
        absent = unseen / DEFORMATION_MM2 * np.linalg.norm(self.shift.mean(0))
        # A shift that is left uncorrected is small: on simulated pairs it leaves about half the fit's variance.
        variance = (1 + self.share) / 2 * (calibration.real_error_scale * spread) ** 2 + 3 * unseen + absent**2
        on_validation = calibration.error_floor_mm + calibration.error_scale * spread
        return np.maximum(mean_error_mm(variance), on_validation)

    def _placed(self, mri_points: np.ndarray) -> np.ndarray:
        return transform_points(np.linalg.inv(self.match.placement.ultrasound_to_mri), mri_points)


def mean_error_mm(variance: np.ndarray) -> np.ndarray:
    """The mean distance between a rater's landmark and an estimate with this mean squared error, in mm²."""
    return _MEAN_PER_RMS * np.sqrt(variance + 3 * RATER_MM**2)


def _iterate(actor: Actor, match: Match, modes: Modes, amplitudes: np.ndarray, steps: int) -> Votes:
    """Take `steps` steps without the limit β, and return the last one's votes."""
    offsets = modes.own @ amplitudes
    votes = Votes(*map(actor.backend.numpy, actor(match.observe(offsets), match.neighbours, offsets)))
    return _iterate(actor, match, modes, votes.fit(modes)[0], steps - 1) if steps > 1 else votes


def _octants(points: np.ndarray) -> np.ndarray:
    """(N,) from 0 to 7, along the cloud's principal axes."""
    centred = points - points.mean(0)
    return (centred @ np.linalg.eigh(centred.T @ centred)[1] > 0) @ [1, 2, 4]
