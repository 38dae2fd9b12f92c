"""From folders of labelled scans to patients who are ready to be trained on."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepaction.backend.roi import Roi
from deepaction.errors import InputError
from deepaction.files.dataset import (
    LabelledScan,
    Labels,
    absent_organs,
    describe_labels,
    find_cases,
    label_values,
    organ_mask,
)
from deepaction.geometry.masks import uncropped
from deepaction.geometry.volume import Volume
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.patient import Patient
from deepaction.training.progress import Progress, log
from deepaction.training.run import Run
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.truth import Truth, truth_of


def read_patients(folders: Sequence[Path], recipe: SegmentRecipe) -> list[Patient]:
    """Every labelled scan in the folders, with the masks of the recipe's `labels`. Raises InputError for a bad one."""
    found: dict[str, tuple[LabelledScan, Labels, tuple[str, ...]]] = {}
    for folder in folders:
        cases, labels = find_cases(folder), label_values(folder, recipe.labels)
        absent = absent_organs(folder, labels)
        log.info("Reading %d scans; label values: %s", len(cases), describe_labels(labels))
        for case in cases:
            if case.name in found:
                raise InputError(f"Two training scans are both named {case.name}: give each its own name.")
            found[case.name] = case, labels, absent.get(case.name, ())
    return [_read(*one, recipe) for one in Progress("Reading", len(found)).over(found.values())]


def _read(case: LabelledScan, labels: Labels, absent: tuple[str, ...], recipe: SegmentRecipe) -> Patient:
    scan, labelmap = case.read()
    files = [path.stat() for path in (case.image, case.label) if path]
    source = case.name, [(file.st_size, file.st_mtime_ns) for file in files], labels
    patient = Patient(
        case.name, scan, IntensityNormaliser.of(scan, recipe.sampled_window, recipe.preprocessing), {}, source=source
    )
    patient.absent = absent
    for organ, values in labels.items():
        if (mask := organ_mask(labelmap, values)).array.any():
            if organ in absent:
                raise InputError(f"{case.name} has a label for the {organ}, which dataset.json says is absent.")
            cropped = mask.cropped_to_content()
            patient.masks[organ] = Volume(cropped.array.copy(), cropped.ijk_to_ras)
    return patient


def add_truths(patients: Sequence[Patient], organs: Sequence[str], run: Run) -> None:
    """The surfaces that the agents learn, and are scored against."""
    for patient in Progress("Finding the labels' surfaces", len(patients)).over(patients):
        for organ in (organ for organ in organs if organ in patient.masks):
            stored = run.cached(f"{organ} truth", patient.label_key(organ), partial(_stored_truth, patient, organ))
            patient.truths[organ] = Truth(Roi(stored[0], stored[1].numpy()), *stored[2:])


def _stored_truth(patient: Patient, organ: str, rng: np.random.Generator) -> list[object]:
    truth = truth_of(uncropped(patient.masks[organ], patient.scan), rng)
    return [truth.distance.values, torch.from_numpy(truth.distance.ijk_to_ras), truth.surface, truth.is_cut]
