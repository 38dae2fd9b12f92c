"""Finds organs with no user input: from any point, a small network points to each organ's centre."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from deepaction.agent.architecture import LocatorSpec
from deepaction.agent.block import Block, Window
from deepaction.agent.networks import fast_precision, normalised
from deepaction.agent.observation import Sampler, around, windowed
from deepaction.geometry.transform import transform_points

_START_SPACING_MM, _MOST_STARTS_PER_AXIS = 70, 32
_SURVIVORS = (24, 12)  # the surest guesses that go on to each further round


class Guess(NamedTuple):
    """From each of P points, for each of O organs."""

    offset: Tensor  # (P, O, 3) mm to the organ's centre
    log_error: Tensor  # (P, O) of that offset
    present: Tensor  # (P, O) logit: the organ is in the scan, at least in part


class Locator(nn.Module):
    pattern: Tensor

    def __init__(self, spec: LocatorSpec, organ_count: int, window: Window) -> None:
        super().__init__()
        self.spec, self.window, self.organ_count = spec, window, organ_count
        grids = [torch.cartesian_prod(*[(torch.arange(n) - (n - 1) / 2) * mm] * 3) for n, mm in spec.grids]
        self.register_buffer("pattern", torch.cat(grids).T.contiguous(), persistent=False)
        self.first = nn.Linear(self.pattern.shape[1], spec.width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(spec.width, spec.width), nn.ReLU(), nn.Linear(spec.width, spec.width))
            for _ in range(spec.blocks)
        )
        self.head = nn.Linear(spec.width, 5 * organ_count)

    def observe(self, sample: Sampler, points: Tensor) -> Tensor:
        return windowed(sample(around(points, self.pattern)), self.window)

    def forward(self, features: Tensor) -> Guess:
        with fast_precision(features.device):
            x = self.first(features).relu()
            for block in self.blocks:
                x = x + block(normalised(x))
            out = self.head(normalised(x)).float()
        organs = out.unflatten(1, (-1, 5))
        return Guess(60 * organs[..., :3], organs[..., 3] + 3, organs[..., 4])

    @torch.no_grad()
    def search(self, overview: Block) -> Tensor:
        """From all over the scan, follow the offsets and keep the surest. Gives the (O, 3) centres."""
        size = np.array(overview.values.shape[::-1])
        counts = np.clip(np.round(size * overview.spacing / _START_SPACING_MM), 2, _MOST_STARTS_PER_AXIS).astype(int)
        ijk = ((np.indices(counts).reshape(3, -1).T + 0.5) / counts) * size - 0.5
        points = self.pattern.new_tensor(transform_points(overview.ijk_to_ras, ijk))
        organs = torch.arange(self.organ_count, device=points.device)[:, None]
        # For each organ, which of the points are its own: in the first round, all.
        own = torch.arange(len(points), device=points.device).expand(len(organs), -1)
        for survivors in (*_SURVIVORS, _SURVIVORS[-1] // 2):
            guess = self(self.observe(overview.sample, points))
            doubt = guess.log_error - nn.functional.logsigmoid(guess.present)
            surest = own.gather(1, doubt[own, organs].argsort(dim=1, stable=True)[:, :survivors])
            centres = points[surest] + guess.offset[surest, organs]
            points = overview.clamp(centres.flatten(0, 1))  # a cut organ's centre may lie where there is nothing to see
            own = torch.arange(len(points), device=points.device).view(surest.shape)

        return centres.median(1).values
