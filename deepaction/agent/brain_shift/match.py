"""All that the agent knows of a pair of images: support points, their match scores, and whether to trust them."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from deepaction.agent.brain_shift.descriptors import DESCRIPTOR_MM, Descriptors
from deepaction.agent.brain_shift.grids import block_offsets, sample_each
from deepaction.agent.brain_shift.picture import Picture
from deepaction.agent.brain_shift.scores import Described, score_tables
from deepaction.agent.brain_shift.search import REACH_MM, Placement, search
from deepaction.agent.brain_shift.self_similarity import self_similarity
from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume

BLOCK_RADIUS = 3  # a point observes 7 x 7 x 7 scores
NEIGHBOURS = 8
_TABLE_RADIUS = 5
_PROBE_MM = 40
_SELF_SIMILARITY_SHARE = 2 / 3
_LEAST_ML, _MOST_SWEEP_ML = 8, 1200
_POINT_ML = DESCRIPTOR_MM**3 / 1000


@dataclass(frozen=True, eq=False)
class Match:
    """Support points lie about 8 mm apart throughout the sweep."""

    sweep: Picture
    mri_coverage: Volume  # 1 where the MRI has data within reach of the sweep
    placement: Placement
    placed: np.ndarray  # (N, 3) the support points in the ultrasound, under the placement
    tables: torch.Tensor  # (N, side, side, side) each point's score, by its offset from there
    neighbours: torch.Tensor  # (N, k) the nearest support points
    may_be_swapped: bool  # the networks agree about as well when each is shown the other's image
    may_be_alike: bool  # and neither way is better, as with two images of one kind

    @property
    def anchors(self) -> np.ndarray:
        """(N, 3) the support points in the MRI."""
        return transform_points(self.placement.ultrasound_to_mri, self.placed)

    def backs(self, in_mri: np.ndarray, in_ultrasound: np.ndarray) -> np.ndarray:
        """Whether both images have data at each of N points, given by its (N, 3) place in either."""
        ijk = transform_points(self.mri_coverage.ras_to_ijk, in_mri)
        covered = map_coordinates(self.mri_coverage.array, ijk.T[::-1], order=0, mode="grid-constant")
        return (covered > 0) & self.sweep.holds(in_ultrasound)

    def observe(self, offsets: torch.Tensor) -> torch.Tensor:
        """The observation o_t: (N, 343) scores, 2 mm apart, around points that lie at (N, 3) mm from `placed`."""
        block = offsets[:, None] / DESCRIPTOR_MM + block_offsets(BLOCK_RADIUS, offsets.device) + _TABLE_RADIUS
        return sample_each(self.tables[:, None], block, "border")[:, 0]


@torch.no_grad()
def match_images(descriptors: Descriptors, mri: Volume, ultrasound: Volume) -> Match:
    """Raises NoMatch where there is nothing to compare. Whether the best fit is a good one is left to the caller."""
    device = descriptors.mri.enter.weight.device
    sweep = Picture.of(ultrasound, device)
    filled = sweep.data_points()
    ml = float(sweep.layers[1].sum()) * abs(np.linalg.det(sweep.ijk_to_ras)) / 1000
    if ml < _LEAST_ML or not len(filled):
        raise NoMatch(f"The ultrasound holds {ml:.0f} ml of data, and a match needs {_LEAST_ML}: give a wider sweep.")
    if ml > _MOST_SWEEP_ML:
        raise NoMatch(
            f"The ultrasound holds {ml:.0f} ml of data, far more than a sweep: "
            "the MRI and the ultrasound may be swapped, or the background may not be 0."
        )

    low, high = filled.min(0) - DESCRIPTOR_MM, filled.max(0) + DESCRIPTOR_MM
    nearby = part_within(mri, low - REACH_MM, high + REACH_MM)
    brain = Picture.of(nearby, device, part_of=mri)
    points = brain.data_points()
    points = points[((points > low - REACH_MM) & (points < high + REACH_MM)).all(axis=1)]
    if len(points) * _POINT_ML < 1:
        raise NoMatch(
            f"The images do not overlap: the MRI has no data within {REACH_MM} mm of the sweep. "
            "Both must be in the patient's coordinates, as the navigation system registered them."
        )
    image, origin = _box(sweep, low, high)
    seen = Described.of(image, origin, descriptors.ultrasound)
    if int(seen.known[::2, ::2, ::2].sum()) * 8 * _POINT_ML < _LEAST_ML / 2:
        raise NoMatch("The ultrasound is full of gaps: reconstruct the sweep with hole filling.")
    known = Described.of(*_box(brain, points.min(0), points.max(0) + DESCRIPTOR_MM), descriptors.mri)
    placement = search(seen, known)

    learned = score_tables(seen, known.around(seen, _TABLE_RADIUS, placement.ultrasound_to_mri), cube=4, stride=1)
    margin = _TABLE_RADIUS * DESCRIPTOR_MM
    placed = replace(brain, ijk_to_ras=np.linalg.inv(placement.ultrasound_to_mri) @ brain.ijk_to_ras)
    around = placed.cube(origin - margin, np.array(image.shape[::-1]) + 2 * margin)
    fine_sweep, fine_mri = (
        Described.of(image, origin, self_similarity),
        Described.of(around, origin - margin, self_similarity),
    )
    fine = score_tables(fine_sweep, fine_mri.values, cube=4, stride=1).scores
    # The learned scores find the place, and self-similarity is the more exact once there. Their errors differ.
    fine *= _spread(learned.scores) / _spread(fine)
    # To look further one way in the MRI is to move the MRI's point the other way in the ultrasound.
    scores = torch.lerp(learned.scores, fine, _SELF_SIMILARITY_SHARE).flip(1, 2, 3)
    neighbours = KDTree(learned.centres).query(learned.centres, min(NEIGHBOURS, len(scores)))[1]
    busiest = np.average(learned.centres, axis=0, weights=learned.energy.cpu().numpy() + 1e-9) - _PROBE_MM / 2
    a, b = (picture.cube(busiest, np.full(3, _PROBE_MM)) for picture in (placed, sweep))
    forwards, backwards = _agreement(descriptors, mri=a, sweep=b), _agreement(descriptors, mri=b, sweep=a)
    swapped, alike = backwards > 0.8 * forwards, abs(backwards - forwards) < 0.1 * forwards
    nearest = torch.from_numpy(neighbours).to(device)
    return Match(sweep, brain.coverage(), placement, learned.centres, scores, nearest, swapped, alike)


def _agreement(descriptors: Descriptors, mri: torch.Tensor, sweep: torch.Tensor) -> float:
    """The cosine between the descriptors of two aligned cubes."""
    a, b = Described.of(mri, np.zeros(3), descriptors.mri), Described.of(sweep, np.zeros(3), descriptors.ultrasound)
    return float(torch.cosine_similarity(a.values.flatten(), b.values.flatten(), dim=0))


def _spread(tables: torch.Tensor) -> torch.Tensor:
    return tables.std((1, 2, 3)).mean() + 1e-9


def _box(picture: Picture, low: np.ndarray, high: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
    """The image between two RAS corners, and its origin. All boxes lie on one lattice, so cropping changes little."""
    origin = np.floor(low / 4) * 4
    return picture.cube(origin, np.maximum(np.ceil((high - origin) / 4).astype(int), 1) * 4), origin


def part_within(volume: Volume, low: np.ndarray, high: np.ndarray) -> Volume:
    """A view that holds an RAS box, as far as the volume does; at least 2 voxels a side."""
    corners = transform_points(volume.ras_to_ijk, list(product(*zip(low, high, strict=True))))
    start = np.clip(np.floor(corners.min(0)) - 4, 0, volume.size - 2).astype(int)
    return volume.crop(start, np.clip(np.ceil(corners.max(0)) + 5, start + 2, volume.size).astype(int))
