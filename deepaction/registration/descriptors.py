"""Two small networks describe the MRI and the ultrasound so that the same place gets a high inner product."""

import torch
from torch import nn
from torch.nn import functional

from deepaction.backend.device import fast_conv3d, fast_dtype
from deepaction.registration.grids import along_each_axis, blur, halved

DESCRIPTOR_MM = 2  # a descriptor for each cube of 2 x 2 x 2 voxels of 1 mm
CONTRAST_MM = 7.0
SCORE_RANGE = 8.0


def input_features(images: torch.Tensor) -> torch.Tensor:
    """(B, K, J, I) at 1 mm with 0 for no data -> (B, 16, K/2, J/2, I/2).

    Brightness is taken against the surroundings, so gain, bias field and the field of view matter little. Bright and
    dark sheets get channels of their own, which spares the networks learning them anew for every direction.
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
    """Its weights are a matrix, which is what the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1, gain: float = 1.4) -> None:
        super().__init__()
        self.side, self.stride = side, stride
        self.weight = nn.Parameter(torch.randn(outputs, side**3 * inputs) * gain / (side**3 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.norm = nn.BatchNorm3d(outputs, momentum=0.02) if gain > 0.6 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernel = self.weight.to(x.dtype).unflatten(1, (self.side, self.side, self.side, -1)).movedim(-1, 1)
        return self.norm(fast_conv3d(x, kernel, self.bias.to(x.dtype), self.stride, (self.side - 1) // 2))


class Describer(nn.Module):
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
        # A short descriptor abstains, and no single one can outvote many.
        return x * 0.25 * (x.square().sum(-1, keepdim=True) / 64 + 1).rsqrt()


class Descriptors(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.mri, self.ultrasound = Describer(width, length), Describer(width, length)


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
