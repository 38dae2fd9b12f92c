"""The free-form layer: the edits of all prompts, laid over the voxels of a mesh."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from deepaction.episode import Edit, Pin, Prompt
from deepaction.geometry.crops import covering, holds, voxels_at
from deepaction.geometry.masks import overlap, uncropped
from deepaction.geometry.volume import Volume


def edited(mask: Volume, edits: Sequence[Edit]) -> Volume:
    """A copy of the mask with the edits made in turn, on a crop that is large enough."""
    result = uncropped(mask, covering([mask, *(edit.voxels for edit in edits if edit.inside)]))
    for edit in edits:
        changed, target = overlap(edit.voxels, result)
        target[changed.view(bool)] = edit.inside
    return result


def separate(masks: Sequence[Volume], bases: Sequence[Volume], prompts: Sequence[Sequence[Prompt]]) -> None:
    """Clear each voxel in all masks but one. A mask keeps the points it included, and then what its edits added.

    `bases` are the masks before their edits, and `prompts` those of each.
    """
    for first, second in combinations(range(len(masks)), 2):
        ours, theirs = overlap(masks[first], masks[second])
        if not (ours & theirs).any():
            continue
        was_ours, was_theirs = (uncropped(bases[n], masks[first]).array for n in (first, second))
        to_second = Volume((was_ours > was_theirs).view(np.uint8), masks[first].ijk_to_ras)
        for number in first, second:
            for prompt in (one for one in prompts[number] if one.inside):
                to_second.array[voxels_at(prompt.points, to_second)[1]] = number == second
        ours &= ~(overlap(to_second, masks[second])[0] & theirs)
        theirs &= ~ours


def agreeing(prompts: Iterable[Prompt], mask: Volume) -> tuple[Prompt, ...]:
    """The prompts without those of their points that the mask contradicts."""
    return _thinned((prompt, holds(mask, prompt.points) == prompt.inside) for prompt in prompts)


def not_overruled(earlier: Iterable[Prompt], prompt: Prompt, scan: Volume) -> tuple[Prompt, ...]:
    """The earlier prompts without their points in voxels of which `prompt` says the opposite."""

    def voxels(points: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(voxels_at(points, scan)[1], scan.array.shape)

    marked = voxels(prompt.points)
    return _thinned((one, ~np.isin(voxels(one.points), marked) | (one.inside == prompt.inside)) for one in earlier)


def not_covered(pins: Iterable[Pin], prompt: Prompt, within_mm: float) -> tuple[Pin, ...]:
    """The boundary points that the prompt does not mark."""
    return tuple(pin for pin in pins if np.linalg.norm(prompt.points - pin.position, axis=1).min() > within_mm)


def _thinned(prompts: Iterable[tuple[Prompt, np.ndarray]]) -> tuple[Prompt, ...]:
    return tuple(one if kept.all() else Prompt.of(one.points[kept], one.inside) for one, kept in prompts if kept.any())
