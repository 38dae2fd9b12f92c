"""A tracked freehand ultrasound sweep over simulated tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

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
    shown: np.ndarray,
    rng: Rng,
    cavity: bool = False,
    textures: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """(K, J, I), from 1 to 255 in the fan and 0 around it.

    Each voxel shows the tissue that lay at `shown` (K, J, I, 3) before the brain shifted. The probe is given
    in that unshifted frame. `textures` are cubes of real sweeps' detail, which add echoes that no MRI explains.
    """
    between, shape = rng.between, shown.shape[:3]
    x, y, z = np.moveaxis(transformed(np.linalg.inv(probe.to_ras), shown), -1, 0)
    across, along = (side / (1 + z.clip(0) / apex) for side, apex in zip((x, y), probe.apex.tolist(), strict=True))
    beams = np.moveaxis(np.stack([across * 1.5 + 40, along * 1.5 + 40, z + 8]), 0, -1)
    # Speckle lies across the beam, lost contact runs along it, and hand tremor changes whole frames.
    streaks = rng.smooth_noise([80] * 3, [between(0.6, 1.1), between(1.5, 3), between(1.5, 5)])
    contact = rng.smooth_noise([1, 80, 80], between(4, 12))
    frames = rng.smooth_noise([1, 80, 1], 2) + 2 * rng.smooth_noise([1, 80, 1], 15)
    streaks, contact, frames = sample(np.broadcast_arrays(streaks, contact, frames), beams, "mirror")

    layers = _echoes(tissue, probe, rng)
    echo, through_bone = sample(layers, transformed(np.linalg.inv(tissue.ijk_to_ras), shown), "border")
    # A sweep resolves finer sheets than the 1 mm grids that the tissue has passed through.
    echo = np.maximum(echo + between(0.3, 2) * (echo - blur(echo, 0.8)), 0.6 * echo)
    for _ in range(rng.index(4)):  # calcifications, clots and air: bright, with a shadow
        radial = np.hypot(across - between(-12, 12), along - between(-12, 12))
        size, depth = between(0.8, 3), between(5, 40)
        distance = np.hypot(radial, (z - depth) * between(0.3, 1)) + 0.5 * size * rng.smooth_noise(shape, 3)
        echo = echo + between(0.5, 6) * gaussian(distance.clip(0), size)
        echo = echo * (1 - between(0, 0.6) * gaussian(radial, size) * inside(depth + 2 * size - z, 3))
    if cavity:
        echo = _with_cavity(echo, x, y, z, across, along, rng)
    if textures:
        echo = echo * np.exp(between(0, 0.85) ** 2 * _tiled(textures[rng.index(len(textures))], shape, rng))

    reach = np.sqrt(z**2 + between(0, 0.7) * (x**2 + y**2)) / probe.depth
    gain = between(0.05, 0.35) * rng.smooth_noise(shape, between(10, 25)) + between(-0.9, 0.4) * reach
    grain = between(0.15, 0.45) ** 2 * streaks + between(0.03, 0.14) * rng.smooth_noise(shape, between(0.6, 1.2))
    echo = echo * np.exp(gain + grain + between(0, 0.03) * frames) * (1 - between(0.5, 1) * through_bone)
    echo = echo * (1 - between(0.3, 0.95) * inside(contact + between(0.6, 3), 1))
    # The probe rocks as it sweeps and presses into the brain, so its bright face is not the MRI's surface.
    top = z + between(0, 0.7) * frames - between(0, 4) * (1 - (along / float(probe.face[1])) ** 2).clip(0)
    echo = echo + between(0, 3.5) ** 2 * gaussian(top, between(0.6, 1.5))
    echo = paint(echo, reach.clip(0, 1), blur(echo, between(0.3, 0.9)))
    # Where the gain makes up for a weak signal, deep down, the image turns into even noise.
    fog = between(0.1, 0.4) + between(0, 1.3) ** 2 * reach.clip(0) ** between(1.5, 4)
    if rng.happens(0.35):  # the gain rises in a step, whose edge is not anatomy
        fog = fog + between(0.4, 1.7) * inside((between(0.45, 0.8) - reach) * probe.depth, between(4, 14))
    echo = np.hypot(echo, fog * (1 + between(0.02, 0.1) * rng.white_noise(shape)))

    ragged = between(0, 0.6) * frames
    fan = (np.abs(across + ragged) < probe.face[0]) & (np.abs(along) < probe.face[1]) & (top > -0.5) & (reach < 1)
    compressed = -255 * np.expm1(-between(0.15, 0.35) * echo ** between(0.7, 1.2))
    return compressed.clip(1) * fan


def _echoes(tissue: Tissue, probe: Probe, rng: Rng) -> np.ndarray:
    """(2, K, J, I) on the tissue's grid: the echo relative to white matter's, and what lies behind bone."""
    between, shape = rng.between, tissue.grey.shape

    def noise(grain: float) -> np.ndarray:
        return rng.smooth_noise(shape, grain)

    echo = 1 + tissue.grey * (between(-0.6, 0.1) + 0.1 * noise(15)) + tissue.nuclei * between(-0.2, 0.5)
    # A tumour's border in ultrasound is not quite its border in MRI.
    border = tissue.tumour_mm + (between(0, 0.7) if tissue.solid_tumour else between(0.5, 3)) * (
        noise(9) + between(-1, 1)
    )
    texture = between(-0.25, 0.25) * tissue.tumour_texture + between(0.03, 0.22) * noise(between(0.8, 3))
    tumour = inside(border, between(1, 3) if tissue.solid_tumour else between(3, 14))
    texture += between(-0.4, 0.3) * tissue.grey + between(0, 0.25) * noise(between(5, 10))
    echo = paint(echo, tumour * between(0.6, 1), between(1.1, 3.2) * np.exp(texture))
    echo = paint(echo, tissue.fluid, between(0.5, 2))
    echo = paint(echo, np.maximum(tissue.ventricle, tissue.cyst), between(0.1, 0.8))

    # Some sweeps show nearly every sulcus, and some fewer than half.
    patchy = np.exp(between(0.1, 0.5) * noise(between(2, 5))) * inside(noise(12) - between(-0.3, 2.5), 1.5)
    sheets = between(0.9, 2.2) ** 2 * tissue.sulcus**2 * patchy * (1 - between(0, 0.7) * tumour)
    sheets += between(1, 4) * tissue.membrane + between(0, 3) * tissue.vessel
    sheets += between(0, 7) * tissue.ventricle * (1 - tissue.ventricle) + between(1, 5) * gaussian(
        tissue.skull_mm + 0.5, 1
    )
    if tissue.solid_tumour:
        sheets += between(0, 1.5) * gaussian(border, 0.9)
    # A sheet reflects best where it faces the probe.
    slope = np.stack(np.gradient(sheets)[::-1])
    beam = np.linalg.solve(tissue.ijk_to_ras[:3, :3], probe.to_ras[:3, 2]).astype(np.float32)
    facing = blur(np.tensordot(beam, slope, 1) ** 2, 1.2) / (blur((slope**2).sum(0), 1.2) + 1e-3)
    echo += sheets * (1 - between(0, 0.8) * (1 - facing).clip(0, 1)) + between(1, 4) * tissue.plexus
    return np.stack([echo.clip(0.05), inside(between(1.5, 5) - tissue.skull_mm, 3)])


def _with_cavity(
    echo: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    across: np.ndarray,
    along: np.ndarray,
    rng: Rng,
) -> np.ndarray:
    """A saline-filled resection cavity, open to the surface, with a bright wall and enhancement beneath it."""
    between = rng.between
    radius, depth, left, ahead = between(7, 16), between(6, 20), between(-6, 6), between(-6, 6)
    wall = np.sqrt((x - left) ** 2 + (y - ahead) ** 2 + (z - depth).clip(0) ** 2) - radius
    wall = wall + 1.5 * rng.smooth_noise(echo.shape, 6)
    beneath = inside(np.hypot(across - left, along - ahead) - 0.7 * radius, 5) * inside(depth - z, 5)
    echo = echo * (1 + between(0, 0.8) * beneath)
    return paint(echo, inside(wall), between(0.05, 0.4)) + between(1, 4) * gaussian(wall - 1, between(0.8, 2))


def _tiled(cube: np.ndarray, shape: Sequence[int], rng: Rng) -> np.ndarray:
    """A cube, turned at random and mirrored at its faces until it fills `shape`."""
    cube = cube.transpose(rng.permutation(3))
    for axis, n in enumerate(shape):
        side = cube.shape[axis]
        cube = cube.take(np.abs((np.arange(n) + rng.index(99)) % (2 * side - 2) - side + 1), axis)
    return cube
