"""Descriptors whose inner product is high where the MRI and the ultrasound show the same place.

There are two kinds: learned ones, from one small network for each modality, and self-similarity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from deepaction.backend.device import fast_conv3d, fast_dtype
from deepaction.geometry.transform import affine
from deepaction.registration.grids import along_each_axis, blur, grid_positions, halved, sample, transformed

DESCRIPTOR_MM = 2  # a descriptor for each cube of 2 x 2 x 2 voxels of 1 mm
CONTRAST_MM = 7.0
SCORE_RANGE = 8.0
_SURROUNDINGS = 2.0  # in descriptors


def input_features(images: torch.Tensor) -> torch.Tensor:
    """(B, K, J, I) at 1 mm with 0 for no data -> (B, 16, K/2, J/2, I/2).

    Intensity is normalised locally, so gain, bias field and the field of view matter little. Thin bright and dark
    structures get band-pass channels, so that the networks need not learn such filters for every direction.
    """
    mask = (images > 0).float()
    images = images * (mask.sum() / images.sum().clamp(min=1e-20))
    share, total, squares = blur(halved(torch.stack([mask, images, images.square()])), CONTRAST_MM / 2)
    mean = (total + 1e-6) / (share + 1e-6)
    spread = (squares / (share + 1e-6) - 0.997 * mean.square()).clamp(min=1e-8).sqrt()
    fine_mean, gain = (along_each_axis(x, [_doubling(n, x) for n in x.shape[1:]]) for x in (mean, 0.33 / spread))
    contrast = (images - fine_mean).mul_(gain).tanh_().mul_(3 * mask)
    smooth = blur(contrast, 0.9)
    thin, thick = 5 * (contrast - smooth), 5 * (smooth - blur(contrast, 1.8))
    sheets = [halved(band.relu()) for band in (thin, -thin, thick, -thick)]
    level, known = halved(contrast), halved(mask)
    context = [known, 2 * blur(level, 2) * known, (3 * spread / mean).clamp(max=3) * known]
    context.append((3 * level * spread / mean).clamp(-4, 4))
    return torch.cat([_into_channels(contrast), torch.stack(sheets + context, -1)], -1).movedim(-1, 1)


class Convolution(nn.Module):
    """A convolution whose weights are stored as a matrix, as the Muon optimiser requires."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1, gain: float = 1.4) -> None:
        super().__init__()
        self.side, self.stride = side, stride
        self.weight = nn.Parameter(torch.randn(outputs, side**3 * inputs) * gain / (side**3 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.norm = nn.BatchNorm3d(outputs, momentum=0.02) if gain > 0.6 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernel = self.weight.to(x.dtype).unflatten(1, (self.side, self.side, self.side, -1)).movedim(-1, 1)
        return self.norm(fast_conv3d(x, kernel, self.bias.to(x.dtype), self.stride, (self.side - 1) // 2))


class DescriptorNetwork(nn.Module):
    """A U-Net of two levels, at 2 and 4 mm."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.enter = Convolution(16, width)
        self.detail = Convolution(width, width, gain=0.7)
        self.down = Convolution(width, 2 * width, side=2, stride=2)
        self.context = nn.ModuleList(Convolution(2 * width, 2 * width, gain=0.7) for _ in range(2))
        self.up = Convolution(2 * width, 8 * width, side=1, gain=0.5)
        self.merge = Convolution(width, width, gain=0.7)
        self.leave = Convolution(width, length, side=1, gain=0.02)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """(B, K, J, I), each side a multiple of 4 -> (B, K/2, J/2, I/2, length), of norm below 2."""
        x = input_features(images).to(fast_dtype(images.device))
        x = self.enter(x).relu_()
        x = x + self.detail(x).relu_()
        coarse = self.down(x).relu_()
        for layer in self.context:
            coarse = coarse + layer(coarse).relu_()
        x = x + _out_of_channels(self.up(coarse))
        x = self.leave(x + self.merge(x).relu_()).movedim(1, -1).float()
        # The norm acts as a weight. It is bounded, so that no single descriptor dominates a sum of scores.
        return x * 0.25 * (x.square().sum(-1, keepdim=True) / 64 + 1).rsqrt()


class DescriptorNetworks(nn.Module):
    """One network for each modality. `width` is their number of channels, and `length` that of a descriptor."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.mri, self.ultrasound = DescriptorNetwork(width, length), DescriptorNetwork(width, length)


def _doubling(n: int, like: torch.Tensor) -> torch.Tensor:
    """(2n, n): linear interpolation to half the spacing."""
    return functional.interpolate(torch.eye(n).to(like)[None], scale_factor=2, mode="linear")[0].T


def _into_channels(x: torch.Tensor) -> torch.Tensor:
    b, k, j, i = x.shape
    return x.reshape(b, k // 2, 2, j // 2, 2, i // 2, 2).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)


def _out_of_channels(x: torch.Tensor) -> torch.Tensor:
    b, c, k, j, i = x.shape
    x = x.movedim(1, -1).reshape(b, k, j, i, 2, 2, 2, c // 8).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return x.reshape(b, 2 * k, 2 * j, 2 * i, c // 8).movedim(-1, 1)


def self_similarity(images: torch.Tensor) -> torch.Tensor:
    """(B, K, J, I) at 1 mm with 0 for no data -> (B, K/2, J/2, I/2, 12).

    The self-similarity context of Heinrich et al. (MICCAI 2013): how alike a voxel's six neighbours are, pair by
    pair. A sulcus gives the same pattern whether it is bright or dark. It is not learned, so it does not depend on
    how realistic the simulator is.
    """
    mask = (images > 0).float()
    share = blur(mask, 0.6)
    smooth = blur(images * (mask.sum() / images.sum().clamp(min=1e-20)), 0.6) / (share + 1e-4)
    inner = halved(share) > 0.97  # the edge of the data is not anatomy
    neighbours = [(axis, smooth.roll(step, axis)) for axis in (1, 2, 3) for step in (1, -1)]
    pairs = [(a, b) for (axis_a, a), (axis_b, b) in combinations(neighbours, 2) if axis_a != axis_b]
    distances = blur(torch.stack([halved((a - b).square_()) for a, b in pairs]) * inner, 0.4)
    distances -= distances.amin(0)
    alike = torch.exp(-distances / (distances.mean(0) + 1e-9))
    return ((alike - alike.mean(0)) * inner).movedim(0, -1)


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """An image's descriptors on a 2 mm grid along RAS; 0 where it has no data."""

    values: torch.Tensor  # (K, J, I, length)
    known: torch.Tensor  # (K, J, I)
    origin: np.ndarray

    @classmethod
    def of(
        cls, image: torch.Tensor, origin: np.ndarray, describe: Callable[[torch.Tensor], torch.Tensor]
    ) -> "FeatureMap":
        """Of a (K, J, I) image with 1 mm voxels along RAS, the first of them at `origin`."""
        known = halved((image > 0).float()) > 0.5
        values = describe(image[None])[0].movedim(-1, 0) * known
        # Subtract the local mean, or uniform white matter would outweigh the sulci in a sum of scores.
        # A place without data then scores like an average mismatch.
        surroundings = blur(values, _SURROUNDINGS) / (blur(known.float(), _SURROUNDINGS) + 1e-4)
        return cls(values.sub_(surroundings).mul_(known).movedim(0, -1).contiguous(), known, origin + 0.5)

    @property
    def ijk_to_ras(self) -> np.ndarray:
        return affine(np.eye(3) * DESCRIPTOR_MM, self.origin)

    def around(self, other: "FeatureMap", margin: int, other_to_self: np.ndarray | None = None) -> torch.Tensor:
        """The values on another's grid, widened by `margin` voxels, optionally through an RAS matrix."""
        size = np.array(other.values.shape[2::-1]) + 2 * margin
        if other_to_self is None:
            before = np.round((self.origin - other.origin) / DESCRIPTOR_MM).astype(int) + margin
            after = size - before - self.values.shape[2::-1]
            return functional.pad(self.values, [0, 0, *np.stack([before, after], 1).ravel().tolist()])
        to_ijk = np.linalg.inv(self.ijk_to_ras) @ other_to_self @ other.ijk_to_ras @ affine(offset=[-margin] * 3)
        positions = transformed(to_ijk, grid_positions(size[::-1].tolist(), self.values.device))
        return sample(self.values.movedim(-1, 0), positions).movedim(0, -1).contiguous()
