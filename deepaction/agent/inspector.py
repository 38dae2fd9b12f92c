"""Looks at the place where the locator puts an organ: is it there, what is the scan, and is the header right?"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from deepaction.agent.block import Window
from deepaction.agent.networks import fast_precision, normalised
from deepaction.agent.observation import Sampler, around, windowed

MODALITIES = ("CT", "MR", "other")
AXES = ("left and right", "front and back", "head and feet")

_SIDE, _SPACINGS_MM = 16, (7.0, 22.0)  # two cubes of samples: the organ, and the body around it
_WIDTH = 80


class Verdict(NamedTuple):
    """Logits, for each of P places."""

    present: Tensor  # (P,) the organ is here, at least in part
    modality: Tensor  # (P, 3) of MODALITIES
    flipped: Tensor  # (P, 3) the header has the sides of this one of AXES swapped
    stretched: Tensor  # (P,) the header's spacing is far off


class Inspector(nn.Module):
    pattern: Tensor

    def __init__(self, organ_count: int, window: Window) -> None:
        super().__init__()
        self.window = window
        cube = torch.cartesian_prod(*[torch.arange(_SIDE) - (_SIDE - 1) / 2] * 3).flip(1)  # x runs fastest
        self.register_buffer("pattern", torch.cat([mm * cube for mm in _SPACINGS_MM]).T.contiguous(), persistent=False)
        self.towers = nn.ModuleList(_tower() for _ in _SPACINGS_MM)
        self.mixed, self.head = nn.Linear(2 * _WIDTH, 2 * _WIDTH), nn.Linear(2 * _WIDTH, 7)
        self.presence_head = nn.Linear(2 * _WIDTH, organ_count)

    def observe(self, sample: Sampler, points: Tensor) -> Tensor:
        """(P, cubes, z, y, x)."""
        samples = sample(around(points, self.pattern))
        return windowed(samples, self.window).view(len(points), -1, _SIDE, _SIDE, _SIDE)

    def forward(self, cubes: Tensor, organs: Tensor) -> Verdict:
        with fast_precision(cubes.device):
            x = torch.cat([tower(cubes[:, n : n + 1]) for n, tower in enumerate(self.towers)], dim=1)
            x = normalised(x).relu()
            x = normalised(x + self.mixed(x).relu())
            present, out = self.presence_head(x).float(), self.head(x).float()
        # Only presence depends on the organ: else the side on which it lies would pass for the header's rightness.
        return Verdict(present.gather(1, organs[:, None])[:, 0], out[:, :3], out[:, 3:6], out[:, 6])


def _tower() -> nn.Module:
    channels, layers = (1, 16, 32, 32), list[nn.Module]()
    for before, after, size, stride in zip(channels, channels[1:], (4, 3, 3), (2, 1, 2), strict=False):
        convolution = nn.Conv3d(before, after, size, stride, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.ReLU(inplace=True)]
    tower = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels[-1] * (_SIDE // 4) ** 3, _WIDTH))
    return tower.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
