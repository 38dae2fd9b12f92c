"""The detector's stage of a training run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from deepaction.errors import InputError
from deepaction.segmentation.detector import Detector
from deepaction.segmentation.model import Model
from deepaction.training import processes
from deepaction.training.detector.calibration import calibrate_presence, detector_scores
from deepaction.training.detector.losses import detector_losses
from deepaction.training.detector.samples import DetectorSampleGenerator
from deepaction.training.patient import Patient
from deepaction.training.run import Run, copy_matching_weights, optimisers_for
from deepaction.training.segment_recipe import SegmentRecipe

_STAGE = "detector"


class DetectorTraining:
    def __init__(self, recipe: SegmentRecipe, model: Model, earlier: Model | None, run: Run) -> None:
        """With no steps, the detector of the `earlier` model is kept."""
        assert model.detector is not None
        self.recipe, self.model, self.detector, self.run = recipe, model, model.detector, run
        self.earlier = earlier and earlier.with_detector()
        if self.earlier and not recipe.detector.steps:
            ours, theirs = ((x.located, x.window, x.modalities) for x in (model.spec, self.earlier.spec))
            assert self.earlier.spec.detector is not None
            network = replace(self.earlier.spec.detector, presence=recipe.detector.network.presence)
            if ours != theirs or network != recipe.detector.network:
                raise InputError(f"In the recipe: {recipe.start_from} differs, so `detector` needs steps.")

    def train(self, patients: Sequence[Patient], validation: Sequence[Patient], start_checksum: object) -> None:
        """Trains on `patients`, and calibrates on `validation`. `start_checksum` stands for the earlier model."""
        recipe, detector, training = self.recipe, self.detector, self.recipe.detector
        self.run.rng(_STAGE)
        detector.load_state_dict(Detector(detector.spec, len(recipe.labels)).initialise().state_dict())
        if self.earlier:
            self._start_from(self.earlier)
        if training.steps:
            samples = DetectorSampleGenerator(recipe, patients, self.earlier)
            unseen = DetectorSampleGenerator(recipe, validation, self.earlier) if validation else None
            depends_on = [
                [(p.source, p.absent) for p in patients],
                recipe.window,
                recipe.preprocessing,
                training,
                start_checksum,
            ]
            # A new organ's part of the last layer starts from nothing, and must catch up with the trained rest.
            optimisers = optimisers_for(detector, training.learning_rate, faster=detector.organ_head)
            losses = partial(detector_losses, detector, samples)
            validate = partial(detector_scores, detector, unseen) if unseen else dict[str, float]
            self.run.stage(_STAGE, depends_on, detector, optimisers, training.steps, losses, validate)
            if unseen and not processes.rank():
                calibrate_presence(detector, unseen, training.calibration_samples, self.run.rng("presence"))
        self.model.spec = replace(self.model.spec, detector=detector.spec)

    def card(self, patients: Sequence[Patient]) -> dict[str, Any]:
        if self.earlier and not self.recipe.detector.steps:
            return self.earlier.card["detector"]
        curve = [row for row in self.run.curve if row["stage"] == _STAGE]
        minutes = round(sum(row["seconds"] for row in curve) / 60, 1)
        return {"training_patients": [patient.name for patient in patients], "training_minutes": minutes}

    @torch.no_grad()
    def _start_from(self, earlier: Model) -> None:
        """An organ that both detect keeps its part of the last layer."""
        assert earlier.detector is not None
        fresh = [weights.clone() for weights in self.detector.organ_head.parameters()]
        copy_matching_weights(self.detector, earlier.detector)
        for ours, new, theirs in zip(
            self.detector.organ_head.parameters(), fresh, earlier.detector.organ_head.parameters(), strict=True
        ):
            ours.copy_(new)
            for number, organ in enumerate(self.model.spec.located):
                if organ in earlier.spec.located and ours.shape[1:] == theirs.shape[1:]:
                    ours.split(8)[number].copy_(theirs.split(8)[earlier.spec.located.index(organ)])
        if not self.recipe.detector.steps:
            self.detector.spec = earlier.detector.spec
