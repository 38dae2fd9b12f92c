"""Both images are resampled to one form for the networks: 1 mm voxels along RAS, with 0 for no data."""

from dataclasses import dataclass

import numpy as np

from deepaction.backend import NUMPY, sampling
from deepaction.backend.products import product
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.registration import grids

BLOCK = 4  # mm: a cube is resampled block by block, so that blocks without data cost nothing
_CELL_MM = 1.5
_BLOCK_REACH_MM = 3**0.5 * (BLOCK - 1) / 2  # from a block's centre to its furthest voxel


@dataclass(frozen=True, eq=False)
class ResampledImage:
    """An image smoothed to a resolution of about 1 mm, with a mask of where it has data."""

    total: np.ndarray  # (K, J, I) brightness times `share`
    share: np.ndarray  # (K, J, I) of data
    ijk_to_ras: np.ndarray
    # For each cell of a coarser grid, the share of data among the voxels that a block centred in it may read.
    nearby: np.ndarray
    cell_size: np.ndarray  # (3,) in voxels

    @classmethod
    def of(cls, volume: Volume, part_of: Volume | None = None) -> "ResampledImage":
        """If `volume` is a crop, `part_of` is the whole image, whose border gives the background value."""
        values, filled = _with_positive_data(volume.array, _border_value(part_of or volume))
        smoothing: list[grids.Filter] = []
        pooling: list[grids.Filter] = []
        coarse_to_ijk, cell_size = np.eye(4), np.ones(3, int)
        reach = _BLOCK_REACH_MM * np.linalg.norm(volume.ras_to_ijk[:3, :3], axis=1)
        for axis, (n, spacing) in enumerate(zip(volume.size, volume.spacing, strict=True)):
            step = max(1.0, 0.5 / spacing)
            count = max(2, int((n - 1) / step) + 1)
            coarse_to_ijk[axis, [axis, 3]] = step, (n - 1 - step * (count - 1)) / 2
            smoothing.insert(0, grids.smoothing(np.arange(count) * step + coarse_to_ijk[axis, 3], n, 0.35 / spacing))
            cell_size[axis] = max(1, round(_CELL_MM / (spacing * step)))
            pooling.insert(0, _pooling(count, cell_size[axis], reach[axis] / step))
        total, share = (grids.along_each_axis(layer, smoothing) for layer in (values, filled))
        return cls(total, share, volume.ijk_to_ras @ coarse_to_ijk, grids.along_each_axis(share, pooling), cell_size)

    def data_points(self, every_mm: float = 2.0) -> np.ndarray:
        """(N, 3) RAS: a lattice of the places that hold data."""
        i, j, k = steps = np.maximum(1, every_mm / np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)).astype(int)
        filled = np.array(np.nonzero(self.share[::k, ::j, ::i] > 0.5)[::-1], float)
        return (product(self.ijk_to_ras[:3, :3] * steps, filled) + self.ijk_to_ras[:3, 3:]).T

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether there is data at each of (N, 3) RAS points."""
        return grids.sample([self.share], grids.transformed(np.linalg.inv(self.ijk_to_ras), points))[0] > 0.5

    def coverage(self) -> Volume:
        """1 where there is data, and 0 elsewhere."""
        return Volume((self.share > 0.5).view(np.uint8), self.ijk_to_ras)

    def cube(self, origin: np.ndarray, size: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
        """(K, J, I): `size` voxels of 1 mm along RAS, the first of them at `origin`.

        `wanted` has one value for each BLOCK³ voxels. Those for which it is false are left without data.
        """
        counts, to_ijk = -(-size[::-1] // BLOCK), np.linalg.inv(self.ijk_to_ras) @ affine(offset=origin)
        blocks = np.array(np.nonzero(np.ones(counts, bool) if wanted is None else wanted))
        centres = grids.transformed(to_ijk, (BLOCK * blocks[::-1].T + (BLOCK - 1) / 2).astype(np.float32)).T
        offsets = (to_ijk[:3, :3] @ (grids.grid_positions([BLOCK] * 3).reshape(-1, 3).T - (BLOCK - 1) / 2)).astype("f")
        reach, last = np.abs(offsets).max(1, keepdims=True), np.array(self.share.shape[::-1])[:, None] - 1
        cells = (centres.clip(0, last) / self.cell_size[:, None]).astype(int)
        nearby = self.nearby[tuple(cells[::-1])]
        full = (nearby > 1 - 1e-5) & ((centres >= reach) & (centres <= last - reach)).all(0)
        partial = ~full & (nearby > 0) & ((centres > -reach - 1) & (centres < last + reach + 1)).all(0)
        image = np.zeros(counts * BLOCK, np.float32)
        # A block's row of voxels is one item, which is several times faster to scatter.
        rows = image.view(f"V{4 * BLOCK}").reshape(counts[0], BLOCK, counts[1], BLOCK, counts[2])

        def fill(chosen: np.ndarray) -> None:
            ijk = (centres[:, chosen, None] + offsets[:, None]).reshape(3, -1).T
            values = sampling.sample([self.total], ijk)[0] if full[chosen[0]] else self._at_voxels(ijk)
            k, j, i = blocks[:, chosen]
            rows[k, :, j, :, i] = values.view(rows.dtype).reshape(-1, BLOCK, BLOCK)

        kinds, at_once = map(np.flatnonzero, (full, partial)), grids.POINTS_AT_ONCE // BLOCK**3
        NUMPY.map(fill, [kind[part] for kind in kinds for part in grids.parts(len(kind), at_once)])
        return image[: size[2], : size[1], : size[0]]

    def at(self, ras: np.ndarray) -> np.ndarray:
        """The intensity at (..., 3) RAS points; 0 where there is no data."""
        return self._at_voxels(grids.transformed(np.linalg.inv(self.ijk_to_ras), ras.astype(np.float32)))

    def _at_voxels(self, ijk: np.ndarray) -> np.ndarray:
        total, share = sampling.sample([self.total, self.share], ijk, "zeros")
        return total / share.clip(0.5, 2) * (share > 0.5)


def _with_positive_data(array: np.ndarray, padding: float) -> tuple[np.ndarray, np.ndarray]:
    """The brightness, above 0 where there is data and 0 elsewhere, and where there is data."""
    if array.dtype.kind == "f":
        array = array.astype(np.float32)
        finite = np.isfinite(array)
        lowest = array.min(where=finite, initial=np.inf)
        array[~finite] = 0
    else:
        lowest = array.min()
    # Scanners and reconstruction software pad with 0, with the lowest value there is, or with another constant.
    filled = (array != 0) & (array > lowest)
    if padding:
        filled &= array != padding
    values = array * filled
    if lowest < 0:
        values = values.astype(np.float32) - np.float32(1.01 * min(float(values.min()), 0)) * filled
    return values, filled


def _pooling(count: int, cell: int, reach: float) -> grids.Filter:
    """For each cell of `cell` voxels, the mean of those that are interpolated within `reach` of it."""
    from_start = np.arange(count) - np.arange(0, count, cell)[:, None]
    near = (from_start > -reach - 1) & (from_start < cell + reach + 1)
    return grids.Filter(near / near.sum(1, keepdims=True))


def _border_value(volume: Volume) -> float:
    """The value that fills most of the six faces, or 0 if none does."""
    faces = [np.moveaxis(volume.array, axis, 0)[end, ::2, ::2].ravel() for axis in range(3) for end in (0, -1)]
    border = np.concatenate(faces).astype(np.float32)
    middle = np.partition(border, len(border) // 2)[len(border) // 2]
    return float(middle) if np.mean(border == middle) > 0.5 else 0.0
