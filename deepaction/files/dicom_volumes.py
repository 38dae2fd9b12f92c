"""Sorting the parallel slices of one DICOM series into volumes, and reading each onto a regular grid.

A pass is one acquisition along the patient. Passes over the same range (phases, echoes, b-values) are separate
volumes. Passes that continue one another (stations) are one volume. A slice that was saved twice counts once.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby, pairwise, takewhile

import numpy as np

from deepaction.errors import InputError
from deepaction.files.dicom_slices import ORDER_TAGS, PASS_TAGS, Slice, pixels_of, same_pixels
from deepaction.files.scan_checks import require_room_for
from deepaction.geometry.regrid import even_slices
from deepaction.geometry.transform import LPS_TO_RAS, affine
from deepaction.geometry.volume import Volume

Stack = list[Slice]

MIN_SLICES = 3
_MAX_STATION_OVERLAP_MM = 100.0  # stations overlap by less; passes that share more may each hold a whole organ
# Overlapping slices differ clearly if more than this share of their blocks differs by more than the HU or, in MRI,
# the share of the slice's range.
_MAX_DIFFERING_BLOCKS, _PHASE_DIFFERENCE_HU, _PHASE_DIFFERENCE_SHARE = 0.04, 25, 0.1
_BLOCKS_PER_SIDE = 16
_JITTER = 0.2  # of the gap between slices: positions are often rounded
SAME_PLACE_MM = 0.02
_MAX_GAP_MM = 12.0  # the widest that is interpolated; one missing slice always is


def volumes_in(slices: Stack) -> list[Stack]:
    """The volumes, in the order of their tags, or else of acquisition. Each one's slices are sorted by height."""
    stack = _without_copies(_by_height(slices))
    if not _is_3d(stack) or _is_single_layer(stack):
        return [stack]
    for passes in _possible_passes(stack):
        # A tag may also change from slice to slice, or be shuffled by an anonymiser.
        if _any_overlap(passes) and sum(len(one) for one in passes if _is_3d(one)) >= 0.75 * len(stack):
            volumes = list(filter(_is_3d, _joined(_chained([part for one in passes for part in volumes_in(one)]))))
            # Split an evenly spaced stack only if that gives several volumes that are evenly spaced too.
            if not _is_even(stack) or (len(volumes) > 1 and all(map(_is_even, volumes))):
                return volumes
    return [stack]


def grouped(slices: Stack, key: Callable[[Slice], Hashable]) -> list[Stack]:
    """The slices that share a key, with the groups in the keys' natural order."""
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return [groups[name] for name in sorted(groups, key=lambda name: _counting_order(str(name)))]


def _counting_order(name: str) -> tuple[float, str]:
    """Phase 2 comes before phase 10."""
    return (float(name) if name.replace(".", "", 1).isdecimal() else np.inf), name


def _by_height(slices: Stack) -> Stack:
    return sorted(slices, key=lambda one: one.height)


def _places(stack: Stack) -> list[Stack]:
    """The slices at each height."""
    starts = np.flatnonzero(np.diff(heights_of(stack), prepend=-np.inf) >= SAME_PLACE_MM)
    return [stack[start:stop] for start, stop in pairwise([*starts, len(stack)])]


def _is_3d(slices: Stack) -> bool:
    return len(_places(_by_height(slices))) >= MIN_SLICES


def _without_copies(stack: Stack) -> Stack:
    """Drop repeated slices. Blank slices of two volumes are equal too, so tags must match unless all are equal."""
    places = [sorted(place, key=lambda one: _order(one, "InstanceNumber")) for place in _places(stack)]
    if all(same_pixels(place[0], other) for place in places for other in place[1:]):
        return [place[0] for place in places]
    alike = [group for place in places for group in grouped(place, lambda one: one.acquisition)]
    return [one for first, *rest in alike for one in (first, *(s for s in rest if not same_pixels(first, s)))]


def _is_even(stack: Stack) -> bool:
    """Each slice has a place of its own, and nearly all gaps are alike."""
    gaps = np.diff(heights_of(stack))
    return bool(gaps.min() >= SAME_PLACE_MM and np.isclose(gaps, np.median(gaps), rtol=0.2).mean() > 0.85)


def _is_single_layer(stack: Stack) -> bool:
    """Even, and no closer than the header says. An MRI takes such slices in several interleaved passes."""
    return bool(0 < 0.9 * stack[0].stated_gap <= np.diff(heights_of(stack)).min()) and _is_even(stack)


def _possible_passes(stack: Stack) -> Iterator[list[Stack]]:
    """Each way in which one tag splits the stack into passes."""
    for tag in PASS_TAGS:
        yield grouped(stack, lambda one: one.tags[tag])  # noqa: B023
    for tag in ORDER_TAGS:
        order = {one: _order(one, tag) for one in stack}
        places = [sorted(place, key=order.__getitem__) for place in _places(stack)]
        if len(set(order.values())) > 1 and all(order[a] != order[b] for at in places for a, b in pairwise(at)):
            sequence = sorted(stack, key=order.__getitem__)
            yield _repetitions(sequence, places) or _runs([[*tied] for _, tied in groupby(sequence, order.get)])


