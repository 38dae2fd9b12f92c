"""The detector: a small residual U-Net that sees the whole scan coarsely.

It is made of convolutions, matrix products and layer norms alone. Arrays are (batch, z, y, x, channels), with x, y
and z running to the right, the front and the head.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from deepaction.backend import Array, backend_of
from deepaction.backend.layers import Convolution, Linear, Stage, gathered, halved, spread
from deepaction.backend.network import Network, Weight
from deepaction.backend.roi import Window

MODALITIES = ("CT", "MR", "neither")
CELL = 4  # input voxels along a side of the finest features. Organ probabilities have half that side.
_OFFSET_UNIT_MM, _SIZE_UNIT_MM = 40.0, 80.0


@dataclass(frozen=True)
class DetectorSpec:
    voxel_mm: float = 4.0
    width: int = 32  # channels on the finest of the three levels; the others have twice and three times as many
    # Logistic weights of an organ being in view: of 1, of its confidence as a logit, and of the log of its ml.
    presence: tuple[float, float, float] = (-5.0, 2.0, 1.5)


class DetectorOutput(NamedTuple):
    """Dense maps. At the default voxel size, their own voxels have the sides given here."""

    organs: Array  # 8 mm, (..., O): logit of the share of the voxel that each organ fills
    to_centre: Array  # 16 mm, (..., 3): mm to the centre of the whole organ, which may be out of view
    log_size: Array  # 16 mm: log of the cube root of the whole organ's volume in mm³
    cut: Array  # 16 mm: logit that the organ goes on beyond the scan
    axes: Array  # 32 mm, (..., 3, 3): columns point to the liver's side of the patient, the front and the head
    log_scale: Array  # 32 mm: the patient's size over an adult's
    stretched: Array  # 32 mm: logit that the header's spacing is wrong
    modality: Array  # 32 mm, (..., 3): logits of MODALITIES


class Detector(Network):
    def __init__(self, spec: DetectorSpec, organ_count: int) -> None:
        self.spec = spec
        fine, middle, coarse = spec.width, 2 * spec.width, 3 * spec.width
        self.stem = Convolution(2, fine, CELL + 2, CELL)
        self.encoders = [Stage(fine, 1), Stage(middle, 2), Stage(coarse, 3)]
        self.downs = [Linear(8 * fine, middle), Linear(8 * middle, coarse)]
        self.ups = [Linear(middle, 8 * fine), Linear(coarse, 8 * middle)]
        self.decoders = [Stage(fine, 2), Stage(middle, 2)]
        self.wide = Linear(fine, middle)
        self.organ_head = Linear(middle, organ_count * 8)
        self.extent_head, self.scan_head = Linear(middle, 5), Linear(middle, 14)
        self.organ_head.bias = Weight((organ_count * 8,), -4)  # most voxels hold no organ

    def __call__(self, image: Array) -> DetectorOutput:
        """`image` comes from `detector_input`, and its sides are multiples of CELL."""
        xp, norm = self.backend, self.backend.layer_norm
        fine = self.encoders[0](self.stem(xp.fast(image)))
        middle = self.encoders[1](self.downs[0](gathered(norm(fine))))
        coarse = self.encoders[2](self.downs[1](gathered(norm(middle))))
        middle = norm(self.decoders[1](middle + spread(self.ups[1](norm(coarse)), middle)))
        fine = self.decoders[0](fine + spread(self.ups[0](middle), fine))
        features = xp.relu_(self.wide(norm(fine)))
        organs, voxels = self.organ_head(features), fine.shape[:4]
        extent, scan = xp.array(self.extent_head(features)), xp.array(self.scan_head(middle))
        return DetectorOutput(
            spread(xp.array(organs.reshape(*voxels, -1, 8).swapaxes(-1, -2).reshape(*voxels, -1))),
            _OFFSET_UNIT_MM * extent[..., :3],
            extent[..., 3] / 2 + math.log(_SIZE_UNIT_MM),
            3 * extent[..., 4],
            scan[..., :9].reshape(*scan.shape[:4], 3, 3),
            scan[..., 9] / 3,
            3 * scan[..., 10],
            3 * scan[..., 11:],
        )


def detector_input(values: Array, window: Window) -> Array:
    """Two channels from values within `window` that are NaN out of view: the brightness, and what is in view."""
    xp = backend_of(values)
    gain = 4 / (window[1] - window[0])
    brightness, in_view = values * gain, values * 0
    brightness -= window[0] * gain + 1
    in_view += 1
    return xp.paired(xp.fill_nan_(brightness, 0), xp.fill_nan_(in_view, 0))


def body_weights(image: Array) -> Array:
    """For the coarsest maps: how much each voxel counts in what is said of the scan as a whole."""
    brightness, in_view = backend_of(image).moveaxis(image[:, ::2, ::2, ::2], -1, 0)
    return halved(halved((in_view * (brightness + 1.01).clip(None, 1))[..., None]))


def pooled(values: Array, weights: Array) -> Array:
    """(batch, W, C) weighted means of a map with C channels, for each of the W channels of `weights`."""
    weights = weights.reshape(len(weights), -1, weights.shape[-1]).swapaxes(1, 2)
    return weights @ values.reshape(len(values), weights.shape[-1], -1) / (weights.sum(-1, keepdims=True) + 1e-9)
