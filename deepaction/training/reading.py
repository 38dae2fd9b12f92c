"""From folders of labelled scans to patients who are ready to be trained on."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepaction.agent.block import Block
from deepaction.agent.preprocessing import Greys
from deepaction.errors import InputError
from deepaction.files.dataset import Case, Labels, describe_labels, find_cases, label_values, organ_mask
from deepaction.geometry.volume import Volume
from deepaction.training.patient import Patient
from deepaction.training.run import Run, log
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.truth import Truth, truth_of


def read_patients(folders: Sequence[Path], recipe: SegmentRecipe, run: Run) -> list[Patient]:
    found: dict[str, tuple[Case, Labels]] = {}
    for folder in folders:
        cases, labels = find_cases(folder), label_values(folder, recipe.labels)
        log.info("Reading %d scans; label values: %s", len(cases), describe_labels(labels))
        for case in cases:
            if case.name in found:
                raise InputError(f"Two training scans are both named {case.name}: give each its own name.")
            found[case.name] = case, labels
    return [_read(case, labels, recipe, run) for case, labels in found.values()]


def _read(case: Case, labels: Labels, recipe: SegmentRecipe, run: Run) -> Patient:
    scan, labelmap = case.read()
    files = [path.stat() for path in (case.image, case.label) if path]
    source = case.name, [(file.st_size, file.st_mtime_ns) for file in files], labels
    patient = Patient(case.name, scan, Greys.of(scan, recipe.window, recipe.preprocessing), {}, source=source)
    for organ, values in labels.items():
        if (mask := organ_mask(labelmap, values)).array.any():
            cropped = mask.cropped_to_content()
            patient.masks[organ] = Volume(cropped.array.copy(), cropped.ijk_to_ras)
            if organ in recipe.organs:
                stored = run.cached(f"{organ} truth", source, partial(_stored_truth, mask))
                patient.truths[organ] = Truth(Block(stored[0], stored[1].numpy()), *stored[2:])
    return patient


def _stored_truth(mask: Volume, rng: np.random.Generator) -> list[object]:
    truth = truth_of(mask, rng)
    return [truth.distance.values, torch.from_numpy(truth.distance.ijk_to_ras), truth.surface, truth.is_cut]
