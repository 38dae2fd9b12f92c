"""Training the locator, on scans with and without each organ, and on scans that it should refuse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.agent.block import Block
from deepaction.agent.locator import MODALITIES, Guess, Locator
from deepaction.agent.surface import length
from deepaction.geometry.transform import affine, transform_points
from deepaction.training.appearance import crop_between, vary_scanner, without_contrast
from deepaction.training.distortion import Distortion, tensor
from deepaction.training.impostors import like_mri, not_a_scan
from deepaction.training.patient import Patient
from deepaction.training.segment_recipe import SegmentRecipe

_ABSENT_BELOW, _PRESENT_ABOVE = 0.005, 0.06  # of the organ's volume in view; in between either answer will do
_POOL_SIZE, _RENEWED_PER_STEP = 64, 2


@dataclass(frozen=True, eq=False)
class Scene:
    """One disguised scan and its answers. NaN marks what is not known."""

    block: Block
    centres: Tensor  # (O, 3) in the scan
    present: Tensor  # (O,)
    modality: int
    flipped: Tensor  # (3,) how the scan is to be mirrored


class LocatorTraining:
    def __init__(self, locator: Locator, recipe: SegmentRecipe, patients: Sequence[Patient]) -> None:
        self.locator, self.recipe = locator, recipe
        self.overviews = [Block.cut(patient.scan, locator.spec.voxel_mm, recipe.window) for patient in patients]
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
        number, amount, window = rng.integers(len(self.overviews)), self.recipe.augmentation, self.recipe.window
        block, organs = self.overviews[number], self.organs[number]
        values = without_contrast(block.values, rng) if rng.random() < 2 * amount.unenhanced else block.values.clone()
        block = _random_extent(Block(values, block.ijk_to_ras), organs, rng)

        in_view = block.contains(organs).float().mean(1)
        present = torch.where(in_view > _PRESENT_ABOVE, 1.0, torch.where(in_view < _ABSENT_BELOW, 0.0, torch.nan))
        centres = organs.mean(1)
        present[centres[:, 0].isnan()] = torch.nan
        modality = str(rng.choice(MODALITIES, p=(0.84, 0.07, 0.09)))
        flipped = tensor(rng.random(3) < 0.5) * (modality == "CT" and rng.random() < 0.14)
        if modality == "CT":
            block = vary_scanner(block, rng, amount, window)
        else:
            fake = (like_mri if modality == "MR" else not_a_scan)(block.values, rng)
            block = Block(fake.clamp(*window), block.ijk_to_ras)
            centres, present = (
                centres * torch.nan,
                present * torch.nan if modality == "MR" else torch.zeros_like(present),
            )
        return Scene(block, centres, present, MODALITIES.index(modality), flipped)

    def _examples(self, scene: Scene, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """Features and answers at points all over the scan, and near the organs, where the later rounds look."""
        count, size = self.recipe.locator.points, np.array(scene.block.values.shape[::-1])
        anywhere = tensor(transform_points(scene.block.ijk_to_ras, rng.random((count, 3)) * size - 0.5))
        # The first organ is labelled most often and asked for most often.
        near = scene.centres[rng.integers(len(scene.centres), size=count) * (rng.random(count) < 0.5)]
        near = scene.block.clamp(near + tensor(rng.normal(size=(count, 3)) * rng.uniform(5, 40, (count, 1))))
        points = torch.where(near.isnan() | (torch.arange(count) % 2 == 0)[:, None], anywhere, near)

        distortion, mirror = Distortion.random(rng, anywhere.mean(0), self.recipe.augmentation), 1 - 2 * scene.flipped
        seen = distortion.from_scan(torch.cat([points, scene.centres])) * mirror
        features = self.locator.observe(
            lambda at: scene.block.sample(distortion.to_scan(at.cpu() * mirror)).to(at.device),
            seen[:count].to(self.locator.pattern.device),
        )
        flipped = scene.flipped * (1 if MODALITIES[scene.modality] == "CT" else torch.nan)
        repeated = (x.expand(count, *x.shape) for x in (scene.present, torch.tensor(scene.modality), flipped))
        return features, seen[count:] - seen[:count, None], *repeated


def _random_extent(block: Block, organs: Tensor, rng: np.random.Generator) -> Block:
    """The whole scan, a slab of it, or what lies above or below an organ."""
    corners = transform_points(block.ijk_to_ras @ affine(np.diag(block.values.shape[::-1])), [(0, 0, 0), (1, 1, 1)])
    low, high = np.sort(corners, axis=0)
    heights = organs[~organs[:, 0, 0].isnan()][0, :, 2]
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


def _loss(guess: Guess, offset: Tensor, present: Tensor, modality: Tensor, flipped: Tensor) -> Tensor:
    known = ~offset[..., 0].isnan()
    miss, log_error = length(guess.offset[known] - offset[known]), guess.log_error[known]
    loss = 2 * (miss * (-log_error).exp() + log_error).sum() / known.numel()  # a Laplace likelihood
    for logits, truth in ((guess.present, present), (guess.flipped, flipped)):
        each = functional.binary_cross_entropy_with_logits(logits, truth.nan_to_num(), reduction="none")
        loss = loss + 2 * (each * ~truth.isnan()).mean()
    return loss + functional.cross_entropy(guess.modality, modality)
