"""An MRI and a sweep of one simulated patient, with the true shift between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import grid_positions, transformed
from deepaction.registration.shift_field import Warp
from deepaction.registration.simulation.anatomy import Anatomy
from deepaction.registration.simulation.chance import Chance
from deepaction.registration.simulation.mri import scan_mri
from deepaction.registration.simulation.tissue import Tissue, grow_tissue
from deepaction.registration.simulation.ultrasound import Probe, scan_ultrasound

SEQUENCE_MIX = ("t1", "t1_contrast", "t1_contrast", "t1_contrast", "flair", "flair", "flair", "t2")
_LANDMARKS = 15


@dataclass(frozen=True, eq=False)
class Pair:
    """Two images of one brain, and (N, 3) landmarks in both, in RAS mm."""

    mri: Volume
    ultrasound: Volume
    mri_points: np.ndarray
    ultrasound_points: np.ndarray
    shift: Warp  # the truth: exact for a simulated pair, interpolated from the landmarks for a real one
    name: str = ""

    def error_mm(self, estimates: np.ndarray) -> float:
        """The mean distance from the landmarks' true places in the ultrasound."""
        return float(np.linalg.norm(estimates - self.ultrasound_points, axis=1).mean())


def open_skull(anatomy: Anatomy, chance: Chance) -> tuple[Anatomy, Probe]:
    """A head of random size, with a probe somewhere on its brain."""
    anatomy = anatomy.scaled(chance.rng.uniform(0.92, 1.08, 3) * chance.between(0.85, 1.1))
    window = anatomy.windows[chance.index(len(anatomy.windows))]
    return anatomy, Probe.held_at(window, anatomy.inward(window), chance)


def tissue_under(anatomy: Anatomy, probe: Probe, centre: np.ndarray, size: Sequence[int], chance: Chance) -> Tissue:
    """A box of `size` mm, turned at random, with a tumour that is mostly within the probe's reach."""
    axes = chance.rotation()
    ijk_to_ras = affine(axes, centre - axes @ (np.array(size) - 1) / 2)
    tumour = probe.below(chance.between(8, 30)) + chance.rng.normal(0, 30 if chance.happens(0.25) else 6, 3)
    return grow_tissue(anatomy, ijk_to_ras, size[::-1], tumour, chance)


def simulate_pair(
    anatomy: Anatomy,
    pattern: tuple[np.ndarray, np.ndarray],
    shift_mm: float,
    sequence: str,
    chance: Chance,
    *,
    mri_mm: int = 208,
    whole_head: bool = True,
    cavity: bool = False,
    textures: Sequence[torch.Tensor] = (),
) -> Pair:
    """The MRI is a cube of `mri_mm`, around the whole head or around the sweep.

    `pattern` is a patient's landmarks before and after the shift. The brain turns and deforms as they did, and the
    middle of the sweep moves by `shift_mm`.
    """
    anatomy, probe = open_skull(anatomy, chance)
    middle = probe.below(0.45 * probe.depth)
    tissue = tissue_under(anatomy, probe, anatomy.centre if whole_head else middle, [mri_mm] * 3, chance)
    mri = Volume(scan_mri(tissue, sequence, chance).byte().numpy(), tissue.ijk_to_ras)

    turn = chance.rotation()
    before, after = ((points - points.mean(0)) @ turn.T + middle for points in pattern)
    shift = Warp.through(before, after + shift_mm * chance.direction(), tolerance_mm=0.4)
    outline = shift.to_ultrasound(probe.outline)
    low, size = outline.min(0) - 3, np.ceil(np.ptp(outline, axis=0)).astype(int) + 7
    voxels = transformed(affine(offset=low), grid_positions(size[::-1]))
    shown = torch.from_numpy(shift.grid_to_mri(low, 1, size)).float()
    sweep = scan_ultrasound(tissue, probe, shown, chance, cavity, textures)

    # Raters put landmarks where there is something to see: in sulci and on the tumour's border.
    seen = sweep > 0
    in_tissue = transform_points(mri.ras_to_ijk, shown[seen].numpy()).round().astype(int).clip(0, mri.size - 1)
    k, j, i = in_tissue.T[::-1]
    salience = (tissue.sulcus[k, j, i] + 0.2 * (tissue.tumour_mm[k, j, i].abs() < 0.5)).double().numpy() + 1e-4
    chosen = chance.rng.choice(len(salience), _LANDMARKS, replace=False, p=salience / salience.sum())
    points = [positions[seen][chosen].double().numpy() for positions in (shown, voxels)]
    return Pair(mri, Volume(sweep.byte().numpy(), affine(offset=low)), points[0], points[1], shift, sequence)
