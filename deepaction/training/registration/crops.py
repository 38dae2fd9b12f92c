"""What the descriptors are trained on: aligned boxes of one brain, and randomly displaced crops of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from deepaction.geometry.transform import affine
from deepaction.registration.grids import blur, grid_positions, sample, transformed
from deepaction.registration.picture import Picture
from deepaction.registration.simulation.anatomy import Anatomy
from deepaction.registration.simulation.chance import Chance, inside
from deepaction.registration.simulation.mri import scan_mri
from deepaction.registration.simulation.pair import SEQUENCE_MIX, Pair, open_skull, tissue_under
from deepaction.registration.simulation.ultrasound import scan_ultrasound

BOX, SWEEP_CROP, MRI_CROP = 68, 40, 48  # mm
WINDOW = 4  # descriptors to each side


class Crops(NamedTuple):
    mri: torch.Tensor
    sweep: torch.Tensor
    mri_tissues: torch.Tensor  # (descriptors, 4): the shares of sheet, cortex, ventricle and tumour; 1s if unknown
    sweep_tissues: torch.Tensor
    sweep_to_mri: np.ndarray  # between voxel indices
    offset: np.ndarray  # the random part of its translation


def simulate_aligned(anatomy: Anatomy, textures: Sequence[torch.Tensor], chance: Chance) -> torch.Tensor:
    """(7, K, J, I) bytes: two MRIs, a sweep and four tissues. But for a slight misfit, the shift comes later."""
    anatomy, probe = open_skull(anatomy, chance)
    tissue = tissue_under(anatomy, probe, probe.below(0.42 * probe.depth), [BOX] * 3, chance)
    mris = [scan_mri(tissue, SEQUENCE_MIX[chance.index(len(SEQUENCE_MIX))], chance) for _ in range(2)]
    misfit = chance.field([3, BOX, BOX, BOX], 8).movedim(0, -1) * chance.between(0.1, 0.5)
    shown = transformed(tissue.ijk_to_ras, grid_positions([BOX] * 3) + misfit)
    sweep = scan_ultrasound(tissue, probe, shown, chance, chance.happens(0.15), textures)
    sheets = torch.maximum(tissue.sulcus, tissue.membrane)
    tissues = blur(
        torch.stack([sheets, tissue.grey * (1 - tissue.fluid), tissue.ventricle, inside(tissue.tumour_mm, 3)]), 0.5
    )
    return torch.stack([*mris, sweep, *(255 * tissues)]).byte()


def align_real(pair: Pair) -> torch.Tensor:
    """A real pair in the same form, aligned by its landmarks. Its tissues are unknown."""
    mri, sweep = (Picture.of(image, torch.device("cpu")) for image in (pair.mri, pair.ultrasound))
    origin, size = pair.ultrasound_points.mean(0) - BOX / 2, np.full(3, BOX)
    in_mri = torch.from_numpy(pair.shift.grid_to_mri(origin, 1, size)).float()
    images = torch.stack([*[mri.at(in_mri)] * 2, sweep.cube(origin, size)])
    tops = torch.stack([image[image > 0].quantile(0.999) for image in images])[:, None, None, None]
    return torch.cat([(255 * images / tops).ceil().clamp(max=255), torch.full((4, *size), 255.0)]).byte()


def augmented(aligned: torch.Tensor, chance: Chance) -> Crops:
    layers = aligned[[chance.index(2), 2, 3, 4, 5, 6]].permute(0, *(1 + chance.rng.permutation(3)).tolist())
    layers = layers.flip([axis for axis in (1, 2, 3) if chance.happens(0.5)]).float()
    filled = layers[1, ::4, ::4, ::4].nonzero().flip(1).numpy() * 4
    aim = (filled[chance.index(len(filled))] + filled.mean(0)) / 2
    start = (aim - SWEEP_CROP / 2).astype(int).clip(0, BOX - SWEEP_CROP)
    i, j, k = (slice(n, n + SWEEP_CROP) for n in start)
    crop = layers[:, k, j, i]

    linear = chance.rotation(14) @ (np.eye(3) + chance.rng.normal(0, 0.025, (3, 3)))
    offset = chance.rng.uniform(-1, 1, 3) * (2 * WINDOW + 1)
    to_sweep = affine(linear, SWEEP_CROP / 2 - linear @ (MRI_CROP / 2 + offset))
    to_box = affine(offset=start) @ to_sweep
    mri = sample(layers[:1], transformed(to_box, grid_positions([MRI_CROP] * 3)), "reflection")[0]
    mri_tissues = sample(layers[2:], transformed(to_box, descriptor_centres(MRI_CROP)), "reflection").T / 255
    sweep_tissues = functional.avg_pool3d(crop[2:], 2).flatten(1).T / 255
    images = (_retouched(image, chance) for image in (mri, crop[1]))
    return Crops(next(images), next(images), mri_tissues, sweep_tissues, np.linalg.inv(to_sweep), offset)


def descriptor_centres(side_mm: int) -> torch.Tensor:
    return grid_positions([side_mm // 2] * 3).reshape(-1, 3) * 2 + 0.5


def _retouched(image: torch.Tensor, chance: Chance) -> torch.Tensor:
    """Another sharpness, window, gamma and noise, and now and then a cut-off side."""
    mask = image > 0
    if chance.happens(0.3):
        image = torch.maximum(image + chance.between(0, 1.5) * (image - blur(image, 0.7)), image / 2)
    image = (image / image.max().clamp(min=1) + 1e-3) ** np.exp(chance.between(-0.35, 0.35))
    if chance.happens(0.2):
        image = image.clamp(max=chance.between(0.6, 1))
    image = (image + chance.between(-0.03, 0.1) + chance.between(0, 0.015) * chance.white(image.shape)).clamp(min=0.004)
    if chance.happens(0.25):
        height = (grid_positions(image.shape) - len(image) / 2) @ image.new_tensor(chance.direction())
        mask &= height < chance.between(5, 20)
    return image * mask
