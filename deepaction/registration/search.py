"""Match scores between feature maps, and the exhaustive rigid search that places the points."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from deepaction.backend import NUMPY
from deepaction.backend.products import product
from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.descriptors import DESCRIPTOR_MM, SCORE_RANGE, FeatureMap
from deepaction.registration.grids import block_offsets

_MIN_SHARE = 0.15  # of a cube that must hold data
REACH_MM = 32  # along each axis
_ROTATION_STEP_DEGREES, _ROTATION_STEPS = 5, 3
SECOND_PEAK_MM = 10  # the second peak is the best fit at least this far from the first


@dataclass(frozen=True, eq=False)
class ScoreTables:
    """How well each small cube of the sweep fits the MRI at every offset around it."""

    centres: np.ndarray  # (N, 3) RAS: the middle of each cube's data
    scores: np.ndarray  # (N, side, side, side) summed over the cube, by offset in the MRI, 2 mm apart
    energy: np.ndarray  # (N,) the summed squared length of the cube's descriptors


def score_tables(
    sweep: FeatureMap, mri: np.ndarray, start: np.ndarray | int, radius: int, cube: int, stride: int
) -> ScoreTables:
    """Score cubes of `cube` descriptors a side at offsets up to `radius`, using every `stride`-th descriptor.

    `mri` is (K, J, I, length) on the sweep's lattice, and begins at the sweep's [k, j, i] index `start`.
    """
    voxels = np.argwhere(sweep.known[::stride, ::stride, ::stride]) * stride
    _, cube_of = np.unique(voxels // cube @ [1 << 20, 1 << 10, 1], return_inverse=True)
    counts, order = np.bincount(cube_of), np.argsort(cube_of, kind="stable")
    voxels, ends = voxels[order], np.cumsum(counts)
    descriptors, starts = sweep.values[tuple(voxels.T)], ends - counts
    kept = np.flatnonzero(counts >= _MIN_SHARE * counts.max())
    queries, scores = SCORE_RANGE * descriptors, np.zeros((len(kept), *[2 * radius + 1] * 3), np.float32)
    members = [slice(starts[n], ends[n]) for n in kept]
    # Offsets that are `stride` apart read one sublattice of the MRI, which is small enough for the processor's cache.
    for offset in np.ndindex(stride, stride, stride):
        corners, phases = np.divmod(voxels - start - radius + offset, stride)
        sublattice, tables = (tuple(slice(n, None, stride) for n in first) for first in (phases[0], offset))
        _correlate(queries, corners, members, mri[sublattice], scores[:, *tables])
    centres = np.add.reduceat(voxels, starts)[kept, ::-1] / counts[kept, None]
    energy = np.add.reduceat(np.square(descriptors).sum(1), starts)[kept]
    return ScoreTables(transform_points(sweep.ijk_to_ras, centres), scores, energy)


def _correlate(queries: np.ndarray, corners: np.ndarray, cubes: list[slice], mri: np.ndarray, out: np.ndarray) -> None:
    """Set `out[cube, offset]` to the sum of its queries' products with `mri[corner + offset]`, or with 0 beyond it."""
    lows, highs = (np.array([end.reduce(corners[cube]) for cube in cubes]) for end in (np.minimum, np.maximum))
    firsts, stops = np.maximum(-highs, 0), np.minimum(mri.shape[:3] - lows, out.shape[1:])  # offsets that reach `mri`
    reaching = np.flatnonzero((firsts < stops).all(1))
    begins, ends = lows + firsts, highs + stops
    before, after = (x[reaching].max(0, initial=0) for x in (-begins, ends - mri.shape[:3]))
    padded = np.pad(mri, [*zip(before, after, strict=True), (0, 0)]) if before.any() or after.any() else mri
    boxes = np.stack([begins + before, ends + before, firsts, stops], 1).tolist()

    def fill(number: int) -> None:
        (begin, end, first, stop), cube = boxes[number], cubes[number]
        window = padded[tuple(map(slice, begin, end))]
        products = product(queries[cube], window.reshape(-1, window.shape[-1]).T)
        total = _sum_of_blocks(products, window.shape[:3], corners[cube] - lows[number], np.subtract(stop, first))
        out[number][tuple(map(slice, first, stop))] = total

    NUMPY.map(fill, reaching.tolist())


