"""The detector: a small residual U-Net that sees the whole scan coarsely.

It is made of convolutions, matrix products and layer norms alone. Tensors are (batch, z, y, x, channels), with x, y
and z running to the right, the front and the head.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepaction.backend.device import fast_conv3d
from deepaction.backend.roi import Window
from deepaction.segmentation.networks import fast_precision, layer_norm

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

    organs: Tensor  # 8 mm, (..., O): logit of the share of the voxel that each organ fills
    to_centre: Tensor  # 16 mm, (..., 3): mm to the centre of the whole organ, which may be out of view
    log_size: Tensor  # 16 mm: log of the cube root of the whole organ's volume in mm³
    cut: Tensor  # 16 mm: logit that the organ goes on beyond the scan
    axes: Tensor  # 32 mm, (..., 3, 3): columns point to the liver's side of the patient, the front and the head
    log_scale: Tensor  # 32 mm: the patient's size over an adult's
    stretched: Tensor  # 32 mm: logit that the header's spacing is wrong
    modality: Tensor  # 32 mm, (..., 3): logits of MODALITIES


class Convolution(nn.Linear):
    """Its weights are kept as a matrix, with the columns in the order z, y, x, channel."""

    def __init__(self, before: int, after: int, side: int = 3, stride: int = 1) -> None:
        super().__init__(side**3 * before, after)
        self.side, self.stride = side, stride

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(self.out_features, self.side, self.side, self.side, -1).movedim(-1, 1)
        padding = (self.side - self.stride) // 2
        return fast_conv3d(x.movedim(-1, 1), kernel, self.bias, self.stride, padding).movedim(1, -1)


class Stage(nn.ModuleList):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__(Convolution(width, width) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        for convolution in self:
            x = convolution(layer_norm(x).relu_()).add_(x)
        return x


class Detector(nn.Module):
    def __init__(self, spec: DetectorSpec, organ_count: int) -> None:
        super().__init__()
        self.spec = spec
        fine, middle, coarse = spec.width, 2 * spec.width, 3 * spec.width
        self.stem = Convolution(2, fine, CELL + 2, CELL)
        self.encoders = nn.ModuleList([Stage(fine, 1), Stage(middle, 2), Stage(coarse, 3)])
        self.downs = nn.ModuleList([nn.Linear(8 * fine, middle), nn.Linear(8 * middle, coarse)])
        self.ups = nn.ModuleList([nn.Linear(middle, 8 * fine), nn.Linear(coarse, 8 * middle)])
        self.decoders = nn.ModuleList([Stage(fine, 2), Stage(middle, 2)])
        self.wide = nn.Linear(fine, middle)
        self.organ_head = nn.Linear(middle, organ_count * 8)
        self.extent_head, self.scan_head = nn.Linear(middle, 5), nn.Linear(middle, 14)
        nn.init.constant_(self.organ_head.bias, -4)  # most voxels hold no organ

    def forward(self, image: Tensor) -> DetectorOutput:
        """`image` comes from `detector_input`, and its sides are multiples of CELL."""
        with fast_precision(image.device):
            fine = self.encoders[0](self.stem(image))
            middle = self.encoders[1](self.downs[0](_gathered(layer_norm(fine))))
            coarse = self.encoders[2](self.downs[1](_gathered(layer_norm(middle))))
            middle = layer_norm(self.decoders[1](middle + _spread(self.ups[1](layer_norm(coarse)), middle)))
            fine = self.decoders[0](fine + _spread(self.ups[0](middle), fine))
            features = self.wide(layer_norm(fine)).relu_()
            organs = self.organ_head(features).unflatten(-1, (-1, 8)).mT.flatten(-2)
            extent, scan = self.extent_head(features).float(), self.scan_head(middle).float()
        return DetectorOutput(
            _spread(organs.float()),
            _OFFSET_UNIT_MM * extent[..., :3],
            extent[..., 3] / 2 + extent.new_tensor(_SIZE_UNIT_MM).log(),
            3 * extent[..., 4],
            scan[..., :9].unflatten(-1, (3, 3)),
            scan[..., 9] / 3,
            3 * scan[..., 10],
            3 * scan[..., 11:],
        )


def detector_input(values: Tensor, window: Window) -> Tensor:
    """Two channels from values within `window` that are NaN out of view: the brightness, and what is in view."""
    in_view = (values * 0 + 1).nan_to_num_(0)
    brightness = (values - window[0]).mul_(4 / (window[1] - window[0])).sub_(1).nan_to_num_(0)
    return torch.view_as_real(torch.complex(brightness, in_view))  # as a stack along the last axis, but faster


def halved(x: Tensor) -> Tensor:
    """The mean of each 2 x 2 x 2 block, which brings a map to the next coarser level."""
    x = _with_even_sides(x)
    x = x[:, ::2] + x[:, 1::2]
    x = x[:, :, ::2] + x[:, :, 1::2]
    return (x[:, :, :, ::2] + x[:, :, :, 1::2]) / 8


def body_weights(image: Tensor) -> Tensor:
    """For the coarsest maps: how much each voxel counts in what is said of the scan as a whole."""
    brightness, in_view = image[:, ::2, ::2, ::2].unbind(-1)
    return halved(halved((in_view * (brightness + 1.01).clamp(max=1))[..., None]))


def pooled(values: Tensor, weights: Tensor) -> Tensor:
    """(batch, W, C) weighted means of a map with C channels, for each of the W channels of `weights`."""
    weights = weights.flatten(1, 3).mT
    return weights @ values.reshape(len(values), weights.shape[-1], -1) / (weights.sum(-1, keepdim=True) + 1e-9)


def _with_even_sides(x: Tensor) -> Tensor:
    z, y, w = (side % 2 for side in x.shape[1:4])
    return functional.pad(x, (0, 0, 0, w, 0, y, 0, z)) if z or y or w else x


def _gathered(x: Tensor) -> Tensor:
    """Each 2 x 2 x 2 block becomes one voxel with eight times the channels."""
    x = _with_even_sides(x)
    b, z, y, w, c = x.shape
    return x.reshape(b, z // 2, 2, y // 2, 2, w // 2, 2 * c).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)


def _spread(x: Tensor, like: Tensor | None = None) -> Tensor:
    """The inverse of `_gathered`, cropped to the sides of `like`."""
    b, z, y, w, c = x.shape
    x = x.reshape(b, z, y, w, 2, 2, c // 4).permute(0, 1, 4, 2, 5, 3, 6).reshape(b, 2 * z, 2 * y, 2 * w, c // 8)
    return x if like is None else x[:, : like.shape[1], : like.shape[2], : like.shape[3]]
