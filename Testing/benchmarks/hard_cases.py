"""Simulated disease and artefacts: what they cost, and whether a bad result is flagged."""

import csv
from collections import defaultdict

import numpy as np
import torch

import deepaction
from benchmarks.patients import attempt, read, run_studies
from benchmarks.reference_scan import DATA
from deepaction import Volume
from deepaction.geometry.metrics import dice, score
from deepaction.geometry.transform import transform_points
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.hard_cases import HardCases
from deepaction.training.patient import Patient
from deepaction.training.truth import truth_of

FAULTS = ("unenhanced", "metal", "fluid", "lipiodol", "resections", "bulging_tumours")


def seeded():
    torch.manual_seed(1)
    return np.random.default_rng(1)


def cases_of(one, organ, rng):
    mask = one.mask(organ)
    patient = Patient(one.name, one.scan, IntensityNormaliser((0, 1)), {organ: mask}, {organ: truth_of(mask, rng)})
    return HardCases(patient, organ)


def single_faults(group):
    """The liver in CT, twice for each patient and fault."""
    rng, scores = seeded(), defaultdict(list)
    for one in read("ct", group):
        cases = cases_of(one, "liver", rng)
        for fault in FAULTS * 2:
            scan, label = cases.make({fault}, rng)
            liver = getattr(attempt(scan), "organs", {}).get("liver")
            scores[fault].append(dice(liver.mask, label) if liver else 0)
            bulge = label.array > one.mask().array
            if liver and bulge.sum() * label.voxel_ml > 2:
                bulge = Volume(bulge.view(np.uint8), label.ijk_to_ras)
                shared = dice(liver.mask, bulge) * (liver.mask.array.sum() + bulge.array.sum()) / 2
                scores["percent of the bulge inside"].append(shared / bulge.array.sum())
    for name, row in scores.items():
        print(f"{name}: mean {np.mean(row):.1f}, median {np.median(row):.1f}, worst {min(row):.1f} of {len(row)}")


def real_points(group):
    """Model-labelled points in a hanging tumour and in a pleural effusion. No model learns from their scans."""
    with (DATA / "clinic/points.csv").open() as file:
        rows = [*csv.DictReader(file)]
    for name in dict.fromkeys(row["scan"] for row in rows):
        liver, right = deepaction.segment(DATA / name).organs["liver"], []
        for row in (row for row in rows if row["scan"] == name):
            ijk = np.rint(transform_points(liver.mask.ras_to_ijk, [float(row[x]) for x in "ras"])).astype(int)
            is_inside = (ijk >= 0).all() and (ijk < liver.mask.size).all() and liver.mask.array[tuple(ijk[::-1])]
            right.append(bool(is_inside) == (row["belongs"] == "inside"))
        print(f"{name}: {sum(right)} of {len(right)} right, {liver.volume_ml:.0f} ml", *liver.flags)


def flags(group):
    """Up to five faults at once."""
    rng, rows, refused = seeded(), defaultdict(list), 0
    for modality, counts in (("ct", (16, 5)), ("mr", (6, 2))):
        for one in read(modality, group):
            for organ in one.organs:
                cases = cases_of(one, organ, rng)
                for scan, label in (cases.at_random(rng) for _ in range(counts[organ != "liver"])):
                    if result := getattr(attempt(scan, [organ]), "organs", {}).get(organ):
                        scores = score(result.mask, label)
                        ratio = scores.mean_distance_mm / result.expected_surface_error_mm
                        row = scores.dice, "check this" in result.flags, ratio
                        for name in result.model_name, "all":
                            rows[name].append(row)
                    else:
                        refused += 1
    for name, table in rows.items():
        scores, flagged, ratio = np.transpose(table)
        parts = [f"{flagged[part].sum():.0f} of {part.sum()} {text}" for text, part in _bands(scores).items()]
        print(
            f"{name}: flagged {', '.join(parts)}; true / expected error {np.percentile(ratio, (10, 50, 90)).round(2)}"
        )
    print(f"{refused} gave no result")


def _bands(scores):
    return {"under 90": scores < 90, "from 90 to 95": (scores >= 90) & (scores <= 95), "over 95": scores > 95}


if __name__ == "__main__":
    run_studies(__doc__, single_faults, real_points, flags)
