"""Whole scans in disguise, at low resolution: what the locator and the inspector learn from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from deepaction.agent.block import Block
from deepaction.agent.observation import Sampler
from deepaction.agent.preprocessing import Greys
from deepaction.geometry.transform import affine, transform_points
from deepaction.training.appearance import crop_between, vary_scanner, without_contrast
from deepaction.training.contrasts import vary_sequence
from deepaction.training.distortion import Distortion, tensor
from deepaction.training.impostors import like_mri, not_a_scan, other_body_part
from deepaction.training.patient import Patient
from deepaction.training.removal import Removal
from deepaction.training.segment_recipe import SegmentRecipe

_ABSENT_BELOW, _PRESENT_ABOVE = 0.005, 0.06  # of the organ's volume in view; in between either answer will do
_REMOVED = 0.22  # the share of scenes, for each removable organ
_POOL_SIZE = 96


@dataclass(frozen=True, eq=False)
class Scene:
    """One disguised scan and its answers. NaN marks what is not known."""

    block: Block
    centres: Tensor  # (O, 3) in the scan; of a removed organ, where it was
    present: Tensor  # (O,)
    modality: str
    located: Tensor | None = None  # (O, 3) where the locator puts the organs

    def anywhere(self, count: int, rng: np.random.Generator, reach: float = 1.0) -> Tensor:
        """Points within that share of the field of view."""
        size = np.array(self.block.values.shape[::-1])
        return tensor(transform_points(self.block.ijk_to_ras, (0.5 + reach * (rng.random((count, 3)) - 0.5)) * size))

    def seen_through(self, distortion: Distortion) -> Sampler:
        return lambda at: self.block.sample(distortion.to_scan(at.cpu())).to(at.device)


class Scenes:
    def __init__(self, recipe: SegmentRecipe, patients: Sequence[Patient]) -> None:
        self.recipe, self.patients, self._is_plain = recipe, patients, recipe.preprocessing == "window"
        limits = recipe.window if self._is_plain else (recipe.window[0], 1e30)
        self._overviews = [Block.cut(patient.scan, recipe.locator.network.voxel_mm, limits) for patient in patients]
        self._removals = [
            {
                number: Removal(patient.masks[organ], overview)
                for number, organ in enumerate(recipe.labels)
                if organ in recipe.inspector.removable and organ in patient.masks
            }
            for patient, overview in zip(patients, self._overviews, strict=True)
        ]
        unknown = torch.full_like(patients[0].points_in(next(iter(patients[0].masks))), torch.nan)
        self._organs = [
            torch.stack([patient.points_in(organ) if organ in patient.masks else unknown for organ in recipe.labels])
            for patient in patients
        ]
        labelled = np.array([len(patient.masks) for patient in patients]) + 1.0
        self._chances = labelled / labelled.sum()

    def real(self, rng: np.random.Generator) -> Scene:
        """A training scan, in a form that the model is to segment."""
        scene = self._cropped(rng)
        if not self._is_plain and scene.modality == "CT" and rng.random() < 0.25:
            scene = _as_mri(scene, rng)
        amount, window = self.recipe.augmentation.for_modality(scene.modality), self.recipe.window
        block = vary_sequence(self._as_read(scene.block), rng, amount, window)
        return replace(scene, block=vary_scanner(block, rng, amount, window))

    def impostor(self, rng: np.random.Generator) -> Scene:
        """What the model is to refuse."""
        scene, kind = self._cropped(rng), rng.random()
        if self._is_plain and kind < 0.3:
            scene = replace(_as_mri(scene, rng), present=scene.present * torch.nan)
        else:
            if kind < 0.65:
                block = not_a_scan(scene.block, rng, is_normalised=not self._is_plain)
            else:
                block = other_body_part(scene.block, rng, as_mri=not self._is_plain and rng.random() < 0.7)
            scene = Scene(block, scene.centres * torch.nan, torch.zeros_like(scene.present), "other")
        return replace(scene, block=self._as_read(scene.block))

    def _cropped(self, rng: np.random.Generator) -> Scene:
        number = rng.choice(len(self.patients), p=self._chances)
        modality, organs, block = self.patients[number].modality, self._organs[number], self._overviews[number]
        unenhanced = rng.random() < 2 * self.recipe.augmentation.for_modality(modality).unenhanced
        values, kept = (
            without_contrast(block.values, rng) if unenhanced else block.values.clone(),
            torch.ones(len(organs)),
        )
        for organ, removal in self._removals[number].items():
            if rng.random() < _REMOVED:
                removal.apply(values, rng)
                kept[organ] = 0
        block = _random_extent(Block(values, block.ijk_to_ras), organs, rng)

        in_view, centres = block.contains(organs).float().mean(1) * kept, organs.mean(1)
        present = torch.where(in_view > _PRESENT_ABOVE, 1.0, torch.where(in_view < _ABSENT_BELOW, 0.0, torch.nan))
        present[centres[:, 0].isnan()] = torch.nan
        return Scene(block, centres, present, modality)

    def _as_read(self, block: Block) -> Block:
        """Normalised, if at all, by what the field of view holds."""
        window = self.recipe.window
        greys = Greys(window) if self._is_plain else Greys.fitted(block.values[::2, ::2, ::2], window)
        return Block(greys.apply(block.values), block.ijk_to_ras)


def batches(make: Callable[[], Scene], size: int, rng: np.random.Generator) -> Iterator[list[Scene]]:
    """A scene takes long to make, so each serves in four batches on average."""
    pool, renewed = [make() for _ in range(_POOL_SIZE)], max(size // 4, 1)
    while True:
        pool = pool[renewed:] + [make() for _ in range(renewed)]
        yield [pool[n] for n in rng.integers(_POOL_SIZE, size=size)]


def _as_mri(scene: Scene, rng: np.random.Generator) -> Scene:
    return replace(scene, block=Block(like_mri(scene.block.values, rng), scene.block.ijk_to_ras), modality="MR")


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
