"""A tracked freehand ultrasound sweep over simulated tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.grids import blur, gaussian, sample, transformed
from deepaction.registration.simulation.rng import Rng
from deepaction.registration.simulation.tissue import Tissue, inside, paint


@dataclass(frozen=True, eq=False)
class Probe:
    """In the probe's frame x runs along its face, y along the sweep and z into the brain. All in mm."""

    to_ras: np.ndarray
    face: np.ndarray  # half the width and half the length of what the probe touches
    apex: np.ndarray  # how far behind the face the beams meet, in x and in y
    depth: float

    @classmethod
    def held_at(cls, window: np.ndarray, inward: np.ndarray, rng: Rng) -> "Probe":
        """A probe of random size and tilt, at the RAS point `window`, that looks along `inward`."""
        z = rng.rotation(25) @ inward
        x = np.cross(z, rng.direction())
        x /= np.linalg.norm(x)
        to_ras = affine(np.stack([x, np.cross(z, x), z], 1), window + z * rng.between(-3, 4))
        face = np.array([rng.between(12, 18), rng.between(10, 24)])
        return cls(to_ras, face, face / np.tan(np.radians(rng.uniform([10, 3], [24, 28]))), rng.between(38, 65))

    def below(self, depth: float) -> np.ndarray:
        """The RAS point on the probe's axis at this depth."""
        return transform_points(self.to_ras, (0, 0, depth))

    @property
    def outline(self) -> np.ndarray:
        """(8, 3) RAS points around the fan."""
        corners = product((-1, 1), (-1, 1), (-2, self.depth))
        return transform_points(self.to_ras, [(*(self.face * (x, y) * (1 + z / self.apex)), z) for x, y, z in corners])


def simulate_ultrasound(
    tissue: Tissue,
    probe: Probe,
    shown: torch.Tensor,
    rng: Rng,
    cavity: bool = False,
    textures: Sequence[torch.Tensor] = (),
) -> torch.Tensor:
    """(K, J, I), from 1 to 255 in the fan and 0 around it.

    Each voxel shows the tissue that lay at `shown` (K, J, I, 3) before the brain shifted. The probe is given
    in that unshifted frame. `textures` are cubes of real sweeps' detail, which add echoes that no MRI explains.
    """
    between, shape = rng.between, shown.shape[:3]
    x, y, z = transformed(np.linalg.inv(probe.to_ras), shown).unbind(-1)
    across, along = (side / (1 + z.clamp(min=0) / apex) for side, apex in zip((x, y), probe.apex, strict=True))
    beams = torch.stack([across * 1.5 + 40, along * 1.5 + 40, z + 8], -1)
    # Speckle lies across the beam, lost contact runs along it, and hand tremor changes whole frames.
    streaks = rng.smooth_noise([80] * 3, [between(0.6, 1.1), between(1.5, 3), between(1.5, 5)])
    contact = rng.smooth_noise([1, 80, 80], between(4, 12)).expand(80, 80, 80)
    frames = (rng.smooth_noise([1, 80, 1], 2) + 2 * rng.smooth_noise([1, 80, 1], 15)).expand(80, 80, 80)
    streaks, contact, frames = sample(torch.stack([streaks, contact, frames]), beams, "reflection")

    layers = _echoes(tissue, probe, rng)
    echo, through_bone = sample(layers, transformed(np.linalg.inv(tissue.ijk_to_ras), shown), "border")
    # A sweep resolves finer sheets than the 1 mm grids that the tissue has passed through.
    echo = torch.maximum(echo + between(0.3, 2) * (echo - blur(echo, 0.8)), 0.6 * echo)
    for _ in range(rng.index(4)):  # calcifications, clots and air: bright, with a shadow
        radial = torch.hypot(across - between(-12, 12), along - between(-12, 12))
        size, depth = between(0.8, 3), between(5, 40)
        distance = torch.hypot(radial, (z - depth) * between(0.3, 1)) + 0.5 * size * rng.smooth_noise(shape, 3)
        echo = echo + between(0.5, 6) * gaussian(distance.clamp(min=0), size)
        echo = echo * (1 - between(0, 0.6) * gaussian(radial, size) * inside(depth + 2 * size - z, 3))
    if cavity:
        echo = _with_cavity(echo, x, y, z, across, along, rng)
    if textures:
        echo = echo * torch.exp(between(0, 0.85) ** 2 * _tiled(textures[rng.index(len(textures))], shape, rng))

    reach = torch.sqrt(z.square() + between(0, 0.7) * (x.square() + y.square())) / probe.depth
    gain = between(0.05, 0.35) * rng.smooth_noise(shape, between(10, 25)) + between(-0.9, 0.4) * reach
    grain = between(0.15, 0.45) ** 2 * streaks + between(0.03, 0.14) * rng.smooth_noise(shape, between(0.6, 1.2))
    echo = echo * torch.exp(gain + grain + between(0, 0.03) * frames) * (1 - between(0.5, 1) * through_bone)
    echo = echo * (1 - between(0.3, 0.95) * inside(contact + between(0.6, 3), 1))
    # The probe rocks as it sweeps and presses into the brain, so its bright face is not the MRI's surface.
    top = z + between(0, 0.7) * frames - between(0, 4) * (1 - (along / probe.face[1]).square()).clamp(min=0)
    echo = echo + between(0, 3.5) ** 2 * gaussian(top, between(0.6, 1.5))
    echo = torch.lerp(echo, blur(echo, between(0.3, 0.9)), reach.clamp(0, 1))
    # Where the gain makes up for a weak signal, deep down, the image turns into even noise.
    fog = between(0.1, 0.4) + between(0, 1.3) ** 2 * reach.clamp(min=0) ** between(1.5, 4)
    if rng.happens(0.35):  # the gain rises in a step, whose edge is not anatomy
        fog = fog + between(0.4, 1.7) * inside((between(0.45, 0.8) - reach) * probe.depth, between(4, 14))
    echo = torch.hypot(echo, fog * (1 + between(0.02, 0.1) * rng.white_noise(shape)))

    ragged = between(0, 0.6) * frames
    fan = ((across + ragged).abs() < probe.face[0]) & (along.abs() < probe.face[1]) & (top > -0.5) & (reach < 1)
    compressed = -255 * torch.expm1(-between(0.15, 0.35) * echo ** between(0.7, 1.2))
    return compressed.clamp(min=1) * fan


