"""The refiner's recipe and its training run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction import __version__
from deepaction.errors import InputError
from deepaction.files.dataset import LabelledScan, find_cases, label_values, organ_mask
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.refiner import Refiner, RefinerSpec
from deepaction.segmentation.measurements import intensity_unit, volume_ml
from deepaction.training import processes
from deepaction.training.corrections.examples import Example, examples_of
from deepaction.training.corrections.samples import Sample, Sampler
from deepaction.training.progress import Progress
from deepaction.training.run import Run, optimisers_for

_VALIDATION_BATCHES = 50


@dataclass(frozen=True)
class RefinerRecipe:
    task: Literal["correct"]
    labels: dict[str, tuple[int, ...]]  # each organ's values in the labelmaps
    scans: dict[str, tuple[str, ...]]  # for a pattern of names, the organs to learn from
    steps: int
    validation: tuple[str, ...] = ()
    variants: int = 4  # altered copies of each scan
    simulated_share: float = 0.2  # of the samples: simulated errors, and not the agents' own
    batch: int = 6
    learning_rate: float = 0.004
    seed: int = 0
    network: RefinerSpec = field(default_factory=RefinerSpec)
    card: dict[str, str] = field(default_factory=dict)


def train_refiner(recipe: RefinerRecipe, folders: Sequence[Path], output: Path, device: str | None) -> None:
    """Train on the labelled scans in `folders`, and write the model. Raises InputError if the recipe names none."""
    with processes.joined():
        refiner = _trained(recipe, folders, Run(output.with_suffix(".checkpoints"), recipe.seed), device)
        if processes.rank() == 0:
            refiner.save(output)


def _trained(recipe: RefinerRecipe, folders: Sequence[Path], run: Run, device: str | None) -> Refiner:
    cases = [(case, label_values(folder, recipe.labels)) for folder in folders for case in find_cases(folder)]
    examples = {
        case.name: made
        for case, labels in Progress("Making wrong segments", len(cases)).over(cases)
        if (made := _examples(case, {organ: labels[organ] for organ in _organs_of(case, recipe)}, recipe, run))
    }
    held_out = [name for name in examples if any(fnmatchcase(name, pattern) for pattern in recipe.validation)]
    names = [name for name in examples if name not in held_out]
    if not names:
        raise InputError("No labelled scan is left to train on: check `scans` and `validation` in the recipe.")
    sampler, unseen = (
        _sampler([x for name in part for x in examples[name]], recipe) for part in (names, held_out or names)
    )
    rng = run.rng("validation")
    validation = [
        [unseen.draw(rng) for _ in range(recipe.batch)] for _ in range(min(_VALIDATION_BATCHES, recipe.steps))
    ]
    refiner = Refiner(recipe.network).initialise(device)

    def losses(rng: np.random.Generator, shares: Sequence[float]) -> Iterator[Tensor]:
        return (_loss(refiner, [sampler.draw(rng) for _ in range(recipe.batch)]) for _ in shares)

    @torch.no_grad()
    def validate() -> dict[str, float]:
        return {"validation_loss": float(np.mean([_loss(refiner, batch).item() for batch in validation]))}

    optimisers, settings = optimisers_for(refiner, recipe.learning_rate), asdict(recipe)
    run.stage("refiner", [names, {**settings, "card": None}], refiner, optimisers, recipe.steps, losses, validate)
    card: dict[str, Any] = {"training_patients": names, "validation_patients": held_out, "recipe": settings}
    minutes = round(sum(row["seconds"] for row in run.curve) / 60, 1)
    refiner.card = {**recipe.card, "deepaction_version": __version__, "training_minutes": minutes, **card}
    return refiner


def _organs_of(case: LabelledScan, recipe: RefinerRecipe) -> list[str]:
    named = {organ for pattern, organs in recipe.scans.items() if fnmatchcase(case.name, pattern) for organ in organs}
    return [organ for organ in recipe.labels if organ in named]


def _examples(case: LabelledScan, labels: dict[str, tuple[int, ...]], recipe: RefinerRecipe, run: Run) -> list[Example]:
    if not labels:
        return []
    scan, labelmap = case.read()
    truths = {}
    for organ, values in labels.items():
        if (mask := organ_mask(labelmap, values)).array.any():
            cropped = mask.cropped_to_content()
            truths[organ] = Volume(cropped.array.copy(), cropped.ijk_to_ras)
    modality = "CT" if intensity_unit(scan, scan.modality or "CT") else "MR"
    return [*examples_of(scan, truths, modality, recipe.variants, run.rng(case.name))] if truths else []


def _sampler(examples: Sequence[Example], recipe: RefinerRecipe) -> Sampler:
    """Each modality gets as many samples. A large organ gets more than a small one, as it has more places to err."""
    sizes, totals = [volume_ml(one.truth) ** 0.4 for one in examples], defaultdict[object, float](float)
    for one, size in zip(examples, sizes, strict=True):
        totals[one.scan.modality, one.is_agents] += size
    shares = {True: 1 - recipe.simulated_share, False: recipe.simulated_share}
    weights = [
        shares[one.is_agents] * size / totals[one.scan.modality, one.is_agents]
        for one, size in zip(examples, sizes, strict=True)
    ]
    return Sampler(examples, weights)


def _loss(refiner: Refiner, samples: Sequence[Sample]) -> Tensor:
    """The cross-entropy over the scan's voxels that the prompt could change."""
    batch = Sample(*(refiner.backend.array(np.stack(part)) for part in zip(*samples, strict=True)))
    logits = refiner(batch.image, batch.conditions)
    return 50 * ((batch.changeable * functional.softplus(logits) - batch.wrong * logits) * batch.weight).mean()
