"""One patient: a variation of an anatomy, with vessels and a tumour, as tissue shares on a 1 mm grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepaction.geometry.transform import affine
from deepaction.registration.grids import gaussian, grid_positions, transformed
from deepaction.registration.simulation.anatomy import Anatomy
from deepaction.registration.simulation.rng import Rng


@dataclass(frozen=True, eq=False)
class Tissue:
    """Each array is (K, J, I), and a share from 0 to 1 unless it says mm."""

    ijk_to_ras: np.ndarray
    grey: np.ndarray
    nuclei: np.ndarray
    fluid: np.ndarray  # in open sulci and around the brain
    sulcus: np.ndarray  # the thin sheet between two banks
    membrane: np.ndarray  # falx and tentorium
    vessel: np.ndarray
    ventricle: np.ndarray
    plexus: np.ndarray
    skull_mm: np.ndarray  # distance from the skull's inner face, negative in the brain
    tumour_mm: np.ndarray  # distance from the tumour's border, negative inside it
    tumour_texture: np.ndarray  # unit noise that both modalities see
    cyst: np.ndarray
    solid_tumour: bool  # it replaces the brain; a diffuse one grows through it


def simulate_tissue(
    anatomy: Anatomy, ijk_to_ras: np.ndarray, shape: Sequence[int], tumour_centre: np.ndarray, rng: Rng
) -> Tissue:
    """Tissue on a grid of (K, J, I) `shape`, with a tumour around the RAS point `tumour_centre`."""
    between = rng.between

    def noise(grain: float) -> np.ndarray:
        return rng.smooth_noise(shape, grain)

    ras = transformed(ijk_to_ras, grid_positions(shape))
    from_tumour = ras - tumour_centre.astype(np.float32)
    radius, solid = between(7, 30), rng.happens(0.35)
    stretch = affine((rng.rotation() * rng.uniform(0.75, 1.3, 3)).T)
    distance = np.linalg.norm(transformed(stretch, from_tumour), axis=-1)
    tumour_mm = (
        distance - radius + noise(between(7, 14)) * radius * (between(0.04, 0.14) if solid else between(0.12, 0.35))
    )

    # The skull stays, while the brain within it is varied and pushed aside by the tumour.
    surface = anatomy.at(ras, only="surface")["surface"]
    push = gaussian(distance, radius * 1.1) * (between(0.3, 0.8) if solid else between(0, 0.4))
    variation = np.moveaxis(rng.smooth_noise([3, *shape], between(9, 16)), 0, -1) * between(0.5, 1.8)
    moved = (variation - from_tumour * push[..., None]) * (-surface / 12).clip(0, 1)[..., None]
    field = anatomy.at(ras + moved)

    # The label maps come from old brains with wide sulci; a tumour patient's are mostly closed.
    shut = (between(0.3, 1.3) + 0.15 * noise(25) + inside(tumour_mm - 8, 16)).clip(0, 1)
    thickness = between(2.2, 3.8) + 0.3 * noise(8)
    # A diffuse glioma thickens the cortex that it grows through, and blurs its border with the white matter.
    infiltrated = inside(tumour_mm, 8) * (0 if solid else between(0, 1))
    cortex_mm = paint(field["white"], shut * between(0.5, 0.95), thickness - field["pia"]) + 2.5 * infiltrated
    cortex = inside(-field["white"] - 1.5 - 3 * infiltrated, 2)
    fluid = inside(thickness + 5 * shut**2 - field["white"])
    skull_mm = surface - between(0.5, 3) + 0.5 * noise(12)
    intact = 1 - inside(tumour_mm, 2) if solid else 1.0
    sulcus = field["sulcus"] * inside(surface + 0.5) * intact

    between_lobes = inside(1.5 - field["white"]) * inside(8 - field["ventricle"], 4)
    falx = gaussian(field["midline"], between(0.5, 0.9)) * inside(field["tentorium"], 2)
    membrane = np.maximum(falx, gaussian(field["tentorium"], 0.7)) * between_lobes * inside(skull_mm) * intact
    fluid = np.maximum(fluid, gaussian(field["midline"], 1.6) * between_lobes * between(0, 0.9))
    on_pia = np.maximum(sulcus, gaussian(surface - 0.3, 0.9))
    vessel = on_pia * gaussian(noise(between(6, 10)), between(0.08, 0.2)) * inside(noise(10) - between(-0.5, 1))
    deep_vessel = gaussian(noise(14), 0.06) * gaussian(noise(14), 0.06) * inside(noise(15) + between(0, 1.5))
    ventricle = inside(field["ventricle"] + between(-0.3, 3)) * intact
    return Tissue(
        ijk_to_ras=ijk_to_ras,
        grey=inside(-cortex_mm / (1 + 2 * infiltrated), between(1, 2)) * cortex * intact,
        nuclei=field["nuclei"] * intact,
        fluid=np.maximum(fluid * intact, inside(-surface)),
        sulcus=sulcus,
        membrane=membrane,
        vessel=np.maximum(vessel, deep_vessel * inside(surface)),
        ventricle=ventricle,
        plexus=ventricle * inside(noise(6) + between(0.3, 1.5), 0.5),
        skull_mm=skull_mm,
        tumour_mm=np.maximum(tumour_mm, surface),
        tumour_texture=0.7 * noise(between(1.5, 3)) + 0.7 * noise(between(4, 8)),
        cyst=inside(noise(between(2.5, 8)) + between(1.2, 4), 0.4) * inside(tumour_mm + 3) * inside(surface + 2),
        solid_tumour=solid,
    )


def inside(signed_mm: np.ndarray, edge_mm: float = 1.0) -> np.ndarray:
    """The share of each voxel in which a signed distance is negative."""
    share = signed_mm * (-1 / edge_mm)
    share += 0.5
    return share.clip(0, 1, out=share)


def paint(image: np.ndarray, where: np.ndarray, value: np.ndarray | float) -> np.ndarray:
    """Blend `value` into the image, by the share `where`."""
    return image + (value - image) * where
