"""Whether every organ is found: on hospitals' scans, in other poses and fields of view, and not where there is none."""

import csv
from collections import defaultdict

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.patients import ABDOMINAL, Labelled, attempt, read, run_studies
from benchmarks.reference_scan import DATA
from deepaction import Volume
from deepaction.files.images import read_volume
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine, transform_points
from deepaction.organs import CHECK_THIS, ORGANS

MIN_ML = 30  # of an organ in a slab, for it to count


def resampled(one, spacing, roll_degrees=0):
    """On an upright grid that holds the patient after rolling them about their long axis."""
    turn = affine(Rotation.from_euler("z", roll_degrees, degrees=True).as_matrix())
    corners = transform_points(turn, one.scan.corners)
    size = np.maximum(np.round(np.ptp(corners, axis=0) / spacing), 2).astype(int)
    ijk_to_ras = affine(np.diag(spacing), corners.min(axis=0) + np.divide(spacing, 2))
    to_old = one.scan.ras_to_ijk @ turn.T @ ijk_to_ras
    matrix, offset = to_old[2::-1, 2::-1], to_old[2::-1, 3]
    arrays = (
        ndimage.affine_transform(array, matrix, offset, size[::-1], order=order, mode="grid-constant", cval=array.min())
        for array, order in ((one.scan.array, 1), (one.labels.array, 0))
    )
    return Labelled(one.name, *(Volume(array, ijk_to_ras) for array in arrays))


def shrunk(one, factor):
    return Labelled(one.name, *(x.transformed(affine(factor * np.eye(3))) for x in (one.scan, one.labels)))


def slabs(one, mm=40):
    """Side by side, over all slices that hold an organ."""
    used, count = np.flatnonzero(one.labels.array.any(axis=(1, 2))), round(mm / one.scan.spacing[2])
    starts = range(used[0], min(used[-1], one.scan.size[2] - count) + 1, count)
    return [one.slab(start, start + count) for start in starts]


CHANGES = {
    "as they are": lambda one: [one],
    "3 mm voxels": lambda one: [resampled(one, (3, 3, 3))],
    "0.55 of the size": lambda one: [shrunk(one, 0.55)],
    "rolled by 45°": lambda one: [resampled(one, one.scan.spacing, 45)],
    "rolled by 90°": lambda one: [resampled(one, one.scan.spacing, -90)],
    "40 mm slabs": slabs,
}


def scored(one, organs):
    """Each organ's Dice, 0 if it was not found, and whether it is flagged or missing. Prints what went wrong."""
    result = attempt(one.scan, ABDOMINAL)
    found = getattr(result, "organs", {})
    for organ in organs:
        score = dice(found[organ].mask, one.mask(organ)) if organ in found else 0.0
        is_flagged = organ not in found or CHECK_THIS in found[organ].flags
        if score <= 80:
            ml = one.mask(organ).array.sum() * one.labels.voxel_ml
            print(f"  {one.name} {organ} of {ml:.0f} ml: {score:.0f}{'?' * is_flagged}", "" if found else result)
        yield score, is_flagged


def summary(name, rows):
    scores, flagged = np.transpose(rows)
    print(
        f"{name}: {(scores > 80).sum()} of {len(scores)} over Dice 80, median {np.median(scores):.1f}, "
        f"{(scores == 0).sum()} lost, {((scores < 70) & (flagged == 0)).sum()} under 70 without a flag",
        flush=True,
    )


def changed_scans(group):
    rows, everyone = defaultdict(list), [one for modality in ("ct", "mr") for one in read(modality, group)]
    for name, change in CHANGES.items():
        for part in (part for one in everyone for part in change(one)):
            least = MIN_ML if change is slabs else 0
            organs = [x for x in part.organs if part.mask(x).array.sum() * part.labels.voxel_ml >= least]
            rows[name] += scored(part, organs)
        summary(name, rows[name])


def clinic_scans(group):
    with (DATA / "clinic/index.tsv").open() as index:
        for row in csv.DictReader(index, delimiter="\t"):
            if row["part"] == ("test" if group == "test" else "train"):
                yield row, DATA / "clinic" / row["part"] / "images" / f"{row['scan']}.nii.gz"


def clinic(group):
    """Against model labels, which show whether an organ was found, and not how exactly."""
    rows = []
    for row, path in clinic_scans(group):
        if row["labelled"]:
            one = Labelled(row["scan"], read_volume(path), read_volume(path.parents[1] / "labels" / path.name))
            rows += scored(one, row["labelled"].split())
    summary("clinic", rows)


def no_organ(group):
    """Scans of other body parts, and crops that end 8 or 30 mm beside an organ."""
    cases = [
        ("clinic", row["scan"], read_volume(path), row["not_in_view"].split()) for row, path in clinic_scans(group)
    ]
    cases += [("brain", path.name, read_volume(path), [*ORGANS]) for path in sorted(DATA.glob("brain/pairs/*/*.gz"))]
    for one in (one for modality in ("ct", "mr") for one in read(modality, group)):
        cases += [("crops", one.name, part.scan, [x]) for x in one.organs for part in one.beside(x, (8, 30))]
    counts = defaultdict(list)
    for kind, name, scan, organs in cases:
        if organs:
            found = getattr(attempt(scan, organs), "organs", {})
            counts[kind].append(bool(found))
            for organ, result in found.items():
                print(f"  {name}: a {organ} of {result.volume_ml:.0f} ml", *result.flags)
    for kind, invented in counts.items():
        print(f"{kind}: an organ in {sum(invented)} of {len(invented)}")


if __name__ == "__main__":
    run_studies(__doc__, clinic, changed_scans, no_organ)
