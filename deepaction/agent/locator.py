"""Finds organs with no user input: from any point, a small network points to each organ's centre."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from deepaction.agent.architecture import LocatorSpec
from deepaction.agent.block import Block, Window
from deepaction.agent.networks import fast_precision, normalised
from deepaction.agent.observation import Sampler, windowed
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume

MODALITIES = ("CT", "MR", "other")
AXES = ("left and right", "front and back", "head and feet")

_START_SPACING_MM, _MOST_STARTS_PER_AXIS = 70, 32
_SURVIVORS = (48, 16)  # the surest guesses that go on to each further round


class Guess(NamedTuple):
    """From each of P points, for each of O organs."""

    offset: Tensor  # (P, O, 3) mm to the organ's centre
    log_error: Tensor  # (P, O) of that offset
    present: Tensor  # (P, O) logit: the organ is in the scan, at least in part
    modality: Tensor  # (P, 3) logits of MODALITIES
    flipped: Tensor  # (P, 3) logits: the header has the sides of this one of AXES swapped


@dataclass(frozen=True)
class Sighting:
    """The probabilities are from 0 to 1."""

    centre: np.ndarray
    present: float
    modality: dict[str, float]
    flipped: dict[str, float]
    doubt: float  # the log of the centre's expected error in mm; higher if the organ may be absent


class Locator(nn.Module):
    pattern: Tensor

    def __init__(self, spec: LocatorSpec, organ_count: int, window: Window) -> None:
        super().__init__()
        self.spec, self.window = spec, window
        grids = [torch.cartesian_prod(*[(torch.arange(n) - (n - 1) / 2) * mm] * 3) for n, mm in spec.grids]
        self.register_buffer("pattern", torch.cat(grids).T.contiguous(), persistent=False)
        self.first = nn.Linear(self.pattern.shape[1], spec.width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(spec.width, spec.width), nn.ReLU(), nn.Linear(spec.width, spec.width))
            for _ in range(spec.blocks)
        )
        self.head = nn.Linear(spec.width, 5 * organ_count + 6)

    def observe(self, sample: Sampler, points: Tensor) -> Tensor:
        return windowed(
            sample((points.T.contiguous()[:, :, None] + self.pattern[:, None]).permute(1, 2, 0)), self.window
        )

    def forward(self, features: Tensor) -> Guess:
        with fast_precision(features.device):
            x = self.first(features).relu()
            for block in self.blocks:
                x = x + block(normalised(x))
            out = self.head(normalised(x)).float()
        organs = out[:, 6:].unflatten(1, (-1, 5))
        return Guess(60 * organs[..., :3], organs[..., 3] + 3, organs[..., 4], out[:, :3], out[:, 3:6])

    def find(self, scan: Volume, organ: int) -> Sighting:
        found = self.search(scan, organ).tolist()
        modality, flipped = dict(zip(MODALITIES, found[4:7], strict=True)), dict(zip(AXES, found[7:10], strict=True))
        return Sighting(np.array(found[:3]), found[3], modality, flipped, found[10])

    @torch.no_grad()
    def search(self, scan: Volume, organ: int) -> Tensor:
        """Start all over the scan, follow the offsets, and keep the surest. Gives a Sighting's numbers."""
        overview = Block.cut(scan, self.spec.voxel_mm, self.window, device=self.pattern.device)
        counts = np.clip(np.round(scan.size * scan.spacing / _START_SPACING_MM), 2, _MOST_STARTS_PER_AXIS).astype(int)
        ijk = ((np.indices(counts).reshape(3, -1).T + 0.5) / counts) * scan.size - 0.5
        points = self.pattern.new_tensor(transform_points(scan.ijk_to_ras, ijk))
        for survivors in (*_SURVIVORS, _SURVIVORS[-1] // 2):
            guess = self(self.observe(overview.sample, points))
            doubt = guess.log_error[:, organ] - nn.functional.logsigmoid(guess.present[:, organ])
            surest = doubt.argsort(stable=True)[:survivors]
            centres = (points + guess.offset[:, organ])[surest]
            points = overview.clamp(centres)  # a cut organ's centre may lie where there is nothing to see

        modality, flipped = guess.modality[surest].mean(0).softmax(0), guess.flipped[surest].mean(0).sigmoid()
        # Fat and air are negative in Hounsfield units, so a scan without a negative value is none.
        modality = torch.cat([modality[:1] * (overview.values.min() < 0), modality[1:]])
        present = guess.present[surest, organ].mean(0, keepdim=True).sigmoid()
        return torch.cat([centres.median(0).values, present, modality, flipped, doubt[surest].mean(0, keepdim=True)])
