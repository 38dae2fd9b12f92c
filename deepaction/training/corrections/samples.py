"""The refiner's training samples: a patch around a simulated prompt, and the share of each cell that should change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepaction.episode import Prompt
from deepaction.geometry.crops import holds, voxels_at
from deepaction.geometry.masks import uncropped
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.segmentation.corrections.inputs import WINDOW, Request, compressed, refiner_inputs
from deepaction.segmentation.corrections.patch import Patch
from deepaction.training.corrections.examples import Example
from deepaction.training.corrections.simulated_user import Click

_SIDE = 32
_APART = 0.1  # of the samples: a small structure within the segment or beside it, such as a vessel
_FINE_MM, _COARSE_MM = (1.6, 2.4), (2.8, 5.6)


class Sample(NamedTuple):
    image: np.ndarray
    conditions: np.ndarray
    changeable: np.ndarray  # the share of each cell that the prompt could change
    wrong: np.ndarray  # the share that it should change
    weight: np.ndarray  # in the loss


class Sampler:
    def __init__(self, examples: Sequence[Example], weights: Sequence[float]) -> None:
        usable = [n for n, example in enumerate(examples) if example.clicks]
        self._examples, shares = [examples[n] for n in usable], np.take(weights, usable)
        self._shares = shares / shares.sum()
        self._common = [_common(one.mask, one.truth) for one in self._examples]
        self._volumes_ml = [np.count_nonzero(one.mask.array) * one.mask.voxel_ml for one in self._examples]

    def draw(self, rng: np.random.Generator) -> Sample:
        number = int(rng.choice(len(self._examples), p=self._shares))
        example = self._examples[number]
        rank = int(len(example.clicks) * rng.random() ** 1.8)
        click, is_apart = example.clicks[rank], rng.random() < _APART
        if is_apart:
            click, rank = _click_apart(example, rng), 0
        is_coarse = rng.random() < np.clip(click.depth_mm / 22 - 0.12, 0.06, 0.6)
        cell_mm = rng.uniform(*(_COARSE_MM if is_coarse else _FINE_MM)) * rng.uniform(0.92, 1.08, 3)
        # People click near the middle of what they see, and not exactly in it.
        centre = (
            click.position
            + (rng.random() < 0.35 and not is_apart) * _direction(rng) * rng.uniform(0, 0.9) * click.depth_mm
        )
        patch = Patch.around(centre[None], example.scan, cell_mm, _SIDE)
        mask, truth, common = map(patch.read, (example.mask, example.truth, self._common[number]))

        earlier = []
        for other in example.clicks[:rank]:  # which have put their surroundings right, in part
            if np.abs(patch.cells_of(other.position) - _SIDE / 2).max() < _SIDE / 2 + 4 and rng.random() < 0.7:
                earlier.append(Prompt(tuple(other.position), other.inside))
                radius = min(other.depth_mm + rng.uniform(1, 18), float(np.linalg.norm(other.position - centre)) - 3)
                mended = np.clip((radius - patch.distances_mm(other.position[None])) / cell_mm.mean(), 0, 1)
                if other.inside:
                    mask, common = mask + mended * (truth - common), common + mended * (truth - common)
                else:
                    mask = mask - mended * (mask - common)

        changeable, wrong = (1 - mask, truth - common) if click.inside else (mask, mask - common)
        image = patch.read(example.scan, compressed)
        if is_apart:
            image, structure = _structure(patch, image, changeable, click, rng)
            wrong = np.maximum(wrong, structure * changeable)
        request = _request(Request(centre[None], click.inside, False, earlier), patch, changeable, wrong, rng)
        image = _varied(image, example.scan.modality == "CT", rng)
        inputs, conditions = refiner_inputs(
            patch, image, mask, request, self._volumes_ml[number], example.scan.modality == "CT"
        )
        # Deep errors have more cells, and would drown out the shallow ones of good results.
        distances = patch.distances_mm(centre[None]) / np.float32(cell_mm.mean())
        depth = min(float(distances[changeable < 0.5].min(initial=12)), 1.3 * click.depth_mm / cell_mm.mean(), 12)
        weight = patch.in_view * (0.3 + 1 / (1 + np.square(distances / (7 + depth)) ** 2)) / (1 + (depth / 3) ** 2)
        arrays = [inputs, changeable, wrong, weight]
        if rng.random() < 0.6:
            axes = tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
            arrays = [np.flip(array, axes) for array in arrays]
            if rng.random() < 0.4:
                arrays = [array.swapaxes(1, 2) for array in arrays]
        return Sample(arrays[0], conditions, *arrays[1:])


def _click_apart(example: Example, rng: np.random.Generator) -> Click:
    """Beside the organ, or within it: there mostly where its brightness is least like the rest's."""
    truth, inside = example.truth, bool(rng.random() < 0.3)
    margin = 30 * inside / truth.spacing
    points = transform_points(truth.ijk_to_ras, rng.uniform(-margin, truth.size + margin, (250, 3)).round())
    for step in np.concatenate([np.zeros((1, 3)), 5 * np.eye(3), -5 * np.eye(3)]):  # away from the boundary
        points = points[(holds(truth, points + step) != inside) & (holds(example.mask, points + step) != inside)]
    is_on, index = voxels_at(points, example.scan)
    if not is_on.any():
        return example.clicks[0]
    values = example.scan.array[index]
    number = 0 if inside or rng.random() < 0.4 else np.abs(values - np.median(values)).argmax()
    return Click(points[is_on][number], inside, rng.uniform(3, 10))


