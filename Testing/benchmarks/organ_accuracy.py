"""Dice of the four organs in CT and MRI, and whether an organ that is not there is reported so."""

from collections import Counter, defaultdict

import numpy as np
from datasets.lung_labels import lung_labels
from scipy import ndimage

from benchmarks.detection import clinic_scans
from benchmarks.patients import ABDOMINAL, Labelled, attempt, read, run_studies
from deepaction import Volume
from deepaction.files.images import read_volume
from deepaction.geometry.metrics import dice


def accuracy(group):
    for modality, model in (("ct", None), ("mr", None), ("ct", "multimodal")):
        scores = defaultdict(list)
        for one in read(modality, group):
            result = attempt(one.scan, ABDOMINAL, model=model)
            found = getattr(result, "organs", {})
            row = {organ: dice(found[organ].mask, one.mask(organ)) if organ in found else 0.0 for organ in one.organs}
            marks = {organ: "?" * ("check this" in found[organ].flags) for organ in found}
            cells = (f"{value:.1f}{marks.get(organ, '')}" for organ, value in row.items())
            print(one.name, *cells, getattr(result, "model_name", result), *getattr(result, "not_found", ()))
            for organ, value in row.items():
                scores[organ].append(value)
            if modality == "mr":
                scores["liver in " + one.name.rpartition("_")[2]].append(row["liver"])
        for name, values in scores.items():
            print(
                f"{modality} {model or ''} {name}: mean {np.mean(values):.2f}, worst {min(values):.2f} of {len(values)}"
            )


def lungs(group):
    """Against labels made by thresholding, in the hospitals' CTs that show the whole chest."""
    for row, path in clinic_scans(group):
        if "chest CT" in row["shows"] or "skull to thigh" in row["shows"]:
            scan = read_volume(path)
            one = Labelled(row["scan"], scan, Volume(lung_labels(scan), scan.ijk_to_ras))
            found = getattr(attempt(scan, one.organs), "organs", {})
            for organ in one.organs:
                score = dice(found[organ].mask, one.mask(organ)) if organ in found else 0
                print(f"{one.name} {organ}: {score:.1f}", *(found[organ].flags if organ in found else ()))


def painted_out(one, organ, filling, rng):
    """At the scan's own resolution, and so unlike what the detector was trained on."""
    inside = one.mask(organ).array > 0
    near, wide = (ndimage.maximum_filter(inside, 1 + 2 * np.round(mm / one.scan.spacing[::-1])) for mm in (2.5, 12))
    values = one.scan.array.astype(np.float32)
    around = values[wide & ~near]
    level = np.percentile(around, {"dark": 10, "typical": 50}[filling])
    values[near] = level + 0.1 * around.std() * rng.standard_normal(near.sum())
    return Volume(values, one.scan.ijk_to_ras)


def absence(group):
    rng = np.random.default_rng(0)
    for modality in ("ct", "mr"):
        counts = defaultdict(Counter)
        for one in read(modality, group):
            for organ in one.organs[1:]:
                cases = [("cropped", part.scan, part) for part in one.beside(organ, [8])]
                cases += [(f"painted {how}", painted_out(one, organ, how, rng), one) for how in ("dark", "typical")]
                for kind, scan, truth in cases:
                    found = getattr(attempt(scan, ABDOMINAL), "organs", {})
                    verdict = (
                        "not found"
                        if organ not in found
                        else "flagged"
                        if "check this" in found[organ].flags
                        else "WRONG"
                    )
                    counts[kind][verdict] += 1
                    for other in set(one.organs) - {organ}:
                        if truth.mask(other).array.sum() > 0.25 * one.mask(other).array.sum():
                            counts[kind]["others delivered" if other in found else "others LOST"] += 1
        for kind, count in counts.items():
            print(modality, kind, dict(count))


if __name__ == "__main__":
    run_studies(__doc__, accuracy, lungs, absence)
