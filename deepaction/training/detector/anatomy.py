"""Changes to the anatomy of the detector's samples: an organ removed, or a tumour that hangs from it."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from deepaction.backend.roi import Roi
from deepaction.geometry.transform import affine, transform_points
from deepaction.training.augmentation.fields import blurred, noise_like, smooth_noise
from deepaction.training.detector.sources import Source


def with_mass(source: Source, number: int, rng: np.random.Generator) -> Source:
    """A mottled mass on the side of organ `number` that faces the belly. It becomes part of that organ."""
    image, organ = source.image, source.organs[number]
    shares = organ.mask.values.numpy()
    edge = np.argwhere((shares > 0.2) & (shares < 0.8))[:, ::-1]
    if not len(edge):
        return source
    places = transform_points(organ.mask.ijk_to_ras, edge[rng.integers(len(edge), size=8)])
    belly = np.array([0.6 * np.sign(source.body_centre[0] - organ.centre[0]), 0.25, -1])
    radius = min(organ.volume_mm3 ** (1 / 3) * rng.uniform(0.2, 0.5), 60)
    centre = places[np.argmax(places @ belly)] + belly * radius * rng.uniform(-0.3, 0.4)

    middle, half = transform_points(np.linalg.inv(image.ijk_to_ras), centre)[::-1], 1.3 * radius / image.spacing[::-1]
    start = np.minimum(np.maximum(middle - half, 0).astype(int), [side.start for side in organ.box])
    stop = np.maximum(np.minimum(middle + half + 1, image.values.shape).astype(int), [side.stop for side in organ.box])
    box, values = tuple(map(slice, start, stop)), image.values.clone()
    grid = Roi(values[box], image.ijk_to_ras @ affine(offset=start[::-1]))
    depth = radius * (1 + 0.15 * smooth_noise(grid.values, 6)) - (grid.positions() - torch.tensor(centre)).norm(dim=-1)
    mass = (depth.float() / 4 + 0.5).clamp_(0, 1)
    level = float((values[organ.box] * organ.mask.values).sum() / shares.sum()) * rng.uniform(0.75, 1.1)
    grid.values.lerp_(smooth_noise(mass, 14).mul_(rng.uniform(0.01, 0.05)).add_(level), mass)

    inner = tuple(slice(side.start - first, side.stop - first) for side, first in zip(organ.box, start, strict=True))
    mass[inner] = torch.maximum(mass[inner], organ.mask.values)
    centre = transform_points(grid.ijk_to_ras, np.array(ndimage.center_of_mass(mass.numpy()))[::-1])
    volume_mm3 = organ.volume_mm3 * float(mass.sum()) / shares.sum()
    grown = replace(organ, box=box, mask=Roi(mass, grid.ijk_to_ras), centre=centre, volume_mm3=volume_mm3)
    return replace(source, image=Roi(values, image.ijk_to_ras), organs=source.organs | {number: grown})


def paint_out(values: Tensor, box: tuple[slice, ...], organ: Tensor, rng: np.random.Generator) -> None:
    """Fills its place with fat, one flat value, its surroundings or bowel. `organ` is its soft mask within `box`."""
    old = values[box]
    wide = (4 * blurred(organ)).clamp(max=1)
    share = (3 * organ).clamp(max=1).lerp(wide, rng.uniform(0, 1) ** 2)
    around = old[wide == 0] if (wide == 0).any() else old
    kind = rng.random()
    if kind < 0.4:
        level = around.quantile(rng.uniform(0, 0.3) if rng.random() < 0.7 else rng.uniform(0.3, 1))
        new = level + rng.uniform(0, 0.2) * around.std(correction=0) * noise_like(old, rng)
    elif kind < 0.5:
        new = functional.interpolate(blurred(old.lerp(around.mean(), wide)[::3, ::3, ::3])[None, None], old.shape)[0, 0]
    else:  # a piece from near the middle of some slices, upside down and back to front
        start = ((np.array(values.shape) - old.shape) * np.r_[rng.random(), rng.uniform(0.3, 0.7, 2)]).astype(int)
        new = values[tuple(map(slice, start, start + old.shape))].flip(0, 1)
    old.lerp_(new, share)
