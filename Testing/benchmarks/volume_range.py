"""The 95 % range of a volume: its constants, from the validation patients, and how often it holds the truth."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.hard_cases import cases_of, seeded
from benchmarks.patients import attempt, read, run_studies
from deepaction.segmentation.measurements import volume_ml, volume_range_ml

DEGRADED_PER_ORGAN = {"liver": 8, "spleen": 4, "right_kidney": 4, "left_kidney": 4}


class Row(NamedTuple):
    scan: str
    modality: str
    organ: str
    is_degraded: bool
    true_ml: float
    volume_ml: float
    expected_dice: float
    flags: tuple[str, ...]


def rows_of(group):
    rng = seeded()
    for modality in ("ct", "mr"):
        for one in read(modality, group):
            found = getattr(attempt(one.scan, one.organs), "organs", {})
            results = [(organ, False, one.mask(organ), result) for organ, result in found.items()]
            for organ in one.organs:
                cases = cases_of(one, organ, rng)
                for scan, label in (cases.at_random(rng) for _ in range(DEGRADED_PER_ORGAN[organ])):
                    if result := getattr(attempt(scan, [organ]), "organs", {}).get(organ):
                        results.append((organ, True, label, result))
            for organ, is_degraded, label, result in results:
                figures = volume_ml(label), result.volume_ml, result.expected_dice, result.flags
                yield Row(one.name, modality, organ, is_degraded, *figures)


def constants(group):
    """For `measurements.py`. Run it with --group validation."""
    print_constants([*rows_of(group)])


def print_constants(rows):
    for is_flagged in False, True:
        part = [row for row in rows if ("check this" in row.flags) == is_flagged]
        ratios = (max(row.true_ml / row.volume_ml, row.volume_ml / row.true_ml) for row in part)
        misses = sorted((ratio - 1) / (1 - row.expected_dice / 100) for ratio, row in zip(ratios, part, strict=True))
        rank = min(math.ceil(0.95 * (len(misses) + 1)), len(misses))  # split conformal prediction
        print(f"{'flagged' if is_flagged else 'not flagged'}: {misses[rank - 1]:.2f} from {len(misses)} results")


def coverage(group):
    parts = defaultdict(list)
    for row in rows_of(group):
        low, high = volume_range_ml(row.volume_ml, row.expected_dice, row.flags)
        kind = "degraded" if row.is_degraded else "as they are"
        for name in kind, f"{kind}, {row.modality}", f"{kind}, {'liver' if row.organ == 'liver' else 'other organs'}":
            parts[name].append(
                (low <= row.true_ml <= high, (high - low) / 2, abs(row.true_ml - row.volume_ml), row.volume_ml)
            )
    for name, table in sorted(parts.items()):
        held, half_width, error, volume = np.transpose(table)
        print(
            f"{name}: {held.sum():.0f} of {len(held)} held; median half-width {np.median(half_width / volume):.1%},"
            f" median error {np.median(error / volume):.1%}"
        )


if __name__ == "__main__":
    run_studies(__doc__, constants, coverage)
