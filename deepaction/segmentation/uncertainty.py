"""How wrong a finished mesh is likely to be, from the actors' expected errors and the detector's second opinion."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from deepaction.geometry.mesh import Mesh
from deepaction.segmentation.second_opinion import Disagreement

FloatT = TypeVar("FloatT", float, np.ndarray)

_COARSE_SHARE = 0.75  # the coarsest actor sees far enough to miss a lobe; the finest knows the edge better


class Uncertainty(NamedTuple):
    at_vertices_mm: np.ndarray
    surface_mm: float  # their mean over the surface within the scan
    dice_loss: float  # percent: the share of the organ that a layer so thick would hold

    @classmethod
    def of(
        cls, coarse: np.ndarray, fine: np.ndarray, mesh: Mesh, in_view: np.ndarray, volume_ml: float
    ) -> "Uncertainty":
        """`coarse` and `fine` are what two levels expect at each vertex; `volume_ml` is of the part in view."""
        errors = coarse**_COARSE_SHARE * fine ** (1 - _COARSE_SHARE)
        areas = mesh.vertex_areas * (in_view if in_view.any() else 1)
        layer_ml = float(errors @ areas) / 1000
        return cls(errors, float(np.average(errors, weights=areas)), 50 * layer_ml / max(volume_ml, 1e-3))


@dataclass(frozen=True)
class PowerLaw:
    gain: float
    power: float = 1.0

    @classmethod
    def fitted(cls, x: np.ndarray, y: np.ndarray) -> "PowerLaw":
        """Among logarithms, so that a few disasters do not decide it."""
        power = float(np.clip(np.polyfit(np.log(x), np.log(y), 1)[0], 0.7, 2))
        return cls(round(float(np.exp(np.mean(np.log(y) - power * np.log(x)))), 4), round(power, 3))

    def __call__(self, x: float) -> float:
        return self.gain * x**self.power


@dataclass(frozen=True)
class Calibration:
    """From the actors' doubt to the errors that went with it on degraded validation scans."""

    surface_mm: PowerLaw = PowerLaw(1.0)
    dice_loss: PowerLaw = PowerLaw(1.0)
    second_opinion: float = 0.0  # the disagreement's share, among logarithms, of what `dice_loss` is given

    def applied(self, uncertainty: Uncertainty, second: Disagreement | None) -> Uncertainty:
        surface_mm = self.surface_mm(uncertainty.surface_mm)
        at_vertices = uncertainty.at_vertices_mm * np.float32(surface_mm / uncertainty.surface_mm)
        loss = uncertainty.dice_loss
        if second is not None:
            loss = blended(loss, second.dice_loss, self.second_opinion)
            at_vertices = np.maximum(at_vertices, second.errors_mm)
        return Uncertainty(at_vertices, surface_mm, min(self.dice_loss(loss), 100.0))


def blended(own: FloatT, second: FloatT, share: float) -> FloatT:
    """A weighted geometric mean."""
    return own ** (1 - share) * second**share
