"""From a folder of labelled scans to a finished segmentation model, stage by stage."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from deepaction import __version__
from deepaction.backend.on_torch import CPU
from deepaction.errors import InputError
from deepaction.files.output import PathLike
from deepaction.organs import spoken
from deepaction.segmentation.model import Model, load_model
from deepaction.segmentation.networks import Level
from deepaction.training import processes
from deepaction.training.calibration import calibrate
from deepaction.training.dagger import dagger
from deepaction.training.detector.training import DetectorTraining
from deepaction.training.patient import Patient
from deepaction.training.progress import Progress
from deepaction.training.q_learning import q_learning
from deepaction.training.reading import add_truths, read_patients
from deepaction.training.rollouts import RolloutPool
from deepaction.training.run import Run, copy_matching_weights, optimisers_for
from deepaction.training.samples import SampleGenerator
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.shape_model import ShapeModel, fit_template, mean_shape
from deepaction.training.truth import Truth
from deepaction.training.validation import agent_scores

_RESULTS, _MAX_RESULTS_PER_CASE = 800, 12  # of one level, from which the next starts


def train_segmentation(
    recipe: SegmentRecipe, data: Sequence[Path], output: Path, device: str | None = None, agents: PathLike | None = None
) -> Model:
    """Train a model, write it and return it.

    Args:
        recipe: What to train, and how.
        data: Folders of labelled scans.
        output: The model file. Checkpoints and the validation curve go into a folder beside it.
        device: "cpu", "cuda" or "cuda:N". By default the GPU if there is one.
        agents: A model whose templates and agents are kept. Only the detector and the calibration are then new.

    Raises:
        InputError: The data do not fit the recipe, or training diverged.
    """
    with processes.joined():
        run = Run(output.with_suffix(".checkpoints"), recipe.seed)
        training = SegmentTraining(recipe, data, run, device, None if agents is None else load_model(agents, CPU))
        if agents is None:
            training.train_agent()
        training.train_detector()
        if processes.rank() == 0:
            training.calibrate()
            training.model.card = training.card()
            training.model.save(output)
    return training.model


class SegmentTraining:
    """The stages of one run. Making it reads the data and fits the templates.

    `earlier` is the model that the recipe starts from, and `kept` one whose agents are taken unchanged.
    """

    def __init__(
        self, recipe: SegmentRecipe, data: Sequence[Path], run: Run, device: str | None, kept: Model | None = None
    ) -> None:
        self.earlier = load_model(recipe.start_from, CPU) if recipe.start_from else None
        if self.earlier:  # the organs that its detector knows show the new one where it is, and how the patient lies
            others = [organ for organ in self.earlier.with_detector().spec.located if organ not in recipe.labels]
            recipe = replace(recipe, labels=recipe.labels | dict.fromkeys(others, ()))
        self.recipe, self.run, self.kept = recipe, run, kept
        self.model = Model(recipe.model_spec).initialise(device)
        if kept:
            self._keep_agents(kept)
        self.detector = DetectorTraining(recipe, self.model, self.earlier, run)

        everyone = read_patients(data, recipe)
        self.sources, patients = {p.name: p.source for p in everyone}, [p for p in everyone if p.masks]
        # Other people's data have other names: there, every eighth patient validates.
        self.validation = _named(patients, recipe.validation) or patients[7::8]
        self.patients = [p for p in patients if recipe.train_on_validation or p not in self.validation]
        self.data = [self.sources[patient.name] for patient in self.patients]
        for organ in recipe.organs:
            if not any(organ in p.masks and recipe.weight_of(p.name, organ) for p in self.patients):
                raise InputError(f"No training scan in {', '.join(map(str, data))} has a label for the {organ}.")
        used = [p for p in patients if any(recipe.weight_of(p.name, x) for x in recipe.organs if x in p.masks)]
        for patient in [] if kept else used:
            if patient.modality not in self.model.spec.modalities:
                raise InputError(f'{patient.name} is not a CT in Hounsfield units: set preprocessing = "normalised".')

        held_out = _named(patients, recipe.detector.held_out)
        self.calibration_patients = held_out or self.validation
        negatives = [p for p in everyone if p.absent and not p.masks]
        self.detector_patients = [p for p in self.patients if p not in held_out] + negatives
        if len(self.detector_patients) == len(negatives):
            raise InputError("In the recipe: `held_out` leaves the detector no patient to learn from.")
        needed = [p for p in patients if p in used or p in self.calibration_patients]
        add_truths(self.calibration_patients if kept else needed, recipe.organs, run)
        if not kept:
            self.shapes = {organ: self._fit_shapes(organ, patients) for organ in recipe.organs}
            self.model.templates.copy_(torch.stack([shape.template for shape in self.shapes.values()]))

    def train_agent(self) -> None:
        """Level by level: the actor by DAGGER, then the value network."""
        recipe, model, run = self.recipe, self.model, self.run
        # Each stage adds its settings, so that a change redoes that stage and all later ones.
        depends_on: list[object] = [
            self.data,
            recipe.organs,
            recipe.template_rounds,
            recipe.sampled_window,
            recipe.augmentation,
        ]
        depends_on += [
            recipe.beta,
            recipe.template_cases,
            recipe.preprocessing,
            recipe.emphasis,
            self._start_checksum(),
        ]
        coarser_results: list[torch.Tensor] = []
        schedule = []
        for number, level in enumerate(recipe.levels):
            name, networks = f"level {number + 1}", model.levels[number]
            run.rng(name)
            networks.load_state_dict(Level(level.network, len(recipe.organs)).initialise().state_dict())
            if self.earlier and number < len(self.earlier.levels):
                copy_matching_weights(networks, self.earlier.levels[number])
            generator = SampleGenerator(recipe, number, self.patients, self.shapes)
            generator.coarser_results = coarser_results
            schedule.append(level.actor.episode_steps)
            validate = partial(agent_scores, model, self.validation, schedule)

            depends_on.append({**asdict(level.network), "handover": None, "settled": None})
            for part, training in level.rounds.items():
                depends_on.append(training)
                generator.training = training
                optimisers = optimisers_for(networks.actor, training.learning_rate, training.weight_decay)
                losses = partial(dagger, model, generator)
                run.stage(f"{name} {part}", depends_on, networks.actor, optimisers, training.steps, losses, validate)
            if number + 1 < len(recipe.levels):
                coarser_results = run.cached(f"{name} results", depends_on, partial(self._results, generator))

            slow = torch.optim.Adam(networks.actor.parameters(), level.value.actor_learning_rate)
            optimisers = [*optimisers_for(networks.value, level.value.learning_rate), slow]
            losses, validate = partial(q_learning, model, generator), partial(validate, by_value=True)
            run.stage(
                f"{name} value", [depends_on, level.value], networks, optimisers, level.value.steps, losses, validate
            )
        if self.earlier and recipe.start_share:
            self._average_with(self.earlier)

    @torch.no_grad()
    def _average_with(self, earlier: Model) -> None:
        """The mean of weights before and after further training forgets less of what the earlier model knew."""
        for number in range(min(len(earlier.levels), len(self.model.levels))):
            actor = self.model.levels[number].actor
            start = copy.deepcopy(actor)
            copy_matching_weights(start, earlier.levels[number].actor)
            for weights, at_start in zip(actor.parameters(), start.parameters(), strict=True):
                weights.lerp_(at_start, self.recipe.start_share)

    def train_detector(self) -> None:
        self.detector.train(self.detector_patients, self.calibration_patients, self._start_checksum())

    def calibrate(self) -> None:
        patients = [p for p in self.calibration_patients if p.modality in self.model.spec.modalities]
        calibrate(self.model, patients, self.recipe.calibration_cases, self.run.rng("calibration"))

    def _keep_agents(self, kept: Model) -> None:
        ours, theirs = ((x.organs, x.levels, x.sampled_window, x.preprocessing) for x in (self.model.spec, kept.spec))
        if ours != theirs:
            raise InputError("The agents to keep differ from the recipe in `organs`, `window` or a `network` table.")
        for level, kept_level in zip(self.model.levels, kept.levels, strict=True):
            level.load_state_dict(kept_level.state_dict())
        self.model.templates.copy_(kept.templates)
        self.model.spec = replace(self.model.spec, fixed_labels=kept.spec.fixed_labels)

    def card(self) -> dict[str, Any]:
        recipe = self.recipe
        agents = self.kept.card if self.kept else self._agents_card()
        detector = self.detector.card(self.detector_patients)
        names = agents.get("training_patients", []) + detector["training_patients"]
        terms = [terms for start, terms in recipe.data_sets.items() if any(n.startswith(start) for n in names)]
        inherited = [text for model in (self.kept, self.earlier) if model for text in model.card.get("data_sets", [])]
        return {
            **agents,
            **recipe.card,
            "deepaction_version": __version__,
            "data_sets": [*dict.fromkeys(terms + inherited)],
            "detector": detector,
            "calibration_patients": [patient.name for patient in self.calibration_patients],
            "recipe": asdict(recipe),
        }

    def _agents_card(self) -> dict[str, Any]:
        schedule = [level.actor.episode_steps for level in self.recipe.levels]
        scores = agent_scores(self.model, self.validation, schedule, True)
        return {
            "training_patients": [
                p.name for p in self.patients if any(self.recipe.weight_of(p.name, x) for x in p.truths)
            ],
            "validation_patients": [patient.name for patient in self.validation],
            "validation_patients_were_trained_on": self.recipe.train_on_validation,
            "validation_scores": {name: round(float(value), 2) for name, value in scores.items()},
            "training_minutes": round(sum(row["seconds"] for row in self.run.curve) / 60, 1),
        }

    def _start_checksum(self) -> str:
        """Of the weights that training starts from, so that checkpoints of other ones are not resumed."""
        weights = [] if self.earlier is None else self.earlier.parameters()
        return " ".join(f"{float(tensor.sum()):.3f}" for tensor in weights)

    def _fit_shapes(self, organ: str, patients: Sequence[Patient]) -> ShapeModel:
        """Fits the template to everyone. It is the earlier model's if that has one, since its networks know that."""
        recipe, having = self.recipe, [patient for patient in patients if organ in patient.truths]
        subdivisions, trained_on = recipe.levels[0].network.subdivisions, [p for p in having if p in self.patients]
        whole = [p for p in trained_on if not p.truths[organ].is_cut] or trained_on  # a cut organ's shape is a guess
        earlier = self.earlier.spec if self.earlier else None
        if self.earlier and earlier and organ in earlier.organs and earlier.levels[0].subdivisions == subdivisions:
            template = torch.from_numpy(self.earlier.template(organ).vertices)
        else:
            how = subdivisions, recipe.template_rounds, recipe.template_cases
            depends_on = [patient.label_key(organ) for patient in whole], how
            truths = [patient.truths[organ] for patient in whole]
            template = self.run.cached(f"{organ} template", depends_on, lambda _: mean_shape(truths, *how))

        def fitted(truth: Truth, _: np.random.Generator) -> torch.Tensor:
            return fit_template(template, truth, subdivisions)

        for patient in Progress(f"Fitting the {spoken(organ)}'s template", len(having)).over(having):
            fit_depends_on = patient.label_key(organ), template.numpy().tobytes()
            patient.fits[organ] = self.run.cached(
                f"{organ} fit", fit_depends_on, partial(fitted, patient.truths[organ])
            )
        return ShapeModel.around(template, torch.stack([patient.fits[organ] for patient in whole]))

    def _results(self, generator: SampleGenerator, rng: np.random.Generator) -> list[torch.Tensor]:
        return RolloutPool(self.model, generator, rng).results(
            int(np.clip(_RESULTS // len(generator.cases), 2, _MAX_RESULTS_PER_CASE))
        )


def _named(patients: Sequence[Patient], patterns: Sequence[str]) -> list[Patient]:
    return [patient for patient in patients if any(map(patient.is_named, patterns))]
