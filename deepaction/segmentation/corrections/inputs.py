"""What the refiner sees of a scan, a segment and the prompts, on one patch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepaction.episode import Prompt
from deepaction.segmentation.corrections.patch import Patch

CHANNELS, CONDITIONS = 8, 5
GUIDES = 4  # the first channels, which also reach the output directly and give it sharp edges
WINDOW = (-125.0, 275.0)
_OUT_OF_VIEW = -2.5


class Request(NamedTuple):
    """One prompt, as it applies to the segment as it stands."""

    points: np.ndarray  # (N, 3) RAS mm
    inside: bool  # whether it adds voxels or removes them
    is_boundary: bool = False  # its point lies on the true boundary, and not within the error
    earlier: Sequence[Prompt] = ()


def compressed(values: np.ndarray) -> np.ndarray:
    """Hounsfield units, with bone clamped, and air kept just darker than fat. NaN counts as air."""
    values = np.fmin(np.fmax(values, -1000), WINDOW[1])
    return np.maximum(values, WINDOW[0] + (values - WINDOW[0]) / 8)


def refiner_inputs(
    patch: Patch, image: np.ndarray, mask: np.ndarray, request: Request, volume_ml: float, is_ct: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (K, J, I, CHANNELS) image and the (CONDITIONS,) numbers. They are alike for adding and for removing.

    Args:
        patch: The cells that `image` and `mask` hold.
        image: `compressed` values.
        mask: The share of each cell that is in the segment.
        request: The prompt.
        volume_ml: Of the whole segment.
        is_ct: Whether the values are true Hounsfield units.
    """
    cell_mm, sign = float(patch.cell_mm.mean()), 1 if request.inside else -1
    settled = mask if request.inside else 1 - mask
    distance = patch.distances_mm(request.points) / cell_mm
    clicked = float(np.median(image[distance < distance.min() + 1.2]))
    in_segment = image[::2, ::2, ::2][mask[::2, ::2, ::2] > 0.7]
    organ = float(np.median(in_segment)) if len(in_segment) else clicked
    depth = float(distance[settled > 0.5].min(initial=12))
    near = _falling(distance / 1.5)
    channels = [
        2 * settled - 1,
        np.tanh((image - organ) / 60),
        2 * _falling((image - clicked) / 25) - 0.7,
        np.where(patch.in_view, (image - 50) / 130, np.float32(_OUT_OF_VIEW)),
        2 * near * (-1 if request.is_boundary else 1),
        1.5 - np.minimum(distance, 24) / 8,
        2 * _falling(np.square(distance / (depth + 0.5))) * (not request.is_boundary),
        2 * sign * (_nearness(patch, request.earlier, True) - _nearness(patch, request.earlier, False)),
    ]
    size = np.log(volume_ml + 1) / 3 - np.log(cell_mm)
    conditions = [sign, np.log(cell_mm / 2.5) * 2, np.log(patch.grid.spacing.max() / cell_mm), size - 1, 2 * is_ct - 1]
    return np.stack(channels, axis=-1, dtype=np.float32), np.array(conditions, np.float32)


def points_marked(prompts: Sequence[Prompt], inside: bool) -> np.ndarray:
    """(N, 3) the points of all Includes, or of all Excludes."""
    return np.concatenate([np.empty((0, 3)), *(prompt.points for prompt in prompts if prompt.inside == inside)])


def _nearness(patch: Patch, prompts: Sequence[Prompt], inside: bool) -> np.ndarray:
    return _falling(patch.distances_mm(points_marked(prompts, inside)) / (2 * float(patch.cell_mm.mean())))


def _falling(x: np.ndarray) -> np.ndarray:
    """1 at 0, a half at 1, and 0 far away."""
    return 1 / (1 + np.square(x))