def _echoes(tissue: Tissue, probe: Probe, rng: Rng) -> torch.Tensor:
    """(2, K, J, I) on the tissue's grid: the echo relative to white matter's, and what lies behind bone."""
    between, shape = rng.between, tissue.grey.shape

    def noise(grain: float) -> torch.Tensor:
        return rng.smooth_noise(shape, grain)

    echo = 1 + tissue.grey * (between(-0.6, 0.1) + 0.1 * noise(15)) + tissue.nuclei * between(-0.2, 0.5)
    # A tumour's border in ultrasound is not quite its border in MRI.
    border = tissue.tumour_mm + (between(0, 0.7) if tissue.solid_tumour else between(0.5, 3)) * (
        noise(9) + between(-1, 1)
    )
    texture = between(-0.25, 0.25) * tissue.tumour_texture + between(0.03, 0.22) * noise(between(0.8, 3))
    tumour = inside(border, between(1, 3) if tissue.solid_tumour else between(3, 14))
    texture += between(-0.4, 0.3) * tissue.grey + between(0, 0.25) * noise(between(5, 10))
    echo = paint(echo, tumour * between(0.6, 1), between(1.1, 3.2) * torch.exp(texture))
    echo = paint(echo, tissue.fluid, between(0.5, 2))
    echo = paint(echo, torch.maximum(tissue.ventricle, tissue.cyst), between(0.1, 0.8))

    # Some sweeps show nearly every sulcus, and some fewer than half.
    patchy = torch.exp(between(0.1, 0.5) * noise(between(2, 5))) * inside(noise(12) - between(-0.3, 2.5), 1.5)
    sheets = between(0.9, 2.2) ** 2 * tissue.sulcus.square() * patchy * (1 - between(0, 0.7) * tumour)
    sheets += between(1, 4) * tissue.membrane + between(0, 3) * tissue.vessel
    sheets += between(0, 7) * tissue.ventricle * (1 - tissue.ventricle) + between(1, 5) * gaussian(
        tissue.skull_mm + 0.5, 1
    )
    if tissue.solid_tumour:
        sheets += between(0, 1.5) * gaussian(border, 0.9)
    # A sheet reflects best where it faces the probe.
    slope = torch.stack(torch.gradient(sheets)[::-1], -1)
    beam = slope.new_tensor(np.linalg.solve(tissue.ijk_to_ras[:3, :3], probe.to_ras[:3, 2]))
    facing = blur((slope @ beam).square(), 1.2) / (blur(slope.square().sum(-1), 1.2) + 1e-3)
    echo += sheets * (1 - between(0, 0.8) * (1 - facing).clamp(0, 1)) + between(1, 4) * tissue.plexus
    return torch.stack([echo.clamp(min=0.05), inside(between(1.5, 5) - tissue.skull_mm, 3)])


def _with_cavity(
    echo: torch.Tensor,
    x: torch.Tensor,
    y: torch.Tensor,
    z: torch.Tensor,
    across: torch.Tensor,
    along: torch.Tensor,
    rng: Rng,
) -> torch.Tensor:
    """A saline-filled resection cavity, open to the surface, with a bright wall and enhancement beneath it."""
    between = rng.between
    radius, depth, left, ahead = between(7, 16), between(6, 20), between(-6, 6), between(-6, 6)
    wall = torch.sqrt((x - left).square() + (y - ahead).square() + (z - depth).clamp(min=0).square()) - radius
    wall = wall + 1.5 * rng.smooth_noise(echo.shape, 6)
    beneath = inside(torch.hypot(across - left, along - ahead) - 0.7 * radius, 5) * inside(depth - z, 5)
    echo = echo * (1 + between(0, 0.8) * beneath)
    return paint(echo, inside(wall), between(0.05, 0.4)) + between(1, 4) * gaussian(wall - 1, between(0.8, 2))


def _tiled(cube: torch.Tensor, shape: Sequence[int], rng: Rng) -> torch.Tensor:
    """A cube, turned at random and mirrored at its faces until it fills `shape`."""
    cube = cube.permute(*rng.permutation(3))
    for axis, n in enumerate(shape):
        side = cube.shape[axis]
        cube = cube.index_select(axis, ((torch.arange(n) + rng.index(99)) % (2 * side - 2) - side + 1).abs())
    return cube
