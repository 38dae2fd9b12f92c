"""Models of format 1 have no detector, but a locator: from any point, a small network points to each organ's centre.

It is what finds the organs of a user's own in such a model.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from deepaction.backend.roi import Roi, Window
from deepaction.geometry.transform import transform_points
from deepaction.segmentation.networks import layer_norm
from deepaction.segmentation.observation import offset_points, windowed

_START_SPACING_MM, _MAX_STARTS_PER_AXIS = 70, 32
_SURVIVORS = (24, 12, 6)  # the surest estimates that each round keeps


@dataclass(frozen=True)
class LocatorSpec:
    voxel_mm: float
    grids: tuple[tuple[int, float], ...]  # samples per axis, mm between them
    width: int
    blocks: int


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

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From P points, for O organs: (P, O, 3) mm to its centre, the log of their error, and a logit of presence."""
        x = self.first(windowed(samples, self.window)).relu()
        for block in self.blocks:
            x = x + block(layer_norm(x))
        out = self.head(layer_norm(x)).unflatten(1, (-1, 5))
        return 60 * out[..., :3], out[..., 3], out[..., 4]

    @torch.no_grad()
    def search(self, overview: Roi) -> tuple[np.ndarray, np.ndarray]:
        """From all over the scan, follow the offsets and keep the surest. Gives (O, 3) centres and probabilities."""
        size = np.array(overview.values.shape[::-1])
        counts = np.clip(np.round(size * overview.spacing / _START_SPACING_MM), 2, _MAX_STARTS_PER_AXIS).astype(int)
        ijk = ((np.indices(counts).reshape(3, -1).T + 0.5) / counts) * size - 0.5
        points = self.pattern.new_tensor(transform_points(overview.ijk_to_ras, ijk))
        organs = torch.arange(self.organ_count, device=points.device)[:, None]
        # For each organ, which of the points are its own: in the first round, all.
        own = torch.arange(len(points), device=points.device).expand(len(organs), -1)
        for survivors in _SURVIVORS:
            offsets, log_errors, present = self(overview.sample(offset_points(points, self.pattern)))
            costs = log_errors - nn.functional.logsigmoid(present)
            surest = own.gather(1, costs[own, organs].argsort(dim=1, stable=True)[:, :survivors])
            centres = points[surest] + offsets[surest, organs]
            points = overview.clamp(centres.flatten(0, 1))  # a cut organ's centre may lie where there is nothing to see
            own = torch.arange(len(points), device=points.device).view(surest.shape)
        return centres.median(1).values.cpu().numpy(), present[surest, organs].mean(1).sigmoid().cpu().numpy()
