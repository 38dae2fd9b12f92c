"""Match scores between feature maps, and the exhaustive rigid search that places the points."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from deepaction.backend.device import fast_dtype
from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.descriptors import DESCRIPTOR_MM, SCORE_RANGE, FeatureMap
from deepaction.registration.grids import block_offsets, grid_positions

_MIN_SHARE = 0.15  # of a cube that must hold data
REACH_MM = 32  # along each axis
_ROTATION_STEP_DEGREES, _ROTATION_STEPS = 5, 3
SECOND_PEAK_MM = 10  # the second peak is the best fit at least this far from the first


@dataclass(frozen=True, eq=False)
class ScoreTables:
    """How well each small cube of the sweep fits the MRI at every offset around it."""

    centres: np.ndarray  # (N, 3) RAS: the middle of each cube's data
    scores: torch.Tensor  # (N, side, side, side) summed over the cube, by offset in the MRI, 2 mm apart
    energy: torch.Tensor  # (N,) the summed squared length of the cube's descriptors


def score_tables(sweep: FeatureMap, mri: torch.Tensor, cube: int, stride: int) -> ScoreTables:
    """Score cubes of `cube` descriptors a side, using every `stride`-th descriptor.

    `mri` comes from `FeatureMap.around`, whose margin is the largest offset.
    """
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
        queries = sweep.values[tuple(members.T)]
        scores = (queries.to(mri.dtype) @ window.flatten(0, 2).T).unflatten(1, window.shape[:3])
        by_voxel = scores.unfold(1, side, 1).unfold(2, side, 1).unfold(3, side, 1)
        tables.append(by_voxel[(np.arange(len(members)), *(members - low).T)].sum(0).float())
        centres.append(members.mean(0)[::-1])
        energy.append(queries.square().sum())
    return ScoreTables(
        transform_points(sweep.ijk_to_ras, centres), SCORE_RANGE * torch.stack(tables), torch.stack(energy)
    )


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
    reachable = mri.around(sweep, REACH_MM // DESCRIPTOR_MM).to(fast_dtype(mri.values.device))
    tables = score_tables(sweep, reachable, cube=8, stride=2)
    centre = np.average(tables.centres, axis=0, weights=tables.energy.cpu().numpy() + 1e-9)
    rotation_vectors = block_offsets(_ROTATION_STEPS).double().numpy()
    rotation_vectors = (
        rotation_vectors[np.linalg.norm(rotation_vectors, axis=1) <= _ROTATION_STEPS] * _ROTATION_STEP_DEGREES
    )
    rotations, from_centre = Rotation.from_rotvec(rotation_vectors, degrees=True).as_matrix(), tables.centres - centre
    rotation_shifts = np.round((from_centre @ rotations.transpose(0, 2, 1) - from_centre) / DESCRIPTOR_MM).astype(int)

    margin, side = int(np.abs(rotation_shifts).max()), tables.scores.shape[-1]
    padded = functional.pad(tables.scores, [margin] * 6).unbind()
    totals = tables.scores.new_zeros(len(rotations), side, side, side)
    for total, starts in zip(totals, (rotation_shifts + margin).tolist(), strict=True):
        for table, (i, j, k) in zip(padded, starts, strict=True):
            total += table[k : k + side, j : j + side, i : i + side]

    by_shift = totals.amax(0).flatten()
    best = by_shift.argmax()
    shifts = grid_positions([side] * 3, totals.device).reshape(-1, 3) * DESCRIPTOR_MM - REACH_MM
    second = by_shift[torch.linalg.norm(shifts - shifts[best], dim=1) > SECOND_PEAK_MM].max()
    rotation = rotations[int(totals.flatten(1)[:, best].argmax())]
    matrix = affine(rotation, centre + shifts[best].cpu().numpy() - rotation @ centre)
    # The gap counts relative to the noise, which grows as the root of the energy, and relative to the top score.
    gap, top = float(by_shift[best] - second), float(by_shift[best])
    return Placement(matrix, gap / float(tables.energy.sum() + 1e-9) ** 0.5 * gap / max(top, gap, 1e-9), centre)
