"""Scans as they come: stored otherwise, degraded, mislabelled, or without a liver."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.patients import Labelled, attempt, read, run_studies
from benchmarks.reference_scan import DATA
from deepaction import InputError, Volume
from deepaction.files.images import read_volume
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine

MODALITIES = ("ct", "mr")


def storage(group):
    """Dice between the results for the clean scan and for the same voxels in another order."""
    for modality in MODALITIES:
        scores = []
        for one in read(modality, group):
            image, organs = one.scan.to_image(), one.organs
            clean = attempt(image, organs)
            home = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())
            for order in ("RAI", "SPL", "AIR"):
                other = sitk.DICOMOrient(attempt(sitk.DICOMOrient(image, order), organs).labelmap, home)
                for organ in clean.organs.values():
                    scores.append(dice(Volume.from_image(other == organ.label), organ.mask))
        print(f"{modality}: mean {np.mean(scores):.2f}, worst {min(scores):.2f} of {len(scores)}")


def regridded(one, spacing, degrees=(0, 0, 0)):
    """Slices as thick as they are far apart, on a grid turned about the scan's middle."""
    scan, spacing = one.scan, np.array(spacing, float)
    linear = Rotation.from_rotvec(degrees, degrees=True).as_matrix() @ (
        scan.ijk_to_ras[:3, :3] / scan.spacing * spacing
    )
    size = np.round(scan.size * scan.spacing / spacing).astype(int)
    grid = Volume(np.zeros(size[::-1], np.uint8), affine(linear, scan.corners.mean(0) - linear @ (size - 1) / 2))
    thickness = np.sqrt(max(spacing[2] ** 2 - scan.spacing[2] ** 2, 0) / 12) / scan.spacing[2]

    def resampled(volume):
        values = ndimage.gaussian_filter(volume.array.astype(np.float32), (thickness, 0, 0))
        image = Volume(values, volume.ijk_to_ras).to_image()
        moved = sitk.Resample(image, grid.to_image(), defaultPixelValue=float(values.min()))
        return sitk.GetArrayFromImage(moved)

    liver = (resampled(one.mask()) >= 0.5).astype(np.uint8)
    return Labelled(one.name, Volume(resampled(scan), grid.ijk_to_ras), Volume(liver, grid.ijk_to_ras))


def lengthened(one):
    """Two metres: what lies above and below the liver, there and back again."""
    used, count = np.flatnonzero(one.mask().array.any(axis=(1, 2))), one.scan.size[2]
    extra = int(2000 / one.scan.spacing[2] - count) // 2
    before = np.pad(np.arange(max(used[0] - 3, 1)), (extra, 0), "symmetric")[:extra]
    after = np.pad(np.arange(min(used[-1] + 4, count - 1), count), (0, extra), "symmetric")[-extra:]
    matrix = one.scan.ijk_to_ras @ affine(offset=(0, 0, -extra))
    labels = np.pad(one.labels.array, ((extra, extra), (0, 0), (0, 0)))
    return Labelled(one.name, Volume(one.scan.array[np.r_[before, :count, after]], matrix), Volume(labels, matrix))


def degraded(group):
    """The liver's Dice on the new grid, less that of the clean scan."""
    for modality in MODALITIES:
        changes = defaultdict(list)
        for one in read(modality, group):
            across, values, clean = one.scan.spacing[:2], one.scan.array, one.dice()
            sigma = 40 if modality == "ct" else 0.15 * np.median(values[one.mask().array > 0])
            noisy = values + sigma * np.random.default_rng(0).standard_normal(values.shape, np.float32)
            cases = {
                "noise": replace(one, scan=replace(one.scan, array=noisy if modality == "ct" else np.abs(noisy))),
                "0.5 mm slices": regridded(one, (*across, 0.5)),
                "9 mm slices": regridded(one, (*across, 9)),
                "oblique": regridded(one, (*across, 2), (8, -6, 20)),
            }
            used = np.flatnonzero(one.mask().array.any(axis=(1, 2)))
            if used[0] > 3 and used[-1] < one.scan.size[2] - 4:
                cases["two metres"] = lengthened(one)
            for name, case in cases.items():
                changes[name].append(case.dice() - clean)
        for name, row in changes.items():
            beyond = sum(change < -1.5 for change in row)
            print(
                f"{modality} {name}: mean {np.mean(row):+.2f}, worst {min(row):+.2f}, {beyond} of {len(row)} beyond 1.5"
            )


