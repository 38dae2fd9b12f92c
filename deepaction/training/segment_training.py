"""From a folder of labelled scans to a finished segmentation model, stage by stage."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from deepaction import __version__
from deepaction.agent.block import CPU
from deepaction.agent.device import choose_device
from deepaction.agent.model import Model, load_model
from deepaction.agent.networks import Level
from deepaction.errors import InputError
from deepaction.training import processes
from deepaction.training.calibration import calibrate
from deepaction.training.dagger import dagger
from deepaction.training.ddpg import ddpg
from deepaction.training.inspector_training import inspector_losses
from deepaction.training.lesson import Lessons
from deepaction.training.locator_training import locator_losses
from deepaction.training.patient import Patient
from deepaction.training.practice import Practice
from deepaction.training.reading import read_patients
from deepaction.training.run import Run, log, optimisers_for
from deepaction.training.scenes import Scenes
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.shape_model import ShapeModel, build_shape_model, fit_template
from deepaction.training.validation import agent_scores, inspector_scores, locator_scores

_HANDED_OVER_PER_CASE = 12


def train_segmentation(recipe: SegmentRecipe, data: Sequence[Path], output: Path, device: str | None = None) -> Model:
    """Writes the model to `output`. Checkpoints and the validation curve go into a folder beside it."""
    with processes.joined():
        training = SegmentTraining(recipe, data, Run(output.with_suffix(".checkpoints"), recipe.seed), device)
        training.train_agent()
        training.train_survey()
        if processes.rank() == 0:
            training.calibrate()
            training.model.card = training.card()
            training.model.save(output)
    return training.model


class SegmentTraining:
    def __init__(self, recipe: SegmentRecipe, data: Sequence[Path], run: Run, device: str | None) -> None:
        self.recipe, self.run = recipe, run
        self.model = Model(recipe.model_spec).to(choose_device(device))
        self.earlier = load_model(recipe.start_from, CPU) if recipe.start_from else None
        if self.earlier and not (recipe.locator.steps and recipe.inspector.steps):
            ours, theirs = (
                (x.located, x.locator, x.window, x.modalities) for x in (self.model.spec, self.earlier.spec)
            )
            if ours != theirs:
                raise InputError(
                    f"In the recipe: {recipe.start_from} differs, so `locator` and `inspector` need steps."
                )
        everyone = read_patients(data, recipe, run)
        self.sources, patients = {p.name: p.source for p in everyone}, [p for p in everyone if p.masks]
        # Other people's data have other names: there, every eighth patient validates.
        self.validation = [p for p in patients if any(map(p.is_named, recipe.validation))] or patients[7::8]
        self.patients = [p for p in patients if recipe.train_on_validation or p not in self.validation]
        self.data = [self.sources[patient.name] for patient in self.patients]
        for organ in recipe.organs:
            if not any(organ in patient.truths for patient in self.patients):
                raise InputError(f"No training scan in {', '.join(map(str, data))} has a label for the {organ}.")
        for patient in patients:
            if patient.modality not in self.model.spec.modalities:
                raise InputError(f'{patient.name} is not a CT in Hounsfield units: set preprocessing = "normalised".')
        self.shapes = {organ: self._fit_shapes(organ, patients) for organ in recipe.organs}
        self.model.templates.copy_(torch.stack([shape.template for shape in self.shapes.values()]))

    def train_agent(self) -> None:
        """Level by level: the actor by DAGGER, then the value network."""
        recipe, model, run = self.recipe, self.model, self.run
        basis: list[object] = [self.data, recipe.organs, recipe.template_rounds, recipe.window, recipe.augmentation]
        basis += [recipe.settings.beta, recipe.template_cases, recipe.preprocessing, recipe.emphasis, self._origin()]
        handed_over: list[torch.Tensor] = []
        schedule = []
        for number, level in enumerate(recipe.levels):
            name, networks = f"level {number + 1}", model.level(number)
            run.rng(name)
            networks.load_state_dict(Level(level.network, len(recipe.organs)).state_dict())
            if self.earlier and number < len(self.earlier.levels):
                _take_over(networks, self.earlier.level(number))
            lessons = Lessons(recipe, number, self.patients, self.shapes)
            lessons.handed_over = handed_over
            schedule.append(level.actor.episode_steps)
            validate = partial(agent_scores, model, self.validation, schedule)

            basis.append({**asdict(level.network), "handover": None})
            for part, training in level.rounds.items():
                basis.append(training)
                lessons.training = training
                optimisers = optimisers_for(networks.actor, training.learning_rate, training.weight_decay)
                losses = partial(dagger, model, lessons)
                run.stage(f"{name} {part}", basis, networks.actor, optimisers, training.steps, losses, validate)
            if number + 1 < len(recipe.levels):
                handed_over = run.cached(f"{name} results", basis, partial(self._results, lessons))

            slow = torch.optim.Adam(networks.actor.parameters(), level.value.actor_learning_rate)
            optimisers = [*optimisers_for(networks.value, level.value.learning_rate), slow]
            losses, validate = partial(ddpg, model, lessons), partial(validate, by_value=True)
            run.stage(f"{name} value", [basis, level.value], networks, optimisers, level.value.steps, losses, validate)

    def train_survey(self) -> None:
        """The locator, then the inspector."""
        recipe, model, scenes = self.recipe, self.model, Scenes(self.recipe, self.patients)
        basis = [self.data, recipe.window, recipe.preprocessing, recipe.augmentation, self._origin()]
        basis += [recipe.locator.network, recipe.inspector.removable]
        for name, training, losses, scores in (
            ("locator", recipe.locator, partial(locator_losses, model.locator, scenes), locator_scores),
            ("inspector", recipe.inspector, partial(inspector_losses, model, scenes), inspector_scores),
        ):
            self.run.rng(name)
            network = model.get_submodule(name)
            network.load_state_dict(Model(model.spec).get_submodule(name).state_dict())
            if self.earlier:
                _take_over(network, self.earlier.get_submodule(name))
            if training.steps:
                optimisers = optimisers_for(network, training.learning_rate)
                validate = partial(scores, model, self.validation)
                self.run.stage(name, [basis, training], network, optimisers, training.steps, losses, validate)

    def calibrate(self) -> None:
        calibrate(self.model, self.validation, self.recipe.calibration_cases, self.run.rng("calibration"))

    def card(self) -> dict[str, Any]:
        recipe, names = self.recipe, [patient.name for patient in self.patients]
        schedule = [level.actor.episode_steps for level in recipe.levels]
        scores = agent_scores(self.model, self.validation, schedule, True) | locator_scores(self.model, self.validation)
        return {
            **recipe.card,
            "deepaction_version": __version__,
            "training_patients": names,
            "data_sets": [
                terms for start, terms in recipe.data_sets.items() if any(n.startswith(start) for n in names)
            ],
            "validation_patients": [patient.name for patient in self.validation],
            "validation_patients_were_trained_on": recipe.train_on_validation,
            "validation_scores": {name: round(float(value), 2) for name, value in scores.items()},
            "training_minutes": round(sum(row["seconds"] for row in self.run.curve) / 60, 1),
            "recipe": asdict(recipe),
        }

    def _origin(self) -> str | None:
        """Changes when the model that training starts from does."""
        weights = [] if self.earlier is None else self.earlier.parameters()
        return " ".join(f"{float(tensor.sum()):.3f}" for tensor in weights)

    def _fit_shapes(self, organ: str, patients: Sequence[Patient]) -> ShapeModel:
        """Builds the shape model from the training patients, and fits its template to everyone."""
        rounds, subdivisions = self.recipe.template_rounds, self.recipe.levels[0].network.subdivisions
        most = self.recipe.template_cases
        having = [patient for patient in patients if organ in patient.truths]

        def compute(_: np.random.Generator) -> list[torch.Tensor]:
            log.info("Building the %s's template and shape model", organ)
            truths = [patient.truths[organ] for patient in having if patient in self.patients]
            shape = build_shape_model(truths, subdivisions, rounds, most)
            return [
                shape.template,
                shape.modes,
                *(fit_template(shape.template, p.truths[organ], subdivisions) for p in having),
            ]

        template, modes, *fits = self.run.cached(
            f"{organ} shapes", [self.sources, self.data, rounds, most, subdivisions], compute
        )
        for patient, fit in zip(having, fits, strict=True):
            patient.fits[organ] = fit
        return ShapeModel(template, modes)

    def _results(self, lessons: Lessons, rng: np.random.Generator) -> list[torch.Tensor]:
        return Practice(self.model, lessons, rng).results(_HANDED_OVER_PER_CASE)


def _take_over(network: nn.Module, earlier: nn.Module) -> None:
    """Copy the weights that have the same name and shape."""
    own = network.state_dict()
    network.load_state_dict(
        {name: x for name, x in earlier.state_dict().items() if name in own and own[name].shape == x.shape}, False
    )
