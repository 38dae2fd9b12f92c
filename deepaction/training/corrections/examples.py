"""Wrong segments to learn from: the agents' results on altered scans, and simulated errors of other tools."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from deepaction.backend.roi import Roi
from deepaction.errors import InputError, OrganNotFound
from deepaction.geometry.masks import overlap, uncropped
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume, content_box
from deepaction.organs import ORGANS
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.segmentation.segment import segment
from deepaction.training.augmentation.appearance import vary_organ
from deepaction.training.augmentation.fields import noise_like, smooth_field
from deepaction.training.augmentation.mri import vary_sequence
from deepaction.training.corrections.simulated_user import Click, deepest_errors
from deepaction.training.segment_recipe import Augmentation

WINDOW = (-125.0, 275.0)
_MARGIN_MM = 60.0
_CLICKS = 12
_DISEASE = Augmentation(unenhanced=0.2, organ_contrast=0.15, tumours=0.3, look_alikes=0.35, fluid=0.2, metal=0.03)
_SEQUENCES = Augmentation(gamma=0.6, bias_field=0.7, inversion=0.05, shuffled_tissues=0.3)


class Example(NamedTuple):
    scan: Volume  # in Hounsfield units or, for an MRI, normalised to about those
    truth: Volume
    mask: Volume
    clicks: list[Click]
    is_agents: bool


def examples_of(
    scan: Volume, truths: Mapping[str, Volume], modality: str, variants: int, rng: np.random.Generator
) -> Iterator[Example]:
    """From the scan as it is, and from `variants` copies with disease or another contrast."""
    values = torch.from_numpy(scan.array.astype(np.float32))
    if modality == "MR":
        values = IntensityNormaliser.of(scan, WINDOW, "normalised").apply(values)
    distances = {organ: _signed_distance(truth, scan) for organ, truth in truths.items()}
    for variant in range(variants + 1):
        altered, labels, wrong = Volume(values.numpy().copy(), scan.ijk_to_ras), dict(truths), {}
        for organ in rng.permutation([*truths])[: 2 if variant else 0]:
            labels[organ], wrong[organ] = _alter(altered, distances[organ], modality, rng)
        if variant and modality == "MR":
            roi = vary_sequence(Roi(torch.from_numpy(altered.array), scan.ijk_to_ras), rng, _SEQUENCES, WINDOW)
            altered = replace(altered, array=roi.values.numpy())
        stored = Volume(altered.array.clip(-1024, 1024).astype(np.int16), scan.ijk_to_ras, modality=modality)
        results = _agents_results(altered, [*truths], modality, rng) if variant else _results(scan, [*truths], modality)
        for organ, mask in results.items():
            yield Example(stored, labels[organ], mask, deepest_errors(mask, labels[organ], _CLICKS), True)
        for organ, mask in wrong.items():
            yield Example(stored, labels[organ], mask, deepest_errors(mask, labels[organ], 3), False)


def _agents_results(altered: Volume, organs: list[str], modality: str, rng: np.random.Generator) -> dict[str, Volume]:
    """The agents were trained on these patients. Noise and fewer steps make them err as they do on new ones."""
    values = torch.from_numpy(altered.array)
    values = values + rng.uniform(0, 90) * noise_like(values, rng)
    if modality == "MR":
        values = values.sub_(WINDOW[0]).abs_()
    steps = int(rng.choice((3, 5, 16, 16)))
    return _results(replace(altered, array=values.numpy()), organs, modality, {"t_max": steps})


def _results(
    scan: Volume, organs: list[str], modality: str, settings: dict[str, int] | None = None
) -> dict[str, Volume]:
    known = [organ for organ in organs if organ in ORGANS]
    with suppress(InputError, OrganNotFound):
        result = segment(scan, known, modality=modality, settings=settings)
        return {organ: found.mask for organ, found in result.organs.items()}
    return {}


def _signed_distance(truth: Volume, scan: Volume) -> Volume:
    """In mm, positive outside, on a crop of the scan with a margin."""
    start = np.round((scan.ras_to_ijk @ truth.ijk_to_ras)[:3, 3]).astype(int)
    margin = np.ceil(_MARGIN_MM / scan.spacing).astype(int)
    inside = uncropped(truth, scan.crop(np.maximum(start - margin, 0), start + truth.size + margin))
    outer, inner = (ndimage.distance_transform_edt(inside.array == side, scan.spacing[::-1]) for side in (0, 1))
    distance = outer - inner
    return replace(inside, array=(distance - np.sign(distance) * 0.4 * scan.spacing.min()).astype(np.float32))


def _alter(scan: Volume, distance: Volume, modality: str, rng: np.random.Generator) -> tuple[Volume, Volume]:
    """Paints disease into the scan. Returns the organ's new truth, and a segment of it with one large error."""
    values, mm = overlap(scan, distance)[0], distance.array
    before, truth = values.copy(), mm < 0
    disease = _DISEASE.for_modality(modality)
    if np.median(values[truth]) < -400:  # a lung never has the brightness of soft tissue
        disease = replace(disease, unenhanced=0, organ_contrast=0)
    roi = Roi(torch.from_numpy(before), distance.ijk_to_ras)
    values[...] = vary_organ(roi, torch.from_numpy(mm), rng, disease).values.numpy()

    size = (truth.sum() * distance.voxel_ml) ** (1 / 3) / 11  # 1 for a liver
    radius = rng.uniform(20, 75) * size**0.7
    is_tissue, kind = (
        values > rng.uniform(-60, 0),
        rng.choice(("mass", "missed", "leak", "warp"), p=(0.35, 0.2, 0.3, 0.15)),
    )
    wrong = mm + _smooth(mm, 30 * size, distance, rng) * rng.uniform(0, 1.8) < 0
    if kind == "mass":  # only the user knows whether it belongs to the organ
        blob = _blob((np.abs(mm - radius / 4) < radius / 4) & (values > -120), radius * 0.8, distance, rng)
        belongs = rng.random() < 0.65
        mass = blob & (ndimage.uniform_filter(values, 3) > -200) & (belongs | (mm > 0))
        level = rng.uniform(0, 130) if modality == "CT" else rng.uniform(-60, 200)
        texture = sum(_smooth(mm, scale, distance, rng) * rng.uniform(0, 22) for scale in (6, 20))
        painted = level + texture + rng.uniform(3, 20) * noise_like(torch.from_numpy(mm), rng).numpy()
        values += ndimage.gaussian_filter(mass.astype(np.float32), 0.9 / distance.spacing[::-1]) * (painted - values)
        # A wrong segment seldom ends just where the mass does.
        part = mass & _blob(mass, radius * rng.uniform(0.9, 2.5), distance, rng)
        truth, wrong = (truth | mass, (wrong | mass) & ~part) if belongs else (truth, wrong | part)
    elif kind == "missed":
        wrong &= ~_blob(truth & (mm > -5), radius, distance, rng)
    elif kind == "leak":
        fluid = (mm > 0) & (np.abs(values - before) > 30) & (np.abs(values - 13) < 30)
        into = fluid if fluid.sum() > 0.1 * truth.sum() else (mm > 0) & is_tissue
        blob = _blob(into & (mm < radius / 2), radius, distance, rng)
        smooth = ndimage.uniform_filter(
            (into | truth).astype(np.float32), np.ceil(9 / distance.spacing[::-1]).astype(int)
        )
        wrong |= blob & ((smooth > 0.5) | (rng.random() < 0.3))
    else:
        wrong = mm + _smooth(mm, 70 * size, distance, rng) * rng.uniform(4, 14) * size**0.7 < 0
    return _cropped(truth, distance), _cropped(wrong, distance)


