"""From a data folder to a finished brain-shift model: descriptors, then the actor, then the calibration."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from deepaction import __version__
from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.files.resect import find_pairs
from deepaction.registration.match import Match, match_images
from deepaction.registration.model import ShiftCalibration, ShiftModel, ShiftSpec, Sizes, load_shift_model
from deepaction.registration.simulation.pair import Pair
from deepaction.registration.simulation.rng import Rng
from deepaction.training import processes
from deepaction.training.progress import log
from deepaction.training.registration.calibration import calibrate, real_error_scales, validation_scores
from deepaction.training.registration.dagger import TrainingSample, dagger
from deepaction.training.registration.descriptors import align_real, contrastive_loss, simulate_aligned
from deepaction.training.registration.sources import Simulator, read_pair
from deepaction.training.run import Run, optimisers_for

_MRI_CUBES_MM = (72, 104, 88)  # users bring whole heads and crops; a cube is enough, and far quicker to simulate


@dataclass(frozen=True)
class StageRecipe:
    """The settings of one training stage."""

    steps: int
    learning_rate: float
    pairs: int  # simulated at a time: the descriptors get new ones after every checkpoint

    def __post_init__(self) -> None:
        if min(self.steps, self.learning_rate, self.pairs) <= 0:
            raise InputError(f"In the recipe: steps, learning_rate and pairs must be above 0, got {self}.")


@dataclass(frozen=True)
class ShiftRecipe:
    """The entries of a recipe whose task is "register". docs/brain-shift.md explains them."""

    task: Literal["register"]
    sizes: Sizes
    settings: Settings
    descriptors: StageRecipe
    actor: StageRecipe
    validation_pairs: int
    seed: int = 0
    start_from: str | None = None  # a model file, or "shipped"
    real_share: float = 0.0  # of the training pairs
    scale_errors_on_real_pairs: bool = False  # with a real_share of 0; otherwise the validation patients set the scale
    validation_maps: tuple[str, ...] = ()
    unused_maps: tuple[str, ...] = ()  # kept for the final test
    card: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.real_share <= 1 or self.validation_pairs < 2:
            raise InputError("In the recipe: real_share must lie between 0 and 1, and validation_pairs be at least 2.")


def train_registration(
    recipe: ShiftRecipe, data: Path, output: Path, device: str | None = None, without: Collection[str] = ()
) -> ShiftModel:
    """Train a model on the folder `data`, and write it to `output`, with checkpoints beside it.

    Nothing of the patients `without` is read. Raises InputError if the folder lacks what the recipe needs.
    """
    with processes.joined():
        training = ShiftTraining(recipe, data, Run(output.with_suffix(".checkpoints"), recipe.seed), device, without)
        training.train_descriptors()
        scores = training.train_actor()
        training.model.card = training.card(scores, training.scale_errors())
        if processes.rank() == 0:
            training.model.save(output)
    return training.model


class ShiftTraining:
    """One training run: its data, its model, and a method for each stage."""

    def __init__(self, recipe: ShiftRecipe, data: Path, run: Run, device: str | None, without: Collection[str]) -> None:
        self.recipe, self.run, self.simulator = recipe, run, Simulator(data, without)
        names = [name for name in self.simulator.maps if name not in recipe.unused_maps and recipe.real_share < 1]
        # If the folder has none of the recipe's validation maps, every eighth map validates.
        self.validation_maps = [name for name in names if name in recipe.validation_maps] or names[-1::-8]
        self.maps = [name for name in names if name not in self.validation_maps]
        if recipe.real_share < 1 and not self.maps:
            raise InputError(f"To simulate pairs, {data / 'label_maps'} must hold at least two label maps.")
        wants_real = recipe.real_share or recipe.scale_errors_on_real_pairs
        found = [files for files in find_pairs(data) if files.patient not in without] if wants_real else []
        real = found if recipe.real_share else []
        held = sorted({files.patient for files in real})[-1::-8]
        self.real = [files for files in real if files.patient not in held]
        self.real_validation = [files for files in real if files.patient in held]
        self.for_error_scale = [files for files in found if files not in self.real]
        if recipe.real_share and not self.real:
            raise InputError(f"Training on real pairs needs at least two patients in {data}, in RESECT's layout.")

        run.rng("model")
        self.model = ShiftModel(ShiftSpec(recipe.sizes, recipe.settings, ShiftCalibration())).initialise(device)
        self.inherited: dict[str, Any] = {}
        if recipe.start_from:
            self._inherit(load_shift_model(None if recipe.start_from == "shipped" else recipe.start_from, "numpy"))
        files = [*map(self.simulator.maps.get, self.maps), *self.simulator.sweeps]
        files += [path for pair in self.real for path in (pair.mri, pair.ultrasound, pair.landmarks)]
        self.basis: list[object] = [[(path.name, path.stat().st_size) for path in files if path], self.inherited]
        self.basis += [
            recipe.sizes.descriptor_width,
            recipe.sizes.descriptor_length,
            recipe.real_share,
            recipe.descriptors,
        ]

    def train_descriptors(self) -> None:
        stage, network = self.recipe.descriptors, self.model.descriptors
        optimisers = optimisers_for(network, stage.learning_rate, 0.02)
        self.run.stage(
            "descriptors", self.basis, network, optimisers, stage.steps, self._descriptor_losses, self._held_out_loss
        )
        network.set_training(False)

    def train_actor(self) -> dict[str, float]:
        """Train the actor with DAGGER, then calibrate. Returns the validation scores."""
        recipe, model = self.recipe, self.model
        log.info("Matching the actor's training and validation pairs")
        simulated = math.ceil(recipe.actor.pairs * (1 - recipe.real_share))
        training_pairs = [*self._simulated(self.maps, simulated, "actor"), *map(read_pair, self.real)]
        samples = [self._training_sample(pair) for pair in training_pairs]
        pairs = list(self._simulated(self.validation_maps, recipe.validation_pairs, "validation"))
        pairs += map(read_pair, self.real_validation)
        validation = [(pair, match_images(model.descriptors, pair.mri, pair.ultrasound)) for pair in pairs]
        self.run.stage(
            "actor",
            [self.basis, recipe.sizes, recipe.settings, recipe.actor, [path.name for path in self.simulator.tags]],
            model.actor,
            optimisers_for(model.actor, recipe.actor.learning_rate),
            recipe.actor.steps,
            partial(dagger, model, samples),
            partial(validation_scores, model, validation),
        )
        log.info("Calibrating refusal and expected error")
        calibration, scores = calibrate(model, validation, [pair.ultrasound for pair in training_pairs])
        model.spec = replace(model.spec, calibration=calibration)
        return scores

    def scale_errors(self) -> dict[str, float]:
        """Set the error's scale on the real pairs that were not trained on. Returns the scale without each patient."""
        model, patients = self.model, defaultdict[str, list[tuple[Pair, Match]]](list)
        for files in self.for_error_scale:
            pair = read_pair(files)
            match = match_images(model.descriptors, pair.mri, pair.ultrasound)
            if match.placement.peak_margin >= model.spec.calibration.min_peak_margin:
                patients[files.patient].append((pair, match))
        log.info("Scaling the expected error on %d real patients", len(patients))
        scale, without = real_error_scales(model, patients)
        model.spec = replace(model.spec, calibration=replace(model.spec.calibration, real_error_scale=scale))
        return without

    def card(self, scores: dict[str, float], error_scales: dict[str, float]) -> dict[str, Any]:
        patients = {files.patient for files in self.real + self.real_validation}
        return {
            **self.recipe.card,
            "deepaction_version": __version__,
            "training_label_maps": self.maps,
            "validation_label_maps": self.validation_maps,
            "texture_sweeps": [path.name for path in self.simulator.sweeps],
            "shift_patterns": [path.name for path in self.simulator.tags],
            "real_patients": sorted(patients | set(self.inherited.get("real_patients", []))),
            "error_scale_without": error_scales,
            "validation_scores": scores,
            "training_minutes": round(sum(row["seconds"] for row in self.run.curve) / 60, 1),
            "recipe": asdict(self.recipe),
            "started_from": self.inherited or None,
        }

    def _inherit(self, parent: ShiftModel) -> None:
        if parent.spec.sizes != self.recipe.sizes:
            raise InputError(f"In the recipe: sizes must be those of the model to start from, {parent.spec.sizes}.")
        self.model.load_state_dict(parent.state_dict())
        self.model.spec, self.inherited = replace(parent.spec, settings=self.recipe.settings), parent.card

    def _descriptor_losses(self, generator: np.random.Generator, shares: Sequence[float]) -> Iterator[torch.Tensor]:
        rng = Rng(int(generator.integers(2**62)))
        simulated = self._aligned(self.maps, self.recipe.descriptors.pairs, rng)
        self.model.descriptors.set_training(True)
        for _ in shares:
            pool = self._real_aligned if rng.happens(self.recipe.real_share) else simulated
            yield contrastive_loss(self.model.descriptors, [pool[rng.index(len(pool))] for _ in range(2)], rng)

    @torch.no_grad()
    def _held_out_loss(self) -> dict[str, float]:
        rng, cases, network = Rng(0), self._held_out, self.model.descriptors
        network.set_training(False)
        losses = [contrastive_loss(network, [case, cases[n - 1]], rng) for n, case in enumerate(cases)]
        return {"validation_loss": float(torch.stack(losses).mean())}

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        simulated = self._aligned(self.validation_maps, self.recipe.validation_pairs // 2, Rng(self.recipe.seed))
        return simulated + [align_real(read_pair(files)) for files in self.real_validation]

    @cached_property
    def _real_aligned(self) -> list[np.ndarray]:
        return [align_real(read_pair(files)) for files in self.real]

    def _aligned(self, maps: Sequence[str], count: int, rng: Rng) -> list[np.ndarray]:
        simulator = self.simulator
        return [
            simulate_aligned(simulator.anatomy(maps, rng), simulator.textures, rng) for _ in range(count if maps else 0)
        ]

    def _simulated(self, maps: Sequence[str], count: int, purpose: str) -> Iterator[Pair]:
        for number in range(count if maps else 0):
            rng = Rng([self.recipe.seed, number, *purpose.encode()])
            yield self.simulator.pair(maps, number, rng, cavity=number % 5 == 4, mri_mm=_MRI_CUBES_MM[number % 3])

    def _training_sample(self, pair: Pair) -> TrainingSample:
        match = match_images(self.model.descriptors, pair.mri, pair.ultrasound)
        return match, pair.shift.to_ultrasound(match.anchors)