def _sum_of_blocks(rows: np.ndarray, shape: tuple[int, ...], corners: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Each row is a flattened volume of this `shape`, and gives the block of `size` at its own corner."""
    # Flattened, a block lies within one run of values, and long runs are fast to copy and add.
    steps, item = np.array([shape[1] * shape[2], shape[2], 1]), rows.itemsize
    starts, span = np.arange(0, rows.size, rows.shape[1]) + corners @ steps, (size - 1) @ steps + 1
    runs = np.ndarray((rows.size - span + 1, span), rows.dtype, rows, strides=(item, item))[starts]
    return np.ndarray(tuple(size), rows.dtype, runs.sum(0), strides=tuple(steps * item))


@dataclass(frozen=True, eq=False)
class Placement:
    """The best rigid fit."""

    ultrasound_to_mri: np.ndarray  # 4 x 4
    peak_margin: float  # how far the best score lies above the second peak's, normalised
    centre: np.ndarray  # (3,) the middle of what the sweep shows, in the ultrasound


def search(sweep: FeatureMap, mri: FeatureMap) -> Placement:
    """Score every translation and rotation within reach, so that no local optimum can trap the points.

    A small rotation of the sweep hardly turns a cube of 16 mm, so its score is a sum of shifted tables.
    """
    radius, start = REACH_MM // DESCRIPTOR_MM, np.round((mri.origin - sweep.origin) / DESCRIPTOR_MM).astype(int)
    tables = score_tables(sweep, mri.values, start[::-1], radius, cube=8, stride=2)
    centre = np.average(tables.centres, axis=0, weights=tables.energy + 1e-9)
    rotation_vectors = block_offsets(_ROTATION_STEPS).astype(float)
    rotation_vectors = (
        rotation_vectors[np.linalg.norm(rotation_vectors, axis=1) <= _ROTATION_STEPS] * _ROTATION_STEP_DEGREES
    )
    rotations, from_centre = Rotation.from_rotvec(rotation_vectors, degrees=True).as_matrix(), tables.centres - centre
    rotation_shifts = np.round((from_centre @ rotations.transpose(0, 2, 1) - from_centre) / DESCRIPTOR_MM).astype(int)

    totals = _shifted_sums(tables.scores, rotation_shifts).reshape(len(rotations), -1)
    by_shift, shifts = totals.max(0), block_offsets(radius) * DESCRIPTOR_MM
    best = by_shift.argmax()
    second = by_shift[np.linalg.norm(shifts - shifts[best], axis=1) > SECOND_PEAK_MM].max()
    rotation = rotations[totals[:, best].argmax()]
    matrix = affine(rotation, centre + shifts[best] - rotation @ centre)
    # The gap counts relative to the noise, which grows as the root of the energy, and relative to the top score.
    gap, top = float(by_shift[best] - second), float(by_shift[best])
    return Placement(matrix, gap / float(tables.energy.sum() + 1e-9) ** 0.5 * gap / max(top, gap, 1e-9), centre)


def _shifted_sums(tables: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """(R, side, side, side): for each row of the (R, N, 3) i, j, k `shifts`, the sum of N tables read that far on."""
    margin, side = int(np.abs(shifts).max()), tables.shape[-1]
    # Flattened, a shifted table is one slice. The zeros before each row also end the row before it.
    padded = np.pad(tables, [(0, 0), (margin, margin + 2), (margin, 0), (margin, 0)]).reshape(len(tables), -1)
    width = side + margin

    def total(starts: list[int]) -> np.ndarray:
        summed = np.zeros(side * width**2, np.float32)
        for table, start in zip(padded, starts, strict=True):
            summed += table[start : start + len(summed)]
        return summed.reshape(side, width, width)[:, :side, :side]

    return np.stack(NUMPY.map(total, ((shifts + margin) @ [1, width, width**2]).tolist()))