def _smooth(like: np.ndarray, mm: float, grid: Volume, rng: np.random.Generator) -> np.ndarray:
    """Noise with bumps about `mm` apart."""
    knots = rng.normal(size=np.ceil(grid.size * grid.spacing / mm + 1).astype(int)[::-1]).astype(np.float32)
    return smooth_field(torch.from_numpy(knots), like.shape).numpy()


def _blob(allowed: np.ndarray, radius: float, grid: Volume, rng: np.random.Generator) -> np.ndarray:
    """A lumpy ellipsoid with its centre where `allowed`."""
    candidates = np.flatnonzero(allowed)
    if not len(candidates):
        return allowed
    centre = np.unravel_index(rng.choice(candidates), allowed.shape)
    k, j, i = (
        np.square((np.arange(n) - at) * mm * rng.uniform(0.75, 1.5) / radius, dtype=np.float32)
        for n, at, mm in zip(allowed.shape, centre, grid.spacing[::-1], strict=True)
    )
    return k[:, None, None] + (j[:, None] + i) + rng.uniform(0.05, 0.35) * _smooth(allowed, 0.7 * radius, grid, rng) < 1


def _cropped(mask: np.ndarray, grid: Volume) -> Volume:
    start, stop = content_box(mask) or (np.zeros(3, int), np.zeros(3, int))
    start = np.minimum(start, grid.size - 2)
    box = tuple(map(slice, start[::-1], np.maximum(stop, start + 2)[::-1]))
    return Volume(mask[box].astype(np.uint8), grid.ijk_to_ras @ affine(offset=start))