def _order(one: Slice, tag: str) -> tuple[object, ...]:
    return _counting_order(one.tags[tag]), _counting_order(one.tags["InstanceNumber"]), one.frame or 0


def _repetitions(sequence: Stack, places: list[Stack]) -> list[Stack]:
    """The first slices of all places, the second and so on, if each stretch was repeated before the next was begun."""
    count = len(places[0])
    if count == 1 or any(len(place) != count for place in places):
        return []
    index = {one: (at, rank) for at, place in enumerate(places) for rank, one in enumerate(place)}
    stretches = [{index[one][0] for one in run} for _, run in groupby(sequence, lambda one: index[one][1])]
    is_ordered = all(stretch == stretches[n - n % count] for n, stretch in enumerate(stretches))
    return [list(volume) for volume in zip(*places, strict=True)] if is_ordered else []


def _runs(moments: list[Stack]) -> list[Stack]:
    """Stretches over which the table advances by equal steps. Several slices may have the same time."""
    steps = np.diff([heights_of(slices).mean() for slices in moments])
    starts, pace = [0], 0.0
    for k, step in enumerate(steps):
        pace = pace or min(steps[k : k + 2], key=abs)
        if not any(abs(step - count * pace) < 0.3 * abs(pace) for count in (1, 2, 3)):  # slices may be missing
            starts.append(k + 1)
            pace = 0.0
    return [list(chain(*moments[start:stop])) for start, stop in pairwise([*starts, len(moments)])]


def _any_overlap(passes: list[Stack]) -> bool:
    ranges = sorted((heights.min(), heights.max()) for heights in map(heights_of, passes))
    return any(low < high + SAME_PLACE_MM for (_, high), (low, _) in pairwise(ranges))


def _chained(passes: list[Stack]) -> list[Stack]:
    """Join each pass that goes on where the last one ended, as the rotations of a CT do."""
    chains = passes[:1]
    for n, (before, one) in enumerate(pairwise(passes), 1):
        # Where each station is repeated before the table moves on, the last pass and this one are of different volumes.
        is_between_repeats = n > 1 and _repeat_count(passes[n - 2 : n]) > 1 and _repeat_count(passes[n : n + 2]) > 1
        if not is_between_repeats and _adjoins(before, one) and (both := _continued(chains[-1], one)):
            chains[-1] = both
        else:
            chains.append(one)
    return chains


def _adjoins(before: Stack, after: Stack) -> bool:
    """With one missing slice between them at most."""
    both = _continued(before, after)
    return both is not None and bool((gaps := np.diff(heights_of(both))).max() < 2.2 * np.median(gaps))


def _joined(passes: list[Stack]) -> list[Stack]:
    """A pass continues the latest volume that it can. N passes over one station continue the latest N, in order."""
    volumes: list[Stack] = []
    for n, one in enumerate(passes):
        options = [(at, both) for at, volume in enumerate(volumes) if (both := _continued(volume, one))]
        if options:
            at, both = options[-_repeat_count(passes[n:]) :][0]
            volumes[at] = both
        else:
            volumes.append(one)
    return volumes


def _repeat_count(passes: list[Stack]) -> int:
    """How many passes in a row cover the first one's stretch, itself included."""
    return len(list(takewhile(lambda later: _covered(later, passes[0]).mean() > 0.5, passes)))


def _continued(volume: Stack, addition: Stack) -> Stack | None:
    """Both as one volume, if they make one. Where they overlap, the earlier slices stay."""
    covered = _covered(addition, volume)
    if covered.mean() > 0.5 or _covered(volume, addition).mean() > 0.5:
        both = _by_height(volume + addition)
        if not _is_single_layer(both):
            return None
    elif covered.any() and np.ptp(heights_of(addition)[covered]) > _MAX_STATION_OVERLAP_MM:
        return None
    else:
        both, heights = list(volume), heights_of(volume)
        for one, is_covered in zip(addition, covered, strict=True):
            if is_covered:
                at = int(np.abs(heights - one.height).argmin())
                both[at] = replace(both[at], overlapped=(*both[at].overlapped, one))
            else:
                both.append(one)
        both = _by_height(both)
    try:
        even_count(both)
    except InputError:  # far apart, or side by side
        return None
    return both


def _covered(slices: Stack, by: Stack) -> np.ndarray:
    """Whether each of `slices` lies among those of `by`, and not beyond them or where one is missing."""
    heights = heights_of(by)
    reach = max(0.6 * np.median(np.diff(heights)) if len(by) > 1 else 0, SAME_PLACE_MM)
    return np.abs(heights_of(slices)[:, None] - heights).min(axis=1) < reach


