"""Faults of a scan that its header or its values give away, without any network."""

import numpy as np

from deepaction.errors import InputError
from deepaction.geometry.volume import Volume

_NAMES = {
    "PT": "PET",
    "NM": "SPECT",
    "ST": "SPECT",
    "US": "ultrasound",
    "SEG": "a segmentation",
    "RTDOSE": "a dose map",
}
_SILENT = ("", "OT")  # what converters write when they do not know
_SAMPLES_PER_AXIS = 40


def stated_modality(scan: Volume, modality: str | None) -> str | None:
    """CT or MR, by the user's word or else the header's; None if neither says."""
    stated = (modality or scan.modality or "").strip().upper().replace("MRI", "MR")
    if modality is not None and stated not in ("CT", "MR"):
        raise InputError(f"Unknown modality {modality!r}: choose CT or MR.")
    if stated not in ("CT", "MR", *_SILENT):
        raise InputError(f"The scan is {_NAMES.get(stated, stated)}, and only CT and MRI can be segmented.")
    return None if stated in _SILENT else stated


def require_grey_values(scan: Volume) -> None:
    """A labelmap has whole numbers in flat patches, where a scan has noise."""
    step = np.maximum(scan.size[::-1] // _SAMPLES_PER_AXIS, 1)
    here, beside = (scan.array[:: step[0], start : -1 + start or None : step[1], :: step[2]] for start in (0, 1))
    drawn = here > 0
    may_be_labels = here.min() == 0 and drawn.any() and (here == np.round(here)).all()
    if may_be_labels and (len(np.unique(here[drawn])) <= 12 or (here == beside)[drawn].mean() > 0.8):
        raise InputError("The image is a label volume, not a scan. Give the CT or MRI that it was drawn on.")


def require_hounsfield_units(scan: Volume, is_ct: bool) -> None:
    """Refuse a CT whose air and soft tissue are in sight, at the wrong values. `is_ct`: it is known to be one."""
    step = np.maximum(scan.size[::-1] // _SAMPLES_PER_AXIS, 1)
    values = scan.array[:: step[0], :: step[1], :: step[2]].astype(np.float32)
    values = values[np.isfinite(values)]
    if not len(values) or values.min() == values.max():
        return
    air, body = np.percentile(values, 2), values[values > (values.min() + np.percentile(values, 90)) / 2]
    if not len(body):
        return
    low, tissue, high = np.percentile(body, [25, 50, 75])
    # In no MRI are fat, muscle and organs all within a fifth of one another.
    is_flat = high - low < 0.2 * (tissue - max(air, values.min())) and (values < tissue / 4).any()
    if 880 < tissue < 1200 and (is_flat or is_ct):
        cause = "its values seem to be offset by 1024"
    elif air >= 0 and is_ct:
        cause = f"its values run from {values.min():.4g} to {values.max():.4g}"
    else:
        return
    raise InputError(f"The CT is not in Hounsfield units: {cause}. Give the scan as the scanner wrote it.")