def cut(group):
    for modality in MODALITIES:
        rows = []
        for one in read(modality, group):
            share = np.cumsum(one.mask().array.sum(axis=(1, 2))) / one.mask().array.sum()
            first, middle, last = np.searchsorted(share, (0.25, 0.5, 0.75))
            for ends in ((first, len(share)), (middle, len(share)), (0, middle + 1), (0, last + 1)):
                part = one.slab(*ends)
                liver = getattr(attempt(part.scan), "organs", {}).get("liver")
                rows.append((dice(liver.mask, part.mask()), "partial" in liver.flags) if liver else (0, False))
        scores, partial = np.transpose(rows)
        print(
            f"{modality}: mean {scores.mean():.2f}, worst {scores.min():.2f}, {partial.sum():.0f}/{len(rows)} partial"
        )


def emission(one, width_mm, rng):
    """PET or SPECT: uptake in the body, more in the organs, blurred and noisy."""
    body = one.scan.array > one.scan.array.min() + 0.15 * np.ptp(np.percentile(one.scan.array, (1, 99)))
    uptake = body + np.array([0, 3, 2.5, 6, 6], np.float32)[one.labels.array]
    stride = np.maximum(np.round(4 / one.scan.spacing), 1).astype(int)
    counts = rng.poisson(uptake[tuple(slice(None, None, n) for n in stride[::-1])] * 4).astype(np.float32)
    image = ndimage.gaussian_filter(counts, width_mm / 2.355 / (stride * one.scan.spacing)[::-1]) * 900
    return Volume(image, one.scan.ijk_to_ras @ affine(np.diag(stride)))


def mislabelled(group):
    rng = np.random.default_rng(0)
    for modality in MODALITIES:
        counts = defaultdict(Counter)
        for one in read(modality, group):
            values, matrix = one.scan.array, one.scan.ijk_to_ras
            headers = {"left and right": (-1, 1, 1), "front and back": (1, -1, 1), "head and feet": (1, 1, -1)}
            headers |= {"prone": (-1, -1, 1), "feet first": (-1, 1, -1)}
            cases = {name: Volume(values, affine(np.diag(signs)) @ matrix) for name, signs in headers.items()}
            cases["spacing lost"] = Volume(values, matrix @ affine(np.diag(1 / one.scan.spacing)))
            cases["labels"] = one.labels
            if modality == "ct":
                cases |= {"PET": emission(one, 7, rng), "SPECT": emission(one, 15, rng)}
                share = (values - values.min()) / np.ptp(values.astype(float))
                units = {"0 to 1": share, "0 to 255": (255 * share).astype(np.uint8), "offset by 1024": values + 1024}
                cases |= {name: Volume(array, matrix) for name, array in units.items()}
            for name, scan in cases.items():
                result = attempt(scan)
                if isinstance(result, Exception):
                    verdict = " ".join(str(result).split()[:9])
                else:
                    liver = result.organs["liver"]
                    is_right = scan.array.shape == values.shape and np.allclose(scan.spacing, one.scan.spacing)
                    is_right = is_right and dice(liver.mask, Volume(one.mask().array, scan.ijk_to_ras)) > 92
                    is_told = result.notices or "check this" in liver.flags
                    verdict = ("right" if is_right else "WRONG") + (", with a notice" if is_told else ", SILENT")
                counts[name][verdict] += 1
        for name, count in counts.items():
            print(modality, name, dict(count))


def no_liver(group):
    def crops(modality):
        return (part.scan for one in read(modality, group) for part in one.beside("liver", range(3, 70, 5)))

    def generated():
        rng = np.random.default_rng(0)
        for level in (-1000, 0, 40, 100, 700):
            for sigma in (0, 1, 30, 300):
                yield Volume(level + sigma * rng.standard_normal((60, 120, 120)), affine(np.diag([3, 3, 5])))

    brains = sorted(
        [*DATA.glob("brain/pairs/*/*.gz"), *DATA.glob("brain/us_only/*"), *DATA.glob("brain/label_maps/*.gz")]
    )
    for name, scans in {
        "CT crops": crops("ct"),
        "MRI crops": crops("mr"),
        "brain": brains,
        "generated": generated(),
    }.items():
        print(name, dict(Counter(type(attempt(scan)).__name__ for scan in scans)))


def false_refusals(group):
    everyone = chain.from_iterable(read(modality, part) for modality in MODALITIES for part in {group, "train"})
    cases = [
        (name, read_volume(DATA / f"ct/extra/{name}.nii.gz"), ["liver"]) for name in ("lidc_chest", "totalseg_example")
    ]
    counts = Counter()
    for name, scan, organs in chain(cases, ((one.name, one.scan, one.organs) for one in everyone)):
        result = attempt(scan, organs)
        counts["scans"] += 1
        if isinstance(result, Exception) or result.not_found:
            counts["refused" if isinstance(result, InputError) else "an organ not found"] += 1
            print(name, getattr(result, "not_found", result))
        else:
            counts[result.modality] += 1
    print(dict(counts))


if __name__ == "__main__":
    run_studies(__doc__, storage, degraded, cut, mislabelled, no_liver, false_refusals)
