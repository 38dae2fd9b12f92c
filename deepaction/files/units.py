"""Headers whose lengths are not in millimetres."""

from dataclasses import replace

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume

_MM_PER_UNIT = {
    "m": 1000.0, "meter": 1000.0, "metre": 1000.0, "cm": 10.0, "centimeter": 10.0, "centimetre": 10.0,
    "mm": 1.0, "millimeter": 1.0, "millimetre": 1.0, "um": 0.001, "µm": 0.001, "micron": 0.001,
}  # fmt: skip


def in_millimetres(volume: Volume, stated: str) -> Volume:
    unit = stated.strip().lower().removesuffix("s")
    if unit not in _MM_PER_UNIT:
        raise InputError(f"its unit of length is {stated!r}. Save it in mm.")
    # Programs that change the numbers may leave the unit as it was.
    scaled = _scaled(volume, _MM_PER_UNIT[unit], f"The header's unit is {stated}")
    return volume if _MM_PER_UNIT[unit] == 1 or _is_a_thousandfold(scaled) else scaled


def at_human_scale(volume: Volume) -> Volume:
    """Mend a header that is plainly out by a factor of 1000."""
    if is_in_metres(volume):
        return _scaled(volume, 1000.0, "The header's lengths are plainly in metres")
    if _is_a_thousandfold(volume):
        return _scaled(volume, 0.001, "The header's lengths are plainly 1000 times too large")
    return volume


def is_in_metres(volume: Volume) -> bool:
    """Finer than any CT or MRI of a patient, and no longer than a patient."""
    return bool(volume.spacing.max() < 0.02 and (volume.spacing * volume.size).max() < 3)


def _is_a_thousandfold(volume: Volume) -> bool:
    return bool(volume.spacing.min() > 100)


def _scaled(volume: Volume, factor: float, cause: str) -> Volume:
    return replace(
        volume,
        ijk_to_ras=affine(np.eye(3) * factor) @ volume.ijk_to_ras,
        header_unit_mm=volume.header_unit_mm * factor,
        notices=(*volume.notices, f"{cause}. Volumes and meshes are in true millimetres; the labelmap keeps the grid."),
    )
