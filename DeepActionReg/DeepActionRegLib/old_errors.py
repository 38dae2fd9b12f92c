"""DeepAction 0.1 saved the errors to expect on simulated pairs. They are read as those of real patients."""

from typing import Any

import numpy as np

REAL_PER_SAVED = 3.3  # its real error over its expected one, on three RESECT patients
_USUAL_MM = 0.66  # its mean expected error on them


def is_old(saved: dict[str, Any]) -> bool:
    """Of an estimate as the scene holds it."""
    return "sweep_error_mm" not in saved


def with_real_errors(saved: dict[str, Any]) -> dict[str, Any]:
    """A copy of a saved estimate, with all that today's holds."""
    if not is_old(saved):
        return dict(saved)
    return saved | {
        "expected_error_mm": REAL_PER_SAVED * np.array(saved["expected_error_mm"]),
        "sweep_error_mm": REAL_PER_SAVED * float(np.mean(saved["expected_error_mm"] or _USUAL_MM)),
        "found_shift_mm": saved["sweep_shift_mm"],
        "applied_share": 1.0,
    }
