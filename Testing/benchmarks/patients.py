"""The labelled scans that the benchmarks measure on."""

import argparse
import shutil
import tempfile
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

import deepaction
from benchmarks.choosing import parse_with_studies
from benchmarks.reference_scan import DATA
from deepaction import InputError, OrganNotFound, Volume
from deepaction.files.dataset import find_cases, organ_mask
from deepaction.geometry.metrics import dice
from deepaction.organs import ORGANS
from deepaction.training.recipe import load_recipe

ABDOMINAL = [*ORGANS][:4]  # the organs that these scans have labels for


@dataclass
class Labelled:
    name: str
    scan: Volume  # without its modality, so that the detector must tell
    labels: Volume

    @property
    def organs(self):
        return [name for name, organ in ORGANS.items() if (self.labels.array == organ.label).any()]

    def mask(self, organ="liver"):
        return organ_mask(self.labels, (ORGANS[organ].label,))

    def slab(self, start, stop):
        ends = np.array([0, 0, start]), np.array([*self.scan.size[:2], stop])
        return Labelled(self.name, self.scan.crop(*ends), self.labels.crop(*ends))

    def beside(self, organ, gaps_mm):
        """The slices that end so far above or below the organ."""
        used = np.flatnonzero(self.mask(organ).array.any(axis=(1, 2)))
        gaps = np.unique(np.ceil(np.array(gaps_mm) / self.scan.spacing[2]).astype(int))
        ranges = [ends for gap in gaps for ends in ((0, used[0] - gap), (used[-1] + 1 + gap, self.scan.size[2]))]
        return [self.slab(start, stop) for start, stop in ranges if stop - start > 3]

    def dice(self, organ="liver", **options):
        """0 if there is no result."""
        result = attempt(self.scan, [organ], **options)
        return 0.0 if isinstance(result, Exception) else dice(result.organs[organ].mask, self.mask(organ))


def attempt(scan, organs=None, **options):
    """The result, or the refusal."""
    try:
        return deepaction.segment(scan, organs, **options)
    except (InputError, OrganNotFound) as refusal:
        return refusal


def read(modality, group):
    """`modality` is ct or mr, and `group` test, train or validation."""
    patterns = load_recipe("multimodal")["validation"] if group == "validation" else ["*"]
    for case in find_cases(DATA / modality / ("test" if group == "test" else "train")):
        if any(fnmatch(case.name, pattern) for pattern in patterns):
            with tempfile.TemporaryDirectory() as folder:
                if case.image is None:
                    shutil.unpack_archive(DATA / "dicom" / f"{case.name}.zip", folder)
                scan, labels = replace(case, image=case.image or Path(folder)).read()
            yield Labelled(case.name, replace(scan, modality=None), labels)


def run_studies(description, *functions):
    """Each study takes the group of patients."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--group", choices=("test", "validation", "train"), default="test")
    options = parse_with_studies(parser, *functions)
    for study in options.studies:
        print(f"== {study.__name__}", flush=True)
        study(options.group)
