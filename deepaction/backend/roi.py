"""A region of interest: part of a scan as a float tensor, at about the resolution that a network needs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

Window = tuple[float, float]
CPU = torch.device("cpu")
_THICK_MM = 4.5
_SLAB = 6  # slices: few enough to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Roi:
    """Values on a grid in RAS mm, which can be sampled at any points."""

    values: Tensor  # (K, J, I) float32
    ijk_to_ras: np.ndarray

    @classmethod
    def extract(
        cls,
        scan: Volume,
        voxel_mm: float | np.ndarray,
        window: Window,
        box: np.ndarray | None = None,
        device: torch.device = CPU,
        taps: int = 2,
    ) -> "Roi":
        """Every n-th voxel of `scan` within `box` (lowest and highest RAS corner), clamped to `window`.

        Nothing is resampled and only the voxels kept are converted, so the cost does not grow with the scan's size.
        Three `voxel_mm` are for the patient's width, depth and height.
        """
        scan = scan.in_usual_order()  # so that the same voxels are kept, however the scan is stored
        stride = np.clip(np.round(voxel_mm / scan.spacing), 1, scan.size // 2).astype(int)
        count = scan.size // stride
        first = (scan.size - count * stride) // 2
        start, stop = np.zeros(3, int), count
        if box is not None:
            corners = (transform_points(scan.ras_to_ijk, list(product(*box.T))) - first) / stride
            start = np.clip(np.floor(corners.min(axis=0)) - 1, 0, count - 2).astype(int)
            stop = np.clip(np.ceil(corners.max(axis=0)) + 1, start + 2, count).astype(int)

        # Where voxels are skipped, the mean of two from each cell takes out some of a fine scan's noise.
        offsets = [stride // 4, stride - 1 - stride // 4][: taps if stride.max() > 1 else 1]
        views = [
            scan.array[tuple(map(slice, first + tap + start * stride, first + stop * stride, stride))[::-1]]
            for tap in offsets
        ]
        values = torch.from_numpy(_clamped_mean(views, window)).to(device)
        return cls(values, scan.ijk_to_ras @ affine(np.diag(stride), first + start * stride + (stride - 1) / 2))

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    def positions(self) -> Tensor:
        """(K, J, I, 3) the RAS place of each voxel."""
        ijk = np.indices(self.values.shape, np.float32)[::-1].transpose(1, 2, 3, 0)
        return torch.from_numpy(transform_points(self.ijk_to_ras, ijk)).float()

    @cached_property
    def _ras_to_grid(self) -> tuple[Tensor, Tensor]:
        size = np.array(self.values.shape[::-1])
        matrix = self.values.new_tensor(affine(np.diag(2 / size), 1 / size - 1) @ np.linalg.inv(self.ijk_to_ras))
        return matrix[:3, :3].contiguous(), matrix[:3, 3:].contiguous()

    def to_grid(self, points: Tensor) -> Tensor:
        """(M, 3) coordinates that run from -1 to 1 between the ROI's outer faces."""
        linear, offset = self._ras_to_grid
        return torch.addmm(offset, linear, points.reshape(-1, 3).T).T  # three long rows: five times faster

    def contains(self, points: Tensor) -> Tensor:
        return _within(self.to_grid(points)).view(points.shape[:-1])

    def clamp(self, points: Tensor) -> Tensor:
        """(M, 3) points, with those beyond the ROI brought just inside it."""
        linear, offset = self._ras_to_grid
        return (self.to_grid(points).clamp(-0.95, 0.95) - offset.T) @ torch.linalg.inv_ex(linear).inverse.T

    def interpolate(self, points: Tensor) -> Tensor:
        """Trilinear values at (..., 3) RAS points; beyond the ROI, those at its border."""
        return _trilinear([self._packed], self.to_grid(points))[0].view(points.shape[:-1])

    def sample(self, points: Tensor) -> Tensor:
        """Trilinear values at (..., 3) RAS points; NaN beyond the ROI."""
        return self._sample([self._packed], points)[0]

    def resampled(self, ijk_to_ras: np.ndarray, size: np.ndarray) -> Tensor:
        """As `sample`, at the voxels of another grid."""
        to_ours = np.linalg.inv(self.ijk_to_ras) @ ijk_to_ras
        if np.abs(to_ours[:3, :3] * (1 - np.eye(3)) * size).max() > 0.01:
            k, j, i = (torch.arange(n, device=self.values.device) for n in size[::-1])
            steps = self.values.new_tensor(ijk_to_ras[:3, :, None, None, None])
            rows = steps[:, 0] * i + steps[:, 1] * j[:, None] + steps[:, 3]
            return self.sample((rows + steps[:, 2] * k[:, None, None]).movedim(0, -1))
        # With parallel axes it is one small matrix product for each, which is several times faster.
        weights, outside = [], []
        for axis, count in enumerate(self.values.shape[::-1]):
            at = self.values.new_tensor(to_ours[axis, axis] * np.arange(size[axis]) + to_ours[axis, 3])
            distances = at.clamp(0, count - 1)[:, None] - torch.arange(count, device=at.device)
            weights.append((1 - distances.abs()).relu_())
            outside.append((at - (count - 1) / 2).abs() > count / 2)
        values = torch.tensordot(weights[2], weights[1] @ (self.values @ weights[0].T), 1)
        return values.masked_fill_(outside[0] | outside[1][:, None] | outside[2][:, None, None], torch.nan)

    def sample_channels(self, points: Tensor, darkest: bool) -> Tensor:
        """(channels, ...): as `sample` and, if asked for, the darkest voxel nearby."""
        return self._sample([self._packed, self._darkest] if darkest else [self._packed], points)

    def _sample(self, channels: list[Tensor], points: Tensor) -> Tensor:
        grid = self.to_grid(points)
        samples = _trilinear(channels, grid).masked_fill_(~_within(grid), torch.nan)
        return samples.view(len(channels), *points.shape[:-1])

    @cached_property
    def _packed(self) -> Tensor:
        return self.values.contiguous()

    @cached_property
    def _darkest(self) -> Tensor:
        darkest, scratch = _empty_like(self.values).copy_(self.values), _empty_like(self.values)
        for axis in np.flatnonzero(self.spacing[::-1] < _THICK_MM):
            along, pairs = darkest.movedim(int(axis), 0), scratch.movedim(int(axis), 0)[1:]
            torch.minimum(along[:-1], along[1:], out=pairs)
            torch.minimum(pairs[:-1], pairs[1:], out=along[1:-1])
        return darkest


