"""Finds organs with no user input: from any point, a small network points to each organ's centre."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from deepaction.agent.architecture import LocatorSpec
from deepaction.agent.block import Block, Window
from deepaction.agent.networks import fast_precision, normalised
from deepaction.agent.observation import Sampler, windowed
from deepaction.geometry.transform import transform_points

MODALITIES = ("CT", "MR", "other")
AXES = ("left and right", "front and back", "head and feet")

_START_SPACING_MM, _MOST_STARTS_PER_AXIS = 70, 32
_SURVIVORS = (24, 12)  # the surest guesses that go on to each further round


class Guess(NamedTuple):
    """From each of P points, for each of O organs."""

    offset: Tensor  # (P, O, 3) mm to the organ's centre
    log_error: Tensor  # (P, O) of that offset
    present: Tensor  # (P, O) logit: the organ is in the scan, at least in part
    modality: Tensor  # (P, 3) logits of MODALITIES
    flipped: Tensor  # (P, 3) logits: the header has the sides of this one of AXES swapped
    stretch: Tensor  # (P, 3) the log of how many times too long the header makes the body, along each of AXES


class Findings(NamedTuple):
    """On each of O organs, and on the scan. The probabilities are from 0 to 1."""

    centres: np.ndarray  # (O, 3)
    present: np.ndarray  # (O,)
    doubt: np.ndarray  # (O,) the log of the centre's expected error in mm; higher if the organ may be absent
    modalities: np.ndarray  # (3,) for each of MODALITIES
    flipped: np.ndarray  # (3,) for each of AXES
    stretch: np.ndarray  # (3,)

    @property
    def modality(self) -> dict[str, float]:
        return dict(zip(MODALITIES, self.modalities, strict=True))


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
        self.head = nn.Linear(spec.width, 5 * organ_count + 9)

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
        organs = out[:, 9:].unflatten(1, (-1, 5))
        return Guess(60 * organs[..., :3], organs[..., 3] + 3, organs[..., 4], *out[:, :9].split(3, dim=1))

    def find(self, overview: Block) -> Findings:
        return Findings(*(part.cpu().numpy().astype(float) for part in self.search(overview)))

    @torch.no_grad()
    def search(self, overview: Block) -> tuple[Tensor, ...]:
        """Start all over the scan, follow the offsets to each organ, and keep the surest. Gives Findings' parts."""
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

        present, doubt = guess.present[surest, organs].mean(1).sigmoid(), doubt[surest, organs].mean(1)
        say = (-2 * doubt).softmax(0)  # on the scan as a whole, the surer organs have more
        modality, flipped, stretch = (say @ x[surest].mean(1) for x in (guess.modality, guess.flipped, guess.stretch))
        return centres.median(1).values, present, doubt, modality.softmax(0), flipped.sigmoid(), stretch
