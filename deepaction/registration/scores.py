"""Match scores: how well each small cube of the sweep fits the MRI at every offset around it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.descriptors import DESCRIPTOR_MM, SCORE_RANGE
from deepaction.registration.grids import blur, grid_positions, halved, sample, transformed

_SURROUNDINGS = 2.0  # in descriptors
_MIN_SHARE = 0.15  # of a cube that must hold data


@dataclass(frozen=True, eq=False)
class Described:
    """An image's descriptors on a 2 mm grid along RAS; 0 where it has no data."""

    values: torch.Tensor  # (K, J, I, length)
    known: torch.Tensor  # (K, J, I)
    origin: np.ndarray

    @classmethod
    def of(
        cls, image: torch.Tensor, origin: np.ndarray, describe: Callable[[torch.Tensor], torch.Tensor]
    ) -> "Described":
        """Of a (K, J, I) image with 1 mm voxels along RAS, the first of them at `origin`."""
        known = halved((image > 0).float()) > 0.5
        values = describe(image[None])[0].movedim(-1, 0) * known
        # Only what differs from the surroundings counts. Thousands of voxels that all say "white matter" would drown
        # the sulci in a sum. It also makes a place without data score like an average wrong one.
        surroundings = blur(values, _SURROUNDINGS) / (blur(known.float(), _SURROUNDINGS) + 1e-4)
        return cls(values.sub_(surroundings).mul_(known).movedim(0, -1).contiguous(), known, origin + 0.5)

    @property
    def ijk_to_ras(self) -> np.ndarray:
        return affine(np.eye(3) * DESCRIPTOR_MM, self.origin)

    def around(self, other: "Described", margin: int, other_to_self: np.ndarray | None = None) -> torch.Tensor:
        """The values on another's grid, widened by `margin` voxels, optionally through an RAS matrix."""
        size = np.array(other.values.shape[2::-1]) + 2 * margin
        if other_to_self is None:
            before = np.round((self.origin - other.origin) / DESCRIPTOR_MM).astype(int) + margin
            after = size - before - self.values.shape[2::-1]
            return functional.pad(self.values, [0, 0, *np.stack([before, after], 1).ravel().tolist()])
        to_ijk = np.linalg.inv(self.ijk_to_ras) @ other_to_self @ other.ijk_to_ras @ affine(offset=[-margin] * 3)
        positions = transformed(to_ijk, grid_positions(size[::-1].tolist(), self.values.device))
        return sample(self.values.movedim(-1, 0), positions).movedim(0, -1).contiguous()


@dataclass(frozen=True, eq=False)
class ScoreTables:
    centres: np.ndarray  # (N, 3) RAS: the middle of each cube's data
    scores: torch.Tensor  # (N, side, side, side) summed over the cube, by offset in the MRI, 2 mm apart
    energy: torch.Tensor  # (N,) the summed squared length of the cube's descriptors: how much it has to say


def score_tables(sweep: Described, mri: torch.Tensor, cube: int, stride: int) -> ScoreTables:
    """`mri` is from `around`, whose margin is the tables' reach. Every `stride`-th voxel of a cube takes part."""
    side = len(mri) - len(sweep.values) + 1
    voxels = sweep.known[::stride, ::stride, ::stride].nonzero().cpu().numpy() * stride
    _, cube_of = np.unique(voxels // cube @ [1 << 20, 1 << 10, 1], return_inverse=True)
    centres, tables, energy = [], [], []
    counts = np.bincount(cube_of)
    for members in np.split(voxels[np.argsort(cube_of, kind="stable")], np.cumsum(counts)[:-1]):
        if len(members) < _MIN_SHARE * counts.max():
            continue
        low, high = members.min(0), members.max(0) + side
        window = mri[low[0] : high[0], low[1] : high[1], low[2] : high[2]]
        asked = sweep.values[tuple(members.T)]
        scores = (asked.to(mri.dtype) @ window.flatten(0, 2).T).unflatten(1, window.shape[:3])
        by_voxel = scores.unfold(1, side, 1).unfold(2, side, 1).unfold(3, side, 1)
        tables.append(by_voxel[(np.arange(len(members)), *(members - low).T)].sum(0).float())
        centres.append(members.mean(0)[::-1])
        energy.append(asked.square().sum())
    return ScoreTables(
        transform_points(sweep.ijk_to_ras, centres), SCORE_RANGE * torch.stack(tables), torch.stack(energy)
    )
