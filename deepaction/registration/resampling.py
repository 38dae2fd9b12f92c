"""Both images are resampled to one form for the networks: 1 mm voxels along RAS, with 0 for no data."""

from dataclasses import dataclass

import numpy as np
import torch

from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import along_each_axis, gaussian, grid_positions, sample, transformed


@dataclass(frozen=True, eq=False)
class ResampledImage:
    """An image smoothed to a resolution of about 1 mm, with a mask of where it has data."""

    layers: torch.Tensor  # (2, K, J, I): brightness times the share of data, and that share
    ijk_to_ras: np.ndarray

    @classmethod
    def of(cls, volume: Volume, device: torch.device, part_of: Volume | None = None) -> "ResampledImage":
        """If `volume` is a crop, `part_of` is the whole image, whose border gives the background value."""
        values = torch.from_numpy(volume.array.astype(np.float32)).to(device)
        lowest = values.nan_to_num_(torch.inf, torch.inf, torch.inf).min()
        values = values.nan_to_num_(0, 0, 0)
        # Scanners and reconstruction software pad with 0, with the lowest value there is, or with another constant.
        filled = (values != 0) & (values > lowest)
        if padding := _border_value(part_of or volume):
            filled &= values != padding
        mask = filled.float()
        values = values.mul_(mask).sub_(1.01 * values.min().clamp(max=0)).mul_(mask)  # brightness must be positive
        matrices: list[torch.Tensor] = []
        coarse_to_ijk = np.eye(4)
        for axis, (n, spacing) in enumerate(zip(volume.size, volume.spacing, strict=True)):
            step = max(1.0, 0.5 / spacing)
            count = max(2, int((n - 1) / step) + 1)
            coarse_to_ijk[axis, [axis, 3]] = step, (n - 1 - step * (count - 1)) / 2
            nodes = torch.arange(count, device=device) * step + coarse_to_ijk[axis, 3]
            weights = gaussian(nodes[:, None] - torch.arange(n, device=device), 0.35 / spacing)
            matrices.insert(0, weights / weights.sum(1, keepdim=True))
        layers = torch.stack([along_each_axis(layer, matrices) for layer in (values, mask)])
        return cls(layers, volume.ijk_to_ras @ coarse_to_ijk)

    def data_points(self, every_mm: float = 2.0) -> np.ndarray:
        """(N, 3) RAS: a lattice of the places that hold data."""
        i, j, k = steps = np.maximum(1, every_mm / np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)).astype(int)
        filled = (self.layers[1, ::k, ::j, ::i] > 0.5).nonzero().flip(1).cpu().numpy()
        return transform_points(self.ijk_to_ras, filled * steps)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether there is data at each of (N, 3) RAS points."""
        ijk = self.layers.new_tensor(transform_points(np.linalg.inv(self.ijk_to_ras), points))
        return sample(self.layers[1:], ijk)[0].cpu().numpy() > 0.5 if len(points) else np.zeros(0, bool)

    def coverage(self) -> Volume:
        """1 where there is data, and 0 elsewhere."""
        return Volume((self.layers[1] > 0.5).byte().cpu().numpy(), self.ijk_to_ras)

    def cube(self, origin: np.ndarray, size: np.ndarray) -> torch.Tensor:
        """(K, J, I): `size` voxels of 1 mm along RAS, the first of them at `origin`."""
        return self.at(grid_positions(size[::-1].tolist(), self.layers.device) + self.layers.new_tensor(origin))

    def at(self, ras: torch.Tensor) -> torch.Tensor:
        """The intensity at (..., 3) RAS points; 0 where there is no data."""
        total, share = sample(self.layers, transformed(np.linalg.inv(self.ijk_to_ras), ras))
        return total / share.clamp(min=0.5) * (share > 0.5)


def _border_value(volume: Volume) -> float:
    """The value that fills most of the six faces, or 0 if none does."""
    faces = [np.moveaxis(volume.array, axis, 0)[end, ::2, ::2].ravel() for axis in range(3) for end in (0, -1)]
    border = np.concatenate(faces).astype(np.float32)
    middle = np.partition(border, len(border) // 2)[len(border) // 2]
    return float(middle) if np.mean(border == middle) > 0.5 else 0.0
