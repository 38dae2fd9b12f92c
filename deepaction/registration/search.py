"""The placement: every rigid move within reach is scored, so that no local optimum can trap the points."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from deepaction.backend.device import fast_dtype
from deepaction.geometry.transform import affine
from deepaction.registration.descriptors import DESCRIPTOR_MM
from deepaction.registration.grids import block_offsets, grid_positions
from deepaction.registration.scores import Described, score_tables

REACH_MM = 32  # along each axis
_TURN_STEP_DEGREES, _TURN_STEPS = 5, 3
RIVAL_MM = 10  # a rival is a fit at least this far from the best one


@dataclass(frozen=True, eq=False)
class Placement:
    ultrasound_to_mri: np.ndarray  # 4 x 4
    lead: float  # how clearly the best fit beats its best rival
    centre: np.ndarray  # (3,) the middle of what the sweep shows, in the ultrasound


def search(sweep: Described, mri: Described) -> Placement:
    """Cubes of 16 mm only shift when the sweep turns a little, so a rotation's scores are a sum of shifted tables."""
    reachable = mri.around(sweep, REACH_MM // DESCRIPTOR_MM).to(fast_dtype(mri.values.device))
    tables = score_tables(sweep, reachable, cube=8, stride=2)
    centre = np.average(tables.centres, axis=0, weights=tables.energy.cpu().numpy() + 1e-9)
    turns = block_offsets(_TURN_STEPS).double().numpy()
    turns = turns[np.linalg.norm(turns, axis=1) <= _TURN_STEPS] * _TURN_STEP_DEGREES
    rotations, arms = Rotation.from_rotvec(turns, degrees=True).as_matrix(), tables.centres - centre
    swings = np.round((arms @ rotations.transpose(0, 2, 1) - arms) / DESCRIPTOR_MM).astype(int)

    margin, side = int(np.abs(swings).max()), tables.scores.shape[-1]
    padded = functional.pad(tables.scores, [margin] * 6).unbind()
    totals = tables.scores.new_zeros(len(rotations), side, side, side)
    for total, starts in zip(totals, (swings + margin).tolist(), strict=True):
        for table, (i, j, k) in zip(padded, starts, strict=True):
            total += table[k : k + side, j : j + side, i : i + side]

    by_shift = totals.amax(0).flatten()
    best = by_shift.argmax()
    shifts = grid_positions([side] * 3, totals.device).reshape(-1, 3) * DESCRIPTOR_MM - REACH_MM
    rival = by_shift[torch.linalg.norm(shifts - shifts[best], dim=1) > RIVAL_MM].max()
    rotation = rotations[int(totals.flatten(1)[:, best].argmax())]
    matrix = affine(rotation, centre + shifts[best].cpu().numpy() - rotation @ centre)
    # The gap must be wide both against chance, which grows as the root of the energy, and against the score itself.
    gap, top = float(by_shift[best] - rival), float(by_shift[best])
    return Placement(matrix, gap / float(tables.energy.sum() + 1e-9) ** 0.5 * gap / max(top, gap, 1e-9), centre)