def _structure(
    patch: Patch, image: np.ndarray, changeable: np.ndarray, click: Click, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The image, and the share of each cell that the clicked structure fills. If none stands out, one is painted."""
    middle, smooth = (_SIDE // 2,) * 3, ndimage.gaussian_filter(image, 0.8)
    contrast = smooth - np.median(smooth[changeable >= 0.9 * changeable.max()])
    if not click.inside and abs(contrast[middle]) > 30:
        shares = np.clip((contrast / contrast[middle] - rng.uniform(0.4, 0.6)) * 4 + 0.5, 0, 1)
        pieces = ndimage.label((shares > 0.5) & (changeable > 0.9))[0]
        if pieces[middle]:
            return image, shares * ndimage.binary_dilation(pieces == pieces[middle])
    offsets_mm = (np.indices(image.shape, np.float32).T - (_SIDE - 1) / 2) * patch.cell_mm.astype(np.float32)
    radii = click.depth_mm * np.array([1, rng.uniform(1, 1.6), np.exp(rng.uniform(0, 2.5))])
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0] / radii
    lumps = _blurred(rng.standard_normal(image.shape, np.float32)) * np.float32(rng.uniform(0, 4))
    depth = (1 - np.linalg.norm(offsets_mm @ turn.astype(np.float32), axis=-1).T + lumps) * click.depth_mm
    shares = np.clip(depth / float(patch.cell_mm.mean()) + 0.5, 0, 1).astype(np.float32)
    level = float(np.clip(smooth[middle] + rng.choice((-1, 1)) * rng.uniform(25, 130), *WINDOW))
    return image + shares * changeable * (level - smooth), shares


def _request(
    click: Request, patch: Patch, changeable: np.ndarray, wrong: np.ndarray, rng: np.random.Generator
) -> Request:
    """The click as it is or, at times, a stroke through the error or a point on the true boundary in its place."""
    kind, distances = rng.random(), patch.distances_mm(click.points) / patch.cell_mm.mean()
    if kind < 0.12:
        share = wrong / (changeable + 1e-3)
        cells = np.argwhere((share > 0.3) & (share < 0.7) & (changeable > 0.7) & (distances < 7))
        if len(cells):  # the farthest from the segment's present boundary are the likeliest
            depth = _blurred(changeable)[tuple(cells.T)] - 0.01 * distances[tuple(cells.T)]
            cell = cells[np.argmax(depth + rng.normal(0, 0.03, len(depth)))]
            return click._replace(points=transform_points(patch.ijk_to_ras, cell[None, ::-1]), is_boundary=True)
    elif kind < 0.2:
        cells = np.argwhere((wrong > 0.8) & (distances < rng.uniform(4, 12)))
        normal = np.eye(3)[rng.choice(3, p=(0.6, 0.2, 0.2))]
        for across in [normal, np.cross(normal, _direction(rng))][: rng.integers(1, 3)]:  # a lasso, or a stroke
            cells = cells[np.abs((cells - _SIDE / 2) @ across) < 0.6 * np.linalg.norm(across)]
        if len(cells):
            return click._replace(points=transform_points(patch.ijk_to_ras, cells[:: len(cells) // 40 + 1, ::-1]))
    return click


def _blurred(values: np.ndarray) -> np.ndarray:
    near = np.exp(-np.square((np.arange(_SIDE)[:, None] - np.arange(_SIDE)) / 3.5), dtype=np.float32)
    near /= near.sum(axis=1, keepdims=True)
    return np.tensordot(near, near @ values @ near.T, 1)


def _varied(image: np.ndarray, is_ct: bool, rng: np.random.Generator) -> np.ndarray:
    """Other contrast, noise and clipping."""
    gain = np.float32(np.exp(rng.normal(0, 0.12 if is_ct else 0.22)))
    image = np.where(image > WINDOW[0], (image - WINDOW[0]) * gain + WINDOW[0], image)
    image += np.maximum(image - 60, 0) * np.float32(rng.uniform(-0.4, 0.4))
    image += rng.standard_normal(image.shape, np.float32) * np.float32(min(rng.exponential(5), 25))
    return np.minimum(image, np.float32(rng.uniform(160, 275) if is_ct and rng.random() < 0.2 else WINDOW[1]))


def _direction(rng: np.random.Generator) -> np.ndarray:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def _common(mask: Volume, truth: Volume) -> Volume:
    return replace(truth, array=uncropped(mask, truth).array & truth.array)
