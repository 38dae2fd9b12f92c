"""An MRI and a sweep of one simulated patient, with the true shift between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import grid_positions, transformed
from deepaction.registration.shift_field import ShiftField
from deepaction.registration.simulation.anatomy import Anatomy, anatomy_of, generated_head
from deepaction.registration.simulation.mri import SEQUENCES, simulate_mri
from deepaction.registration.simulation.rng import Rng, TypicalRng
from deepaction.registration.simulation.tissue import Tissue, simulate_tissue
from deepaction.registration.simulation.ultrasound import Probe, simulate_ultrasound

SEQUENCE_MIX = ("t1", "t1_contrast", "t1_contrast", "t1_contrast", "flair", "flair", "flair", "t2")
_LANDMARKS = 15


@dataclass(frozen=True, eq=False)
class Pair:
    """Two images of one brain, and (N, 3) landmarks in both, in RAS mm."""

    mri: Volume
    ultrasound: Volume
    mri_points: np.ndarray
    ultrasound_points: np.ndarray
    shift: ShiftField  # the truth: exact for a simulated pair, interpolated from the landmarks for a real one
    name: str = ""

    def error_mm(self, estimates: np.ndarray) -> float:
        """The mean distance of (N, 3) estimates from the landmarks' true places in the ultrasound."""
        return float(np.linalg.norm(estimates - self.ultrasound_points, axis=1).mean())


def place_probe(anatomy: Anatomy, rng: Rng) -> tuple[Anatomy, Probe]:
    """A head of random size, with a probe somewhere on its brain."""
    anatomy = anatomy.scaled(rng.uniform(0.92, 1.08, 3) * rng.between(0.85, 1.1))
    window = anatomy.windows[rng.index(len(anatomy.windows))]
    return anatomy, Probe.held_at(window, anatomy.inward(window), rng)


def tissue_under(anatomy: Anatomy, probe: Probe, centre: np.ndarray, size: Sequence[int], rng: Rng) -> Tissue:
    """A box of `size` mm, turned at random, with a tumour that is mostly within the probe's reach."""
    axes = rng.rotation()
    ijk_to_ras = affine(axes, centre - axes @ (np.array(size) - 1) / 2)
    tumour = probe.below(rng.between(8, 30)) + rng.normal(0, 30 if rng.happens(0.25) else 6, 3)
    return simulate_tissue(anatomy, ijk_to_ras, size[::-1], tumour, rng)


def simulate_pair(
    anatomy: Anatomy,
    pattern: tuple[np.ndarray, np.ndarray],
    shift_mm: float,
    sequence: str,
    rng: Rng,
    *,
    mri_mm: int = 208,
    whole_head: bool = True,
    cavity: bool = False,
    textures: Sequence[np.ndarray] = (),
) -> Pair:
    """The MRI is a cube of `mri_mm`, around the whole head or around the sweep.

    `pattern` is a patient's landmarks before and after the shift. The brain turns and deforms as they did, and the
    middle of the sweep moves by `shift_mm`.
    """
    anatomy, probe = place_probe(anatomy, rng)
    middle = probe.below(0.45 * probe.depth)
    tissue = tissue_under(anatomy, probe, anatomy.centre if whole_head else middle, [mri_mm] * 3, rng)
    mri = Volume(simulate_mri(tissue, sequence, rng).astype(np.uint8), tissue.ijk_to_ras)

    turn = rng.rotation()
    before, after = ((points - points.mean(0)) @ turn.T + middle for points in pattern)
    shift = ShiftField.through(before, after + shift_mm * rng.direction(), tolerance_mm=0.4)
    outline = shift.to_ultrasound(probe.outline)
    low, size = outline.min(0) - 3, np.ceil(np.ptp(outline, axis=0)).astype(int) + 7
    voxels = transformed(affine(offset=low), grid_positions(size[::-1]))
    shown = shift.grid_to_mri(low, 1, size)
    sweep = simulate_ultrasound(tissue, probe, shown, rng, cavity, textures)

    # Raters put landmarks where there is something to see: in sulci and on the tumour's border.
    seen = sweep > 0
    in_tissue = transform_points(mri.ras_to_ijk, shown[seen]).round().astype(int).clip(0, mri.size - 1)
    k, j, i = in_tissue.T[::-1]
    salience = (tissue.sulcus[k, j, i] + 0.2 * (np.abs(tissue.tumour_mm[k, j, i]) < 0.5)).astype(float) + 1e-4
    chosen = rng.choice(len(salience), _LANDMARKS, replace=False, p=salience / salience.sum())
    points = [positions[seen][chosen].astype(float) for positions in (shown, voxels)]
    return Pair(mri, Volume(sweep.astype(np.uint8), affine(offset=low)), points[0], points[1], shift, sequence)


def sample_pair(seed: int = 0, sequence: str = "t1_contrast", shift_mm: float = 8.0) -> Pair:
    """A generated patient to try `register` on. It needs no file.

    Args:
        seed: Another seed gives another patient.
        sequence: The MRI's: "t1", "t1_contrast", "flair" or "t2".
        shift_mm: How far the middle of the sweep has shifted.

    Returns:
        Volumes `.mri` and `.ultrasound`, (15, 3) landmarks `.mri_points` in RAS mm, and their true places
        `.ultrasound_points`. `.error_mm(points)` is the mean error of an estimate of those.

    Raises:
        InputError: The sequence is unknown.
    """
    if sequence not in SEQUENCES:
        raise InputError(f"Unknown sequence {sequence!r}: choose from {', '.join(SEQUENCES)}.")
    rng = TypicalRng(seed)
    anatomy = anatomy_of(generated_head(rng))
    return simulate_pair(anatomy, generated_pattern(rng), shift_mm, sequence, rng, mri_mm=160)


def generated_pattern(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Landmarks before and after a turn of a few degrees and a slight sag."""
    before = rng.normal(0, 12, (15, 3))
    sag = 2 * np.exp(-np.square(before).sum(1, keepdims=True) / (2 * 20**2)) * rng.direction()
    return before, before @ rng.rotation(6).T + sag
