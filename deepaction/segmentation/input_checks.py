"""Faults of a scan that its header or its values give away, without any network."""

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.volume import FAT_BELOW_HU, TISSUE_HU, UNSTATED, Volume
from deepaction.modality import modality_code

_NAMES = {
    "PT": "PET",
    "NM": "SPECT",
    "ST": "SPECT",
    "US": "ultrasound",
    "SEG": "a segmentation",
    "RTDOSE": "a dose map",
}
_SAMPLES_PER_AXIS = 40
_PADDING_BELOW_HU, _AIR_BELOW_HU = -1500, -500
_HEAD_CM2 = 260  # a trunk's cross-section is larger


def stated_modality(scan: Volume, modality: str | None) -> str | None:
    """CT or MR, as `modality` or else the header states it; None if neither does. Raises InputError for any other."""
    stated = modality_code(modality or scan.modality or "")
    if modality is not None and stated not in ("CT", "MR"):
        raise InputError(f"Unknown modality {modality!r}: choose CT or MR.")
    if stated not in ("CT", "MR", *UNSTATED):
        raise InputError(f"The scan is {_NAMES.get(stated, stated)}, and only CT and MRI can be segmented.")
    return None if stated in UNSTATED else stated


def require_grey_values(scan: Volume) -> None:
    """Raises InputError for a labelmap: it has whole numbers in flat patches, where a scan has noise."""
    here = _samples(scan)
    drawn = here > here.min()
    if drawn.any() and here.min() >= -1 and (here == np.round(here)).all():
        flatness = sorted((here == _samples(scan, shift))[drawn].mean() for shift in np.eye(3, dtype=int))
        if len(np.unique(here[drawn])) <= 12 or (flatness[0] > 0.5 and flatness[1] > 0.8):
            raise InputError("The image is a label volume, not a scan. Give the CT or MRI that it was drawn on.")


def require_hounsfield_units(scan: Volume, is_ct: bool) -> None:
    """Refuse what is known to be a CT, or has a CT's air and flat tissue, if its values are other ones."""
    everything = _samples(scan).astype(np.float32)
    values = everything[np.isfinite(everything)]
    if not len(values) or values.min() == values.max():
        return
    cm2_each = np.prod(np.ptp(scan.corners, axis=0)[:2]) / 100 / everything.size
    values = _without_padding(values, cm2_each)
    if (tissue := _tissue(values, cm2_each)) is None:
        is_wrong = is_ct and values.min() > FAT_BELOW_HU
    else:
        is_wrong = not TISSUE_HU[0] < tissue < TISSUE_HU[1] or values.min() > FAT_BELOW_HU
    if is_wrong:
        cause = f"its values run from {values.min():.5g} to {values.max():.5g}"
        cause = "its values seem to be offset by 1024" if 880 < (tissue or 0) < 1200 else cause
        raise InputError(f"The CT is not in Hounsfield units: {cause}. Give the scan as the scanner wrote it.")


def _without_padding(values: np.ndarray, cm2_each: float) -> np.ndarray:
    """Padding is a constant far below air. The air of a shifted or scaled CT is as low, but its tissue is off too."""
    deep, rest = values[values <= _PADDING_BELOW_HU], values[values > _PADDING_BELOW_HU]
    if not len(deep) or not len(rest) or np.unique(deep.round(), return_counts=True)[1].max() < 0.3 * len(deep):
        return values
    body, tissue = rest[rest > _AIR_BELOW_HU], _tissue(values, cm2_each) or 0
    # Beside deep padding, air passes for tissue. That is no fault if most of the body has the values of soft tissue.
    is_soft = np.count_nonzero(np.abs(body) < TISSUE_HU[1]) > len(body) / 2
    is_lowered = np.percentile(rest, 98) < TISSUE_HU[0]
    return rest if not is_lowered and (is_soft or TISSUE_HU[0] < tissue < TISSUE_HU[1]) else values


def _tissue(values: np.ndarray, cm2_each: float) -> float | None:
    """The level of soft tissue, from all values or else from all but the lowest, which may be padding."""
    tissues = (_flat_tissue(part, cm2_each) for part in (values, values[values > values.min()]))
    return next((one for one in tissues if one is not None), None)


def _flat_tissue(values: np.ndarray, cm2_each: float) -> float | None:
    """The level of a trunk whose tissues differ by under a fifth of their height above air, as in no MRI."""
    air, bright = np.percentile(values, (2, 90))
    body = values[values > (air + bright) / 2]
    if len(body) * cm2_each < _HEAD_CM2:
        return None
    low, tissue, high = np.percentile(body, (25, 50, 75))
    return float(tissue) if high - low < 0.2 * (tissue - air) else None


def _samples(scan: Volume, shift: np.ndarray | int = 0) -> np.ndarray:
    shape = np.array(scan.array.shape)
    start = np.zeros(3, int) + shift
    return scan.array[tuple(map(slice, start, shape - 1 + start, np.maximum(shape // _SAMPLES_PER_AXIS, 1)))]
