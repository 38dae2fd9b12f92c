"""A generated patient to try the correction on. It needs no file."""

import numpy as np
import torch

from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.registration.grids import grid_positions, sample
from deepaction.registration.simulation.anatomy import anatomy_of
from deepaction.registration.simulation.chance import Chance, TypicalChance
from deepaction.registration.simulation.pair import Pair, simulate_pair

_HALF_AXES_MM = (56, 68, 50)


def sample_pair(seed: int = 0, sequence: str = "t1_contrast", shift_mm: float = 8.0) -> Pair:
    """`.mri`, `.ultrasound`, landmarks `.mri_points`, and their true places `.ultrasound_points`."""
    chance = TypicalChance(seed)
    anatomy = anatomy_of(generated_head(chance))
    return simulate_pair(anatomy, generated_pattern(chance), shift_mm, sequence, chance, mri_mm=160)


def generated_pattern(chance: Chance) -> tuple[np.ndarray, np.ndarray]:
    """Landmarks before and after a turn of a few degrees and a slight sag."""
    before = chance.rng.normal(0, 12, (15, 3))
    sag = 2 * np.exp(-np.square(before).sum(1, keepdims=True) / (2 * 20**2)) * chance.direction()
    return before, before @ chance.rotation(6).T + sag


def generated_head(chance: Chance) -> Volume:
    """A brain-like label map in FreeSurfer's numbers, with winding sulci."""
    size = np.array(_HALF_AXES_MM) * 2 + 40
    ras = grid_positions(size[::-1].tolist()) - torch.tensor(size / 2).float()
    x, y, z = ras.unbind(-1)

    def ellipsoid(centre: tuple[float, ...], half_axes: tuple[float, ...]) -> torch.Tensor:
        mirrored = torch.stack([x.abs(), y, z], -1) - torch.tensor(centre)
        return ((mirrored / torch.tensor(half_axes)).norm(dim=-1) - 1) * min(half_axes)

    depth = -ellipsoid((0, 0, 0), _HALF_AXES_MM)
    # Sulci are the zero level of noise that changes more along the surface than with depth.
    stretched = ras * (50 / (50 - depth).clamp(min=5))[..., None] ** 0.6
    folds = sample(chance.field([160] * 3, 7)[None], stretched + 80, "border")[0]
    to_sulcus = folds.abs() / torch.stack(torch.gradient(folds)).norm(dim=0).clamp(min=0.05)
    to_floor = (depth - 17 - 5 * chance.field(depth.shape, 12)).clamp(min=0)
    to_fissure = torch.hypot(x, (-ellipsoid((0, 0, 0), (90, 40, 22))).clamp(min=0)) - 0.7
    to_cerebellum = ellipsoid((0, -42, -36), (40, 22, 16))
    to_pia = torch.stack([depth, torch.hypot(to_sulcus, to_floor), to_fissure, to_cerebellum]).amin(0)

    left = x < 0
    labels = torch.where(left, 3, 42) * (to_pia > 0)
    labels = torch.where(to_pia > 2.6, torch.where(left, 2, 41), labels)
    labels = torch.where(ellipsoid((18, 4, -8), (7, 14, 7)) < 0, torch.where(left, 12, 51), labels)
    labels = torch.where(ellipsoid((9, 0, 5), (7, 28, 7)) < 0, torch.where(left, 4, 43), labels)
    labels[to_cerebellum < -1], labels[to_cerebellum < -6] = 8, 7
    return Volume(labels.byte().numpy(), affine(offset=-size / 2))
