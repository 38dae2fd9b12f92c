"""From a scan's values to those that the networks read, which all lie within the model's window."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from deepaction.backend import NUMPY, Array, Backend, backend_of
from deepaction.backend.roi import Roi, Window
from deepaction.geometry.volume import TISSUE_HU, Volume

Preprocessing = Literal["window", "normalised", "laplacian"]

_OVERVIEW_MM = 9.0
_HUGE = 1e30  # stands for NaN and infinity
_PADDING_BELOW = -1500.0  # below air
TISSUE_SHARE = 0.44  # of the window: where soft tissue lies in a CT's
_LOG_SIGMA_MM, _LOG_GAIN = 2.0, 3.0


@dataclass(frozen=True)
class IntensityNormaliser:
    """Maps a scan's values into `window`: by clamping alone, or relative to its `dark` and `tissue` levels."""

    window: Window
    dark: float = 0.0
    tissue: float | None = None  # how far above `dark`

    @classmethod
    def of(cls, scan: Volume, window: Window, preprocessing: Preprocessing) -> "IntensityNormaliser":
        """The one that a model with this `window` and `preprocessing` uses for `scan`."""
        if preprocessing == "window":
            return cls(window)
        return cls.fitted(Roi.extract(scan, _OVERVIEW_MM, (-_HUGE, _HUGE), taps=1).values, window)

    @classmethod
    def fitted(cls, values: Array, window: Window) -> "IntensityNormaliser":
        """Finds the two levels among `values`, by one rule for every modality."""
        known = backend_of(values).numpy(values).ravel()
        known = known[np.abs(known) < _HUGE / 2]
        if np.count_nonzero(known > _PADDING_BELOW) > 0.03 * len(known):  # else all values are that low
            known = known[known > _PADDING_BELOW]
        dark, bright, brightest = map(float, np.percentile(known, (2, 90, 99.9))) if len(known) else (0.0,) * 3
        if dark < window[0] < bright and TISSUE_HU[0] < np.median(known[known >= (dark + bright) / 2]) < TISSUE_HU[1]:
            dark = window[0]  # air is so far below fat in Hounsfield units that it would leave the tissues no contrast
        above, tissue = np.minimum(known[known > dark], brightest) - np.float32(dark), 0.0
        for _ in range(4 if len(above) else 0):  # the mean of what is not background, however much of that there is
            tissue = float(above[above >= 0.35 * tissue].mean(dtype=float))
        return cls(window, dark, tissue if tissue > 0 else 1.0)

    def extract(
        self, scan: Volume, voxel_mm: float | np.ndarray, box: np.ndarray | None = None, backend: Backend = NUMPY
    ) -> Roi:
        if self.tissue is None:
            return Roi.extract(scan, voxel_mm, self.window, box, backend)
        brightest = self.dark + self.tissue * math.exp(1 / TISSUE_SHARE - 1)
        roi = Roi.extract(scan, voxel_mm, (self.dark, brightest), box, backend)
        return replace(roi, values=self.apply(roi.values))

    def apply(self, values: Array) -> Array:
        """Linear up to the tissue level and logarithmic above it, as fluid in an MRI can be five times as bright."""
        floor, ceiling = self.window
        if self.tissue is not None:
            ratio = (values - self.dark) / self.tissue
            values = backend_of(values).log(ratio.clip(1, None))
            values += ratio.clip(None, 1)
            values *= TISSUE_SHARE * (ceiling - floor)
            values += floor
        return values.clip(floor, ceiling)


def filtered(roi: Roi, window: Window, preprocessing: Preprocessing) -> Roi:
    """The paper's Laplacian of Gaussian, if the model asks for it; 0 comes to the middle of the window."""
    if preprocessing != "laplacian":
        return roi
    from scipy import ndimage  # slow to import

    sigmas = _LOG_SIGMA_MM / roi.spacing[::-1]
    smooth = ndimage.gaussian_filter(roi.backend.numpy(roi.values), sigmas, mode="nearest", truncate=2.5)
    bends = sum(ndimage.correlate1d(smooth, s**2 * np.array([1, -2, 1]), axis) for axis, s in enumerate(sigmas))
    values = roi.backend.array(_LOG_GAIN * bends + sum(window) / 2)
    return replace(roi, values=values.clip(*window))
