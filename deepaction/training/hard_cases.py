"""Whole scans made worse in ways that users' scans are, each with its label: to calibrate and to measure on."""

from collections.abc import Collection
from dataclasses import fields

import numpy as np
import torch

from deepaction.backend.roi import Roi
from deepaction.geometry.masks import uncropped
from deepaction.geometry.volume import Volume
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.augmentation.appearance import vary_organ
from deepaction.training.augmentation.fields import noise_like
from deepaction.training.augmentation.mri import vary_sequence
from deepaction.training.augmentation.reshaping import Reshaping
from deepaction.training.patient import Patient
from deepaction.training.segment_recipe import Augmentation

# Named as in a recipe's augmentation.
_IN_ANY = ("noise", "tumours", "look_alikes", "organ_contrast", "bulging_tumours", "resections")
FAULTS = {
    "CT": (*_IN_ANY, "unenhanced", "fluid", "lipiodol", "metal"),
    "MR": (*_IN_ANY, "bias_field", "shuffled_tissues"),
}
# The faults are drawn in Hounsfield units, and an MRI is scaled to about those.
_CT_WINDOW, _MR_TISSUE = (-125.0, 275.0), 175.0
# These give the whole organ the brightness of soft tissue, which a lung never has.
_SOLID_ONLY, _AERATED_BELOW_HU = {"unenhanced", "organ_contrast"}, -400


class HardCases:
    def __init__(self, patient: Patient, organ: str) -> None:
        self.patient, self.truth, scan = patient, patient.truths[organ], patient.scan
        values = torch.from_numpy(scan.array.astype(np.float32))
        if patient.modality == "MR":
            values = (
                values * (_MR_TISSUE / (IntensityNormaliser.of(scan, _CT_WINDOW, "normalised").tissue or 1))
                + _CT_WINDOW[0]
            )
        self._roi, self._mask = Roi(values, scan.ijk_to_ras), uncropped(patient.masks[organ], scan).array
        self._distance = self.truth.distance.interpolate(self._roi.positions())
        self._is_aerated = patient.modality == "CT" and np.median(scan.array[self._mask > 0]) < _AERATED_BELOW_HU

    def make(self, faults: Collection[str], rng: np.random.Generator, noise_hu: float = 50) -> tuple[Volume, Volume]:
        """The scan and its 0/1 label."""
        roi, distance, mask, ijk_to_ras = self._roi, self._distance, self._mask, self._roi.ijk_to_ras
        for name, kind in ("bulging_tumours", Reshaping.bulging_tumour), ("resections", Reshaping.resection):
            if name in faults:
                change = kind(self.truth, rng)
                roi = change.painted(roi, distance, rng)
                distance = change.distance(Roi(distance, ijk_to_ras)).values
                mask = (change.distance(Roi(torch.from_numpy(0.5 - mask), ijk_to_ras)).values < 0).byte().numpy()
        amount = Augmentation(**{field.name: float(field.name in faults) for field in fields(Augmentation)})
        values = vary_sequence(vary_organ(roi, distance, rng, amount), rng, amount, _CT_WINDOW).values
        if "noise" in faults:
            values.add_(noise_like(values, rng), alpha=noise_hu)
        if self.patient.modality == "MR":
            values = values.sub_(_CT_WINDOW[0]).abs_()
        return Volume(values.numpy(), ijk_to_ras, modality=self.patient.modality), Volume(mask, ijk_to_ras)

    def at_random(self, rng: np.random.Generator) -> tuple[Volume, Volume]:
        """From no fault to five at once, so that the results run from good to bad."""
        faults = set(rng.choice(FAULTS[self.patient.modality], rng.integers(6), replace=False))
        return self.make(faults - _SOLID_ONLY if self._is_aerated else faults, rng, noise_hu=rng.uniform(20, 160))