def read_stack(stack: list[Slice]) -> Volume:
    """The volume of slices that are sorted by height. Uneven slices are resampled, with a notice."""
    first, last, heights, count = stack[0], stack[-1], heights_of(stack), even_count(stack)
    require_room_for((*first.shape[::-1], max(count or 0, len(stack))))
    voxels, notices = _voxels(stack), []
    if count:
        voxels, gaps = even_slices(voxels, heights, count), np.diff(heights)
        notices.append(
            f"Slices are missing or unevenly spaced, from {gaps.min():.3g} to {gaps.max():.3g} mm apart. "
            f"The scan was resampled to {count} even slices, and the result is on those."
        )
    if differing := _differing_overlap(stack):
        notices.append(
            f"Two acquisitions overlap and were joined, but {differing} of their shared slices differ clearly: "
            "they may be different contrast phases or breath-holds. To segment one of them, export it alone."
        )
    step = (last.position - first.position) / (len(voxels) - 1)  # with gantry tilt, not along the slices' normal
    ijk_to_lps = affine(np.column_stack([*first.axes, step]), first.position)
    return Volume(voxels, LPS_TO_RAS @ ijk_to_lps, notices=tuple(notices))


def _differing_overlap(stack: list[Slice]) -> int:
    """How many slices differ clearly from a slice of another station that was left out at their position."""
    pairs = [(one, other) for one in stack for other in one.overlapped]
    kept, left_out = (pixels_of([pair[side] for pair in pairs]) for side in (0, 1))
    differing = 0
    with suppress(InputError):  # a slice that was left out may be damaged without harm
        for a, b in zip(kept, left_out, strict=True):
            differing += _differ_clearly(a.astype(np.float32), b.astype(np.float32), stack[0].tags["Modality"] == "CT")
    return differing


def _differ_clearly(a: np.ndarray, b: np.ndarray, is_ct: bool) -> bool:
    """Whether whole regions differ in intensity. Each block's median ignores noise and slightly shifted edges."""
    side = max(min(a.shape) // _BLOCKS_PER_SIDE, 1)
    rows, columns = a.shape[0] // side, a.shape[1] // side
    blocks = (a - b)[: rows * side, : columns * side].reshape(rows, side, columns, side)
    limit = _PHASE_DIFFERENCE_HU if is_ct else _PHASE_DIFFERENCE_SHARE * np.ptp(np.percentile(a, [1, 99]))
    return bool(np.mean(np.abs(np.median(blocks, axis=(1, 3))) > limit) > _MAX_DIFFERING_BLOCKS)


def heights_of(slices: list[Slice]) -> np.ndarray:
    return np.array([one.height for one in slices])


def even_count(stack: list[Slice]) -> int | None:
    """How many even slices to resample to; None if they are even already. Raises InputError if they are no volume."""
    heights = heights_of(stack)
    gaps = np.diff(heights)
    if gaps.min() < SAME_PLACE_MM:
        raise InputError("several slices lie at the same place, and nothing tells them apart. Export one phase alone.")
    _require_one_line(stack, heights)
    if np.abs(heights - np.linspace(heights[0], heights[-1], len(heights))).max() < _JITTER * gaps.mean():
        return None
    in_pairs = gaps[1:-1] < np.minimum(0.7 * np.minimum(gaps[:-2], gaps[2:]), 0.6 * (stack[0].stated_gap or np.inf))
    if in_pairs.sum() >= max(3, len(gaps) / 10):
        raise InputError("two sets of slices lie between each other, and nothing tells them apart. Export one alone.")
    usual, fine = np.percentile(gaps, [75, 25], method="lower")
    if gaps.max() > max(_MAX_GAP_MM, 2.2 * usual):
        raise InputError(f"too many slices are missing: there is a gap of {gaps.max():.3g} mm. Export it again.")
    # Only a gap near a multiple of the fine ones gets more slices, so that jitter alone leaves their number as it is.
    steps = np.floor(gaps / max(fine, usual / 8) + 0.25)
    return int(np.maximum(steps, 1).sum()) + 1


def _require_one_line(stack: list[Slice], heights: np.ndarray) -> None:
    offsets = np.array([one.position for one in stack]) - stack[0].position
    along = (heights - heights[0]) / np.ptp(heights)
    off_line = np.linalg.norm(offsets - along[:, None] * offsets[-1], axis=1).max()
    if off_line > max(1.0, np.linalg.norm(stack[0].axes[0])):
        raise InputError(
            f"its slices are shifted against one another, by up to {off_line:.3g} mm. Resample the series."
        )


def _voxels(stack: list[Slice]) -> np.ndarray:
    """As int16 if every value fits, as in nearly all CTs and MRIs, and else as float32."""
    voxels: np.ndarray | None = None
    for k, values in enumerate(pixels_of(stack)):
        if voxels is None:  # only now is it known that the files hold what they claim
            voxels = np.empty((len(stack), *values.shape), np.int16)
        with np.errstate(invalid="ignore"):
            voxels[k] = values
            if voxels.dtype == np.int16 and not np.array_equal(voxels[k], values):
                voxels = voxels.astype(np.float32)
                voxels[k] = values
    assert voxels is not None
    return voxels
