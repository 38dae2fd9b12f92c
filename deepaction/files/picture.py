"""A picture of a result: three slices through it, with outlines. It shows nothing from the scan's header."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from deepaction.errors import InputError
from deepaction.files.output import PathLike, whole_file
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import FAT_BELOW_HU, Volume

_PIXELS, _FIELD_MM, _WINDOW, _CAPTION_PIXELS = 440, 400.0, (-135, 215), 30
# Radiological convention: the RAS directions of each view's right and down, and the letters at its left and top.
_VIEWS = (((-1, 0, 0), (0, -1, 0), "RA"), ((-1, 0, 0), (0, 0, -1), "RS"), ((0, -1, 0), (0, 0, -1), "AS"))


def require_png(path: PathLike) -> None:
    """Raise InputError unless the name ends in .png."""
    if Path(path).suffix.lower() != ".png":
        raise InputError(f"Cannot write {path}: a picture's name must end in .png.")


def write_picture(
    path: PathLike, scan: Volume, masks: Sequence[tuple[Volume, tuple[int, int, int]]], caption: str
) -> None:
    """Write a .png. `masks` are 0/1, each with its RGB colour. The slices go through the middle of the first."""
    require_png(path)
    first = masks[0][0]
    through = transform_points(first.ijk_to_ras, np.argwhere(first.array).mean(axis=0)[::-1])
    picture = Image.new("RGB", (_PIXELS * len(_VIEWS), _PIXELS + _CAPTION_PIXELS))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    # Shift the views towards the scan's middle, so that they show the body and not the air beside it.
    shift = np.clip(scan.corners.mean(axis=0) - through, -60, 60)
    window = grey_window(scan)
    mm = np.linspace(-_FIELD_MM / 2, _FIELD_MM / 2, _PIXELS)
    for number, (right, down, letters) in enumerate(_VIEWS):
        points = through + shift * np.abs(np.add(right, down)) + mm[:, None] * right + mm[:, None, None] * down
        grey = np.interp(_slice(scan, points, window[0]), window, (0, 255))
        pixels = np.repeat(grey[..., None], 3, axis=2)
        for mask, colour in masks:
            inside = _slice(mask, points, 0) > 0
            core = np.logical_and.reduce([np.roll(inside, by, axis) for by in (-2, -1, 1, 2) for axis in (0, 1)])
            pixels[inside] += 0.15 * (colour - pixels[inside])
            pixels[inside & ~core] = colour
        picture.paste(Image.fromarray(pixels.astype(np.uint8)), (number * _PIXELS, 0))
        draw.text((number * _PIXELS + 6, _PIXELS / 2), letters[0], "white", font, "lm")
        draw.text(((number + 0.5) * _PIXELS, 6), letters[1], "white", font, "mt")
    middle = _PIXELS + _CAPTION_PIXELS / 2
    draw.text((8, middle), caption, "white", font, "lm")
    draw.text((picture.width - 8, middle), "Research use only", "silver", font, "rm")
    with whole_file(path) as scratch:
        picture.save(scratch, "PNG")


def grey_window(scan: Volume) -> tuple[float, float]:
    """The values shown as black and white: soft tissue for Hounsfield units, and otherwise nearly the whole range."""
    values = scan.array[tuple(slice(None, None, max(n // 40, 1)) for n in scan.array.shape)].astype(float)
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [1, 99.5]) if len(values) else _WINDOW
    return _WINDOW if low < FAT_BELOW_HU and scan.modality != "MR" else (low, high)


def _slice(volume: Volume, points: np.ndarray, background: float) -> np.ndarray:
    ijk = np.round(transform_points(volume.ras_to_ijk, points)).astype(int)
    within = np.clip(ijk, 0, volume.size - 1)
    values = np.nan_to_num(volume.array[tuple(within.T[::-1])].T.astype(float), nan=background)
    return np.where((ijk == within).all(axis=-1), values, background)
