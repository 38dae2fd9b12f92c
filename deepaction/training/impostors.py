"""Images of other kinds than the training scans, most of which the locator is to refuse."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from deepaction.agent.block import Block
from deepaction.geometry.transform import affine
from deepaction.training.appearance import blobs, blurred, noise_like


def like_mri(ct: Tensor, rng: np.random.Generator) -> Tensor:
    """Each tissue at a random brightness, under a bias field, on a dark background with no negative values."""
    tissue = (ct - ct.min()) / (ct.max() - ct.min() + 1e-3)
    brightness = np.interp(tissue.numpy(), (0, 0.04, 0.2, 0.4, 0.55, 0.7, 1), (0, *rng.uniform(0.1, 1, 5), 0.1))
    image = torch.from_numpy(brightness).float() * (rng.uniform(0.1, 0.5) * blobs(ct, 4)).exp()
    return (image + rng.uniform(0, 0.04) * noise_like(ct, rng)).abs() * float(np.exp(rng.uniform(4.5, 8)))


def not_a_scan(ct: Block, rng: np.random.Generator, is_normalised: bool) -> Block:
    """A constant, noise, blobs, a labelmap, an emission image, ultrasound, or a CT in other units."""
    values, level = ct.values, rng.uniform(-200, 300)
    share = (values - values.min()) / (values.max() - values.min() + 1e-3)
    kinds = [
        lambda: torch.full_like(values, level * (rng.random() < 0.8)),
        lambda: level + np.exp(rng.uniform(1, 7)) * noise_like(values, rng),
        lambda: level / 2 + rng.uniform(20, 400) * blobs(values, int(rng.integers(4, 30))),
        lambda: (blobs(values, 8) * rng.uniform(1, 40) - 1).relu().round() * (share > 0.3),
        *[lambda: _like_emission(share, rng)] * 7,
        lambda: _like_ultrasound(share, rng),
        lambda: torch.where(share > 0.02, values + 1024, rng.uniform(0, 30)),
    ]
    if not is_normalised:  # normalised, these are a CT like any other
        kinds += [lambda: share * rng.choice((1, 255)), lambda: (share - share.mean()) / (share.std() + 1e-3)]
    return Block(kinds[rng.integers(len(kinds))](), ct.ijk_to_ras)


def other_body_part(scan: Block, rng: np.random.Generator, as_mri: bool) -> Block:
    """A head, one or two limbs, or something as small and as varied inside, in Hounsfield units unless `as_mri`."""
    if rng.random() < 0.3:
        turned = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.3, 0.55)
        return Block(scan.values, affine(turned) @ scan.ijk_to_ras)
    is_head, count = rng.random() < 0.55, rng.integers(24, 56, 3)
    z, y, x = torch.meshgrid(*((torch.arange(n) - n / 2) * 6 for n in count), indexing="ij")
    layers: tuple[tuple[float, ...], tuple[float, ...]]  # radii, and the values at them
    if is_head:
        radius = ((x / rng.uniform(68, 85)) ** 2 + (y / rng.uniform(85, 105)) ** 2 + (z / 100) ** 2).sqrt()
        layers = (0, 0.2, 0.3, 0.6, 0.84, 0.88, 0.93, 0.97, 1, 1.03), (5, 10, 28, 30, 42, 10, 275, 40, -80, -125)
    else:
        x = x.abs() - rng.uniform(60, 100) if rng.random() < 0.5 else x
        radius = x.hypot(y) / rng.uniform(40, 95)
        bone = rng.uniform(0.15, 0.5)
        layers = (0, bone - 0.1, bone, bone + 0.08, 0.7, 0.8, 0.97, 1.03), (0, 100, 275, 55, 50, -100, -90, -125)
    radius = radius + rng.uniform(0, 0.06) * blobs(radius, 6)
    values = torch.from_numpy(np.interp(radius.numpy(), *layers)).float()
    values += (radius < 0.9) * rng.uniform(3, 40) * blobs(values, int(rng.integers(8, 30)))
    return Block(like_mri(values, rng) if as_mri else values, affine(6 * np.eye(3)))


def _like_emission(share: Tensor, rng: np.random.Generator) -> Tensor:
    """Blurred uptake with hot spots and counting noise."""
    uptake = share ** rng.uniform(1, 4)
    if rng.random() < 0.7:  # a flat body with some bright organs
        body, bright = share > rng.uniform(0.03, 0.25), rng.uniform(0.45, 0.7)
        organs = blurred(((share > bright) & (share < 0.95)).float()) > 0.5
        uptake = body + organs * (blobs(share, 6) * 1.5 + rng.uniform(2, 6)).relu()
    uptake = (
        uptake * (rng.uniform(0, 0.8) ** 2 * blobs(share, 12)).exp() * (1 + 0.3 * rng.random() * noise_like(share, rng))
    )
    for _ in range(rng.integers(1, 3)):
        uptake = uptake.lerp(blurred(uptake), rng.uniform(0.3, 1))
    return (uptake * (1 + rng.uniform(0, 0.15) * noise_like(share, rng))).abs() * float(np.exp(rng.uniform(0, 9)))


def _like_ultrasound(share: Tensor, rng: np.random.Generator) -> Tensor:
    """Speckle and edges in a cone."""
    z, y, x = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in share.shape), indexing="ij")
    depth = 1 + y * rng.choice((-1, 1))
    cone = (x.hypot(z * rng.random()) < rng.uniform(0.3, 0.8) * depth + 0.1) & (x.hypot(depth) < rng.uniform(1, 2))
    echo = share * rng.uniform(0, 1) + 3 * (share - share.roll(1, 1)).abs() + 0.1
    return 120 * cone * echo * (1 + rng.uniform(0.1, 0.5) * noise_like(share, rng)).abs()
