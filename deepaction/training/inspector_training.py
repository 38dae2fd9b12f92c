"""Training the inspector, on scans with right and wrong headers and on images that it should refuse."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.agent.inspector import MODALITIES, Inspector
from deepaction.agent.model import Model
from deepaction.training.distortion import Distortion, random_linear, tensor
from deepaction.training.locator_training import loss_where_known
from deepaction.training.scenes import Scene, Scenes, batches
from deepaction.training.segment_recipe import Augmentation

_IMPOSTORS, _STRETCHED, _FLIPPED, _ASTRAY = 0.16, 0.08, 0.36, 0.15  # shares of the examples
_OPPOSITE = 0.15  # on the body's other side, where a mirrored header leads the locator
_PLACES_PER_SCENE = 2
_STRONG_BENDING = Augmentation(bending=1.8)  # else it learns the few patients' organs by heart
_NEAR_MM, _FAR_MM = 45, 90  # from an organ's centre: it is here, or it is not


def inspector_losses(
    model: Model, scenes: Scenes, rng: np.random.Generator, progress: Sequence[float]
) -> Iterator[Tensor]:
    inspector = model.inspector

    def make() -> Scene:
        scene = scenes.impostor(rng) if rng.random() < _IMPOSTORS else scenes.real(rng)
        if not (scene.present == 0).any():
            return scene
        # For an organ that is not there, the locator finds the best look-alike, and that is what must be seen through.
        on_device = replace(scene.block, values=scene.block.values.to(inspector.pattern.device))
        return replace(scene, located=model.locator.search(on_device).cpu())

    for _, batch in zip(progress, batches(make, scenes.recipe.inspector.scans, rng), strict=False):
        examples = [_example(inspector, scene, rng) for scene in batch for _ in range(_PLACES_PER_SCENE)]
        cubes, organs, present, modality, flipped, stretched = (
            torch.stack(column).to(inspector.pattern.device) for column in zip(*examples, strict=True)
        )
        verdict = inspector(cubes, organs)
        yield (
            3 * loss_where_known(verdict.present, present)
            + 4 * loss_where_known(verdict.flipped, flipped)
            + loss_where_known(verdict.stretched, stretched)
            + functional.cross_entropy(verdict.modality, modality)
        )


def _example(inspector: Inspector, scene: Scene, rng: np.random.Generator) -> tuple[Tensor, ...]:
    labelled = np.flatnonzero(~scene.centres[:, 0].isnan())
    organ = rng.choice(labelled) if len(labelled) else rng.integers(len(scene.centres))
    is_real = scene.modality != "other"
    is_plain = not is_real or (scene.present[organ] == 0 and rng.random() < 0.6)  # absence is the harder lesson
    stretched = not is_plain and rng.random() < _STRETCHED
    flipped = tensor(rng.random(3) < (0.65, 0.25, 0.35)) * (not is_plain and not stretched and rng.random() < _FLIPPED)
    is_wrong = stretched or bool(flipped.any())

    # The locator errs a little, and under a wrong header or without the organ it may point anywhere.
    centre, present = scene.centres[organ], scene.present[organ]
    place = centre + tensor(rng.normal(size=3) * np.exp(rng.uniform(1.2, 2.9)))
    if not len(labelled) or rng.random() < _ASTRAY * (1 + 2 * stretched):
        place = scene.anywhere(1, rng, reach=0.7)[0]
    elif rng.random() < _OPPOSITE:
        place[0] = 2 * scene.anywhere(1, rng, reach=0)[0, 0] - place[0]
    if scene.located is not None and present == 0 and rng.random() < 0.7:
        place = scene.located[organ] + tensor(rng.normal(0, 5, 3))
    place = scene.block.clamp(place[None])[0]
    miss = float((place - scene.block.clamp(centre[None])[0]).norm())
    if is_wrong or miss > _NEAR_MM:
        present = tensor(0 if not is_wrong and (present == 0 or miss > _FAR_MM) else np.nan)

    linear = random_linear(rng, 10 * (2.5 if rng.random() < 0.1 else 1), 0.13, 0.1) * (1 - 2 * flipped.numpy())
    if stretched:
        across, along = np.exp(rng.uniform(-0.5, 0.7)), np.exp(rng.uniform(0.45, 2.2))
        linear = linear * ((across, across, along) if rng.random() < 0.85 else np.exp(rng.uniform(-0.7, -0.4)))
    distortion = replace(Distortion.random(rng, place, _STRONG_BENDING), linear=tensor(linear))
    cubes = inspector.observe(scene.seen_through(distortion), inspector.pattern.new_zeros(1, 3))
    modality = torch.tensor(MODALITIES.index(scene.modality))
    known = 1 if is_real else np.nan
    return cubes[0], torch.tensor(organ), present, modality, flipped * known, tensor(stretched * known)
