"""MRI of simulated tissue."""

import numpy as np

from deepaction.registration.grids import blur, gaussian
from deepaction.registration.simulation.rng import Rng
from deepaction.registration.simulation.tissue import Tissue, inside, paint

Span = tuple[float, float]
_T1 = {"grey": (0.58, 0.85), "fluid": (0.12, 0.45), "tumour": (0.5, 0.95), "cyst": (0.2, 0.6), "fat": (1, 2.2)}
# Brightness relative to white matter, drawn anew for every scan.
SEQUENCES: dict[str, dict[str, Span]] = {
    "t1": {**_T1, "vessel": (0.3, 1), "membrane": (0.4, 0.8), "plexus": (0.5, 0.8)},
    "t1_contrast": {**_T1, "vessel": (1.1, 2.8), "membrane": (0.7, 1.9), "plexus": (0.9, 1.8)},
    "flair": {
        **{"grey": (1.15, 1.6), "fluid": (0.05, 0.5), "tumour": (1.3, 2.3), "cyst": (0.3, 1.6), "fat": (0.4, 2)},
        **{"vessel": (0.05, 0.5), "membrane": (0.3, 1.1), "plexus": (0.8, 1.5)},
    },
    "t2": {
        **{"grey": (1.25, 1.8), "fluid": (2.4, 4), "tumour": (1.6, 3), "cyst": (2.5, 4), "fat": (1, 3)},
        **{"vessel": (0.1, 0.9), "membrane": (0.4, 1.4), "plexus": (1.4, 2.4)},
    },
}


def simulate_mri(tissue: Tissue, sequence: str, rng: Rng) -> np.ndarray:
    """(K, J, I) on the tissue's grid, from 1 to 255. `sequence` is one of SEQUENCES."""
    between = rng.between
    level = {name: between(*span) for name, span in SEQUENCES[sequence].items()}

    def noise(grain: float) -> np.ndarray:
        return rng.smooth_noise(tissue.grey.shape, grain)

    grey = (tissue.grey + tissue.nuclei * between(0.5, 1)).clip(None, 1)
    image = 1 + (level["grey"] - 1) * grey * (1 + 0.15 * noise(12)) + between(0, 0.03) * noise(between(2, 6))
    image = _with_tumour(image, tissue, level, sequence == "t1_contrast", rng)
    slit = (tissue.sulcus * (between(0.1, 0.9) ** 2 + 0.2 * noise(7))).clip(0, 1)
    image = paint(image, np.maximum(np.maximum(tissue.fluid, slit), tissue.ventricle), level["fluid"])
    for name in ("plexus", "membrane", "vessel"):
        image = paint(image, getattr(tissue, name), level[name])

    bone, scalp, depth = between(4, 9), between(4, 9), tissue.skull_mm
    image = paint(image, inside(-depth), between(0.05, 0.3))
    image = paint(image, gaussian(depth, 0.6) * between(0, 1), level["membrane"])
    patches = (0.6 + 0.4 * noise(5)).clip(0, 1)
    image = paint(image, gaussian(depth - 0.6 * bone, bone / 6) * patches, level["fat"] * between(0.2, 0.8))
    image = paint(image, inside(bone - depth), level["fat"] * (0.4 + 0.6 * patches))
    image = image * inside(depth - bone - scalp)

    sharpness = [between(0.2, 0.75)] * 3
    if rng.happens(0.2):  # thick slices
        sharpness[rng.index(3)] = between(0.9, 1.8)
    image = blur(image, sharpness) * np.exp(between(0, 0.12) * noise(40))
    image = np.abs(image + between(0.07, 0.23) ** 2 * noise(between(0.8, 1.5)))
    return (image * (255 / (between(1.3, 2.2) * max(1, level["grey"], 0.6 * level["fluid"])))).clip(1, 255)


def _with_tumour(
    image: np.ndarray, tissue: Tissue, level: dict[str, float], contrast_agent: bool, rng: Rng
) -> np.ndarray:
    between = rng.between
    tumour = level["tumour"] * (1 + between(0, 0.12) * tissue.tumour_texture)
    if not tissue.solid_tumour:
        image = paint(image, inside(tissue.tumour_mm, between(2, 12)) * between(0.2, 1), tumour)
        return paint(image, tissue.cyst, level["cyst"])
    oedema = inside(tissue.tumour_mm - between(0, 10) + 4 * rng.smooth_noise(image.shape, 10), 5) * (1 - tissue.grey)
    image = paint(image, oedema * between(0, 0.9), level["tumour"])
    image = paint(image, inside(tissue.tumour_mm, 1.5), tumour)
    if contrast_agent and rng.happens(0.35):
        rim = between(1, 6)
        image = paint(image, inside(np.abs(tissue.tumour_mm + rim) - rim), tumour * between(1.4, 2.6))
    return paint(image, tissue.cyst, level["cyst"])
