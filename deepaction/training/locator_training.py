"""Training the locator, on scans with and without each organ, and on scans that it should refuse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.agent.block import Block
from deepaction.agent.locator import MODALITIES, Guess, Locator
from deepaction.agent.preprocessing import Greys
from deepaction.agent.surface import length
from deepaction.geometry.transform import affine, transform_points
from deepaction.training.appearance import crop_between, vary_scanner, without_contrast
from deepaction.training.contrasts import vary_sequence
from deepaction.training.distortion import Distortion, tensor
from deepaction.training.impostors import like_mri, not_a_scan, other_body_part
from deepaction.training.patient import Patient
from deepaction.training.removal import Removal
from deepaction.training.segment_recipe import SegmentRecipe

_ABSENT_BELOW, _PRESENT_ABOVE = 0.005, 0.06  # of the organ's volume in view; in between either answer will do
_REMOVED = 0.17  # the share of scenes, for each removable organ
_POOL_SIZE, _RENEWED_PER_STEP = 64, 2


@dataclass(frozen=True, eq=False)
class Scene:
    """One disguised scan and its answers. NaN marks what is not known."""

    block: Block
    centres: Tensor  # (O, 3) in the scan
    present: Tensor  # (O,)
    modality: str | None
    header: Tensor  # (3,) what a wrong header multiplies each axis by


class LocatorTraining:
    def __init__(self, locator: Locator, recipe: SegmentRecipe, patients: Sequence[Patient]) -> None:
        self.locator, self.recipe, self.patients = locator, recipe, patients
        limits = recipe.window if recipe.preprocessing == "window" else (recipe.window[0], 1e30)
        self.overviews = [Block.cut(patient.scan, locator.spec.voxel_mm, limits) for patient in patients]
        self.removals = [
            [
                Removal(patient.masks[organ], overview)
                if organ in recipe.locator.removable and organ in patient.masks
                else None
                for organ in recipe.labels
            ]
            for patient, overview in zip(patients, self.overviews, strict=True)
        ]
        unknown = torch.full_like(patients[0].points_in(next(iter(patients[0].masks))), torch.nan)
        self.organs = [
            torch.stack([patient.points_in(organ) if organ in patient.masks else unknown for organ in recipe.labels])
            for patient in patients
        ]

    def losses(self, rng: np.random.Generator, progress: Sequence[float]) -> Iterator[Tensor]:
        pool = [self._scene(rng) for _ in range(_POOL_SIZE)]
        for _ in progress:
            pool = pool[_RENEWED_PER_STEP:] + [self._scene(rng) for _ in range(_RENEWED_PER_STEP)]
            examples = [self._examples(pool[n], rng) for n in rng.integers(_POOL_SIZE, size=self.recipe.locator.scans)]
            features, *answers = (torch.cat(column) for column in zip(*examples, strict=True))
            yield _loss(self.locator(features), *(answer.to(features.device) for answer in answers))

    def _scene(self, rng: np.random.Generator) -> Scene:
        number, window = rng.integers(len(self.patients)), self.recipe.window
        modality, organs = self.patients[number].modality, self.organs[number]
        amount, block = self.recipe.augmentation.for_modality(modality), self.overviews[number]
        values = without_contrast(block.values, rng) if rng.random() < 2 * amount.unenhanced else block.values.clone()
        removed = torch.tensor([bool(one and rng.random() < _REMOVED) for one in self.removals[number]])
        for removal, is_removed in zip(self.removals[number], removed, strict=True):
            if removal and is_removed:
                removal.apply(values, rng)
        block = _random_extent(Block(values, block.ijk_to_ras), organs, rng)

        in_view = block.contains(organs).float().mean(1) * ~removed
        present = torch.where(in_view > _PRESENT_ABOVE, 1.0, torch.where(in_view < _ABSENT_BELOW, 0.0, torch.nan))
        centres = organs.mean(1)
        present[centres[:, 0].isnan()] = torch.nan
        unknown, absent = torch.full_like(centres, torch.nan), torch.zeros_like(present)
        right_header, any_header = torch.ones(3), torch.full((3,), torch.nan)

        kind, for_all_contrasts = rng.random(), self.recipe.preprocessing != "window"
        if kind < 0.1:
            fake = not_a_scan(block, rng, is_normalised=for_all_contrasts)
            return Scene(self._as_read(fake), unknown, absent, "other", any_header)
        if kind < 0.15:
            fake = other_body_part(block, rng, as_mri=for_all_contrasts and rng.random() < 0.7)
            return Scene(self._as_read(fake), unknown, absent, None, any_header)
        if modality == "CT" and kind < (0.3 if for_all_contrasts else 0.2):
            block, modality = Block(like_mri(block.values, rng), block.ijk_to_ras), "MR"
            if not for_all_contrasts:
                return Scene(self._as_read(block), unknown, present * torch.nan, "MR", any_header)
        block = vary_sequence(self._as_read(block), rng, amount, window)
        block, header = vary_scanner(block, rng, amount.for_modality(modality), window), right_header
        if kind > 0.94:  # the spacing has been lost
            across, along = np.exp(rng.uniform(-0.7, 0.5)), np.exp(rng.uniform(-2.2, 0.3))
            header, centres, present = tensor((across, across, along)), unknown, present * torch.nan
        elif kind > 0.76:
            header = tensor(np.where(rng.random(3) < (0.6, 0.4, 0.3), -1, 1))
        return Scene(block, centres, present, modality, header)

    def _as_read(self, block: Block) -> Block:
        """Normalised, if at all, by what the field of view holds."""
        window = self.recipe.window
        is_plain = self.recipe.preprocessing == "window"
        greys = Greys(window) if is_plain else Greys.fitted(block.values[::2, ::2, ::2], window)
        return Block(greys.apply(block.values), block.ijk_to_ras)

    def _examples(self, scene: Scene, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """Features and answers at points all over the scan, and near the organs, where the later rounds look."""
        count, size = self.recipe.locator.points, np.array(scene.block.values.shape[::-1])
        anywhere = tensor(transform_points(scene.block.ijk_to_ras, rng.random((count, 3)) * size - 0.5))
        # The first organ is labelled most often and asked for most often.
        near = scene.centres[rng.integers(len(scene.centres), size=count) * (rng.random(count) < 0.8)]
        near = scene.block.clamp(near + tensor(rng.normal(size=(count, 3)) * np.exp(rng.uniform(1.2, 3.7, (count, 1)))))
        points = torch.where(near.isnan() | (torch.arange(count) % 2 == 0)[:, None], anywhere, near)

        distortion, header = (
            Distortion.random(rng, anywhere.mean(0), self.recipe.augmentation),
            scene.header.nan_to_num(1),
        )
        seen = distortion.from_scan(torch.cat([points, scene.centres])) * header
        features = self.locator.observe(
            lambda at: scene.block.sample(distortion.to_scan(at.cpu() / header)).to(at.device),
            seen[:count].to(self.locator.pattern.device),
        )
        modality = torch.tensor(MODALITIES.index(scene.modality) if scene.modality else -1)
        repeated = (x.expand(count, *x.shape) for x in (scene.present, modality, scene.header))
        return features, seen[count:] - seen[:count, None], *repeated


def _random_extent(block: Block, organs: Tensor, rng: np.random.Generator) -> Block:
    """The whole scan, a slab of it, or what lies above or below an organ."""
    corners = transform_points(block.ijk_to_ras @ affine(np.diag(block.values.shape[::-1])), [(0, 0, 0), (1, 1, 1)])
    low, high = np.sort(corners, axis=0)
    labelled = organs[~organs[:, 0, 0].isnan()]
    heights = labelled[rng.integers(len(labelled)) * (rng.random() < 0.5), :, 2]
    kind = rng.random()
    if kind < 0.3:
        start = rng.uniform(low[2] - 60, high[2] - 30)
        block = crop_between(block, 2, start, start + rng.uniform(60, 300))
    elif kind < 0.42:
        block = crop_between(block, 2, low[2] + rng.uniform(-50, 80), float(heights.min()) - rng.uniform(0, 60))
    elif kind < 0.54:
        block = crop_between(block, 2, float(heights.max()) + rng.uniform(-40, 15), high[2])
    if rng.random() < 0.25:  # a tighter field of view
        for axis in (0, 1):
            block = crop_between(block, axis, low[axis] + rng.uniform(0, 70), high[axis] - rng.uniform(0, 70))
    return block


def _loss(guess: Guess, offset: Tensor, present: Tensor, modality: Tensor, header: Tensor) -> Tensor:
    known = ~offset[..., 0].isnan()
    miss, log_error = length(guess.offset[known] - offset[known]), guess.log_error[known]
    loss = 2 * (miss * (-log_error).exp() + log_error).sum() / known.numel()  # a Laplace likelihood
    flipped = (1 - header / header.abs()) / 2
    for logits, truth in ((guess.present, present), (guess.flipped, flipped)):
        each = functional.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none")
        loss = loss + 3 * (each * ~truth.isnan()).mean()
    stretch = header.abs().log()
    loss = loss + 2 * ((guess.stretch - stretch.nan_to_num()).abs() * ~stretch.isnan()).mean()
    return loss + functional.cross_entropy(guess.modality, modality, ignore_index=-1, reduction="none").mean()
