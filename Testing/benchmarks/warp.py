"""Warps the four training patients of ct/labels13 onto the five test patients, beside elastix. Prints Markdown tables.

usage, in Testing/: OMP_NUM_THREADS=1 python -m benchmarks.warp --elastix scores.json [--elastix-pairs 5] [--training]
needs: pip install itk-elastix, unless the JSON file already holds the pairs
"""

import argparse
import json
import time
from itertools import permutations
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from data_folder import DATA

import deepaction

ORGANS = {"liver": 6, "spleen": 1, "right_kidney": 2, "left_kidney": 3}
OTHERS = {
    "gallbladder": 4, "oesophagus": 5, "stomach": 7, "aorta": 8, "vena_cava": 9, "portal_and_splenic_vein": 10,
    "pancreas": 11, "right_adrenal": 12, "left_adrenal": 13,
}  # fmt: skip
STRUCTURES = ORGANS | OTHERS


def labels_of(patient):
    return DATA / "ct/labels13" / f"{patient}.nii.gz"


def scan_of(patient):
    return next(DATA.glob(f"ct/*/images/{patient}.nii.gz"))


def pairs(training):
    """(phantom, patient), in an order in which every five test pairs hold each phantom and each patient."""
    names = sorted(path.name.removesuffix(".nii.gz") for path in (DATA / "ct/labels13").iterdir())
    phantoms, patients = ([n for n in names if scan_of(n).parts[-3] == part] for part in ("train", "test"))
    if training:
        return list(permutations(phantoms, 2))
    return [(phantoms[n % len(phantoms)], patients[n % len(patients)]) for n in range(len(phantoms) * len(patients))]


def scores(warped, phantom, patient):
    """Dice of each structure that both have. Some have no gallbladder."""
    source, truth = (sitk.GetArrayFromImage(sitk.ReadImage(labels_of(name))) for name in (phantom, patient))
    return {
        name: 200
        * np.count_nonzero(warped[truth == value] == value)
        / (np.sum(warped == value) + np.sum(truth == value))
        for name, value in STRUCTURES.items()
        if value in source and value in truth
    }


def timed(work):
    cpu, wall = time.process_time(), time.perf_counter()
    return work(), {"cpu_s": time.process_time() - cpu, "wall_s": time.perf_counter() - wall}


def with_deepaction(phantom, patient, device):
    labels, scan = sitk.ReadImage(labels_of(phantom)), sitk.ReadImage(scan_of(patient))
    result, times = timed(lambda: deepaction.warp(labels, scan, ORGANS, device=device))
    flags = [f"{name}: {flag}" for name, organ in result.organs.items() for flag in organ.flags]
    flags += [f"{name}: not found" for name in result.not_found]
    dice = scores(result.labels.array, phantom, patient)
    return {"dice": dice, **times, "least_jacobian": result.jacobian_range[0], "flags": flags}


def with_elastix(phantom, patient):
    """Only the registration is timed, while DeepAction's time includes warping the labels."""
    import itk

    moving, fixed, labels = (
        itk.imread(path, itk.F) for path in (scan_of(phantom), scan_of(patient), labels_of(phantom))
    )
    maps = itk.ParameterObject.New()
    for name in "affine", "bspline":
        maps.AddParameterMap(maps.GetDefaultParameterMap(name))
    maps.SetParameter("WriteResultImage", "false")
    method = itk.ElastixRegistrationMethod.New(fixed, moving, parameter_object=maps, log_to_console=False)
    _, times = timed(method.Update)
    transform = method.GetTransformParameterObject()
    transform.SetParameter("FinalBSplineInterpolationOrder", "0")
    warped = itk.array_from_image(itk.transformix_filter(labels, transform))
    return {"dice": scores(warped.round(), phantom, patient), **times}


def cached_elastix(chosen, path):
    known = json.loads(path.read_text()) if path.exists() else {}
    for phantom, patient in chosen:
        if f"{phantom} onto {patient}" not in known:
            known[f"{phantom} onto {patient}"] = with_elastix(phantom, patient)
            path.write_text(json.dumps(known, indent=1))
    return [known[f"{phantom} onto {patient}"] for phantom, patient in chosen]


def column(runs):
    dice = {name: np.mean([run["dice"][name] for run in runs if name in run["dice"]]) for name in STRUCTURES}
    rows = {}
    for title, group in ("**The four organs**", ORGANS), ("**The other nine**", OTHERS):
        rows[title] = np.mean([dice[name] for name in group])
        rows |= {name.replace("_", " ").capitalize(): dice[name] for name in group}
    return rows | {"CPU seconds a pair": np.mean([run["cpu_s"] for run in runs])}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--elastix", type=Path, metavar="FILE.json", help="compare with elastix, and keep its results here"
    )
    parser.add_argument("--elastix-pairs", type=int, default=5, metavar="N", help="how many pairs elastix gets, of 20")
    parser.add_argument("--training", action="store_true", help="the 12 pairs that settings are chosen on")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    chosen = pairs(options.training)
    theirs = cached_elastix(chosen[: options.elastix_pairs], options.elastix) if options.elastix else []
    with_deepaction(*chosen[0], options.device)  # to load the models
    ours = [with_deepaction(*pair, options.device) for pair in chosen]

    columns = {f"DeepAction, all {len(ours)} pairs": column(ours)}
    if theirs:
        columns[f"DeepAction, {len(theirs)} pairs"] = column(ours[: len(theirs)])
        columns[f"elastix, the same {len(theirs)}"] = column(theirs)
    print("| Mean Dice", *columns, sep=" | ", end=" |\n" + "|---" * (len(columns) + 1) + "|\n")
    for row in column(ours):
        print(f"| {row}", *(f"{values[row]:.1f}" for values in columns.values()), sep=" | ", end=" |\n")
    print(f"\nLeast Jacobian: {min(run['least_jacobian'] for run in ours):.2f}")
    for number, ((phantom, patient), run) in enumerate(zip(chosen, ours, strict=True)):
        means = [
            " / ".join(f"{np.mean([d[n] for n in group if n in d]):.1f}" for group in (ORGANS, OTHERS))
            for d in (each["dice"] for each in (run, *theirs[number : number + 1]))
        ]
        print(f"{phantom} onto {patient}: four / nine", ", elastix ".join(means), *run["flags"], sep="  ")


if __name__ == "__main__":
    main()