def _trilinear(channels: list[Tensor], grid: Tensor) -> Tensor:
    """(channels, M) values of contiguous volumes at (M, 3) grid coordinates.

    grid_sample is vectorised in 2D only, and seven times faster there. So the slices are seen as one tall picture,
    with the same picture from the next slice on as its second channel.
    """
    slices, rows, columns = channels[0].shape
    x, y, z = grid.unbind(1)
    height = (z * (slices / 2) + (slices - 1) / 2).clamp(0, slices - 1)
    below = height.detach().floor().clamp_(max=slices - 2)
    y = (y.clamp(1 / rows - 1, 1 - 1 / rows) + (2 - slices)).add_(below, alpha=2) / (slices - 1)
    parts = 2 if len(grid) % 2 == 0 else 1  # threads share the work by batch entry only
    flat_grid, samples = torch.stack([x, y]).T.view(parts, 1, -1, 2), []
    for volume in channels:
        picture = volume.as_strided((parts, 2, (slices - 1) * rows, columns), (0, rows * columns, columns, 1))
        lower, upper = functional.grid_sample(picture, flat_grid, padding_mode="border", align_corners=False).unbind(1)
        samples.append(lower.lerp(upper, (height - below).view(lower.shape)).view(-1))
    return torch.stack(samples)


def _clamped_mean(views: list[np.ndarray], window: Window) -> np.ndarray:
    """NaN counts as the window's floor. Reading strided memory is the cost, so threads share it, slab by slab."""
    mean = np.empty(views[0].shape, np.float32)

    def fill(start: int) -> None:
        slab = slice(start, start + _SLAB)
        layers = [view[slab].copy().astype(np.float32, copy=False) for view in views]  # faster than a strided cast
        for layer in layers:
            if views[0].dtype.kind == "f":
                layer[np.isnan(layer)] = window[0]
            layer.clip(*window, out=layer)
        np.add(layers[0], layers[-1], out=mean[slab])
        mean[slab] *= 0.5

    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        list(pool.map(fill, range(0, len(mean), _SLAB)))
    return mean


def _empty_like(values: Tensor) -> Tensor:
    """numpy asks the system for large pages, which are mapped many times faster than torch's small ones."""
    return torch.from_numpy(np.empty(values.shape, np.float32)) if values.is_cpu else values.new_empty(values.shape)


def _within(grid: Tensor) -> Tensor:
    x, y, z = grid.abs().unbind(1)
    return torch.maximum(torch.maximum(x, y), z) <= 1
