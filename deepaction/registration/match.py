"""All that the agent knows of the images: support points, and their match scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.alignment import Alignment, Sweep
from deepaction.registration.descriptors import DESCRIPTOR_MM, Descriptors
from deepaction.registration.picture import Picture
from deepaction.registration.scores import Described, score_tables
from deepaction.registration.search import Placement
from deepaction.registration.self_similarity import self_similarity

BLOCK_RADIUS = 3  # a point observes 7 x 7 x 7 scores
NEIGHBOURS = 8
_TABLE_RADIUS = 5
_SELF_SIMILARITY_SHARE = 2 / 3


@dataclass(frozen=True, eq=False)
class Match:
    """Support points lie about 8 mm apart throughout the sweep."""

    sweep: Picture
    mri_coverage: Sequence[Volume]  # for each MRI, 1 where it has data within reach of the sweep
    placement: Placement
    placed: np.ndarray  # (N, 3) the support points in the ultrasound, under the placement
    tables: torch.Tensor  # (N, side, side, side) each point's score, by its offset from there
    sources: torch.Tensor  # (2 x MRIs, N, side, side, side) what `tables` mixes: learned scores and self-similarity
    neighbours: torch.Tensor  # (N, k) the nearest support points

    @classmethod
    def of(cls, sweep: Sweep, alignments: Sequence[Alignment]) -> "Match":
        """All MRIs are scored around the placement that stands out most."""
        placement = max((alignment.placement for alignment in alignments), key=lambda placement: placement.lead)
        margin = _TABLE_RADIUS * DESCRIPTOR_MM
        origin, size = sweep.origin - margin, np.array(sweep.image.shape[::-1]) + 2 * margin
        fine_sweep = Described.of(sweep.image, sweep.origin, self_similarity)
        sources = []
        for alignment in alignments:
            around = alignment.described.around(sweep.described, _TABLE_RADIUS, placement.ultrasound_to_mri)
            learned = score_tables(sweep.described, around, cube=4, stride=1)
            fine_mri = Described.of(alignment.placed(placement).cube(origin, size), origin, self_similarity)
            fine = score_tables(fine_sweep, fine_mri.values, cube=4, stride=1).scores
            sources += [learned.scores, fine * (_spread(learned.scores) / _spread(fine))]
        # To look further one way in the MRI is to move the MRI's point the other way in the ultrasound.
        scores = torch.stack(sources).flip(2, 3, 4)
        # The learned scores find the place, and self-similarity is the more exact once there. Their errors differ.
        tables = torch.lerp(scores[::2].mean(0), scores[1::2].mean(0), _SELF_SIMILARITY_SHARE)
        nearest = KDTree(learned.centres).query(learned.centres, min(NEIGHBOURS, len(tables)))[1]
        coverage = [alignment.picture.coverage() for alignment in alignments]
        neighbours = torch.from_numpy(nearest).to(tables.device)
        return cls(sweep.picture, coverage, placement, learned.centres, tables, scores, neighbours)

    @property
    def anchors(self) -> np.ndarray:
        """(N, 3) the support points in the MRI."""
        return transform_points(self.placement.ultrasound_to_mri, self.placed)

    def backs(self, in_mri: np.ndarray, in_ultrasound: np.ndarray) -> np.ndarray:
        """Whether the sweep and an MRI have data at each of N points, given by its (N, 3) place in either."""
        covered = [
            map_coordinates(mri.array, transform_points(mri.ras_to_ijk, in_mri).T[::-1], order=0, mode="grid-constant")
            for mri in self.mri_coverage
        ]
        return np.any(covered, axis=0) & self.sweep.holds(in_ultrasound)

    def observe(self, offsets: torch.Tensor) -> torch.Tensor:
        """The observation o_t: (N, 343) scores, 2 mm apart, around points that lie at (N, 3) mm from `placed`."""
        nodes = torch.arange(-_TABLE_RADIUS, _TABLE_RADIUS + 1, device=offsets.device)
        lines = offsets.T[..., None] / DESCRIPTOR_MM + nodes[nodes.abs() <= BLOCK_RADIUS]
        i, j, k = _cubic_weights(lines.clamp(-_TABLE_RADIUS, _TABLE_RADIUS)[..., None] - nodes)
        along_k = (k @ self.tables.flatten(2)).unflatten(2, (len(nodes), -1))
        return torch.einsum("ncji,nbj,nai->ncba", along_k, j, i).flatten(1)


@torch.no_grad()
def match_images(descriptors: Descriptors, mri: Volume, ultrasound: Volume) -> Match:
    """The match of one MRI, however weak it is."""
    sweep = Sweep.of(descriptors, ultrasound)
    return Match.of(sweep, [Alignment.of(descriptors, mri, sweep)])


def _cubic_weights(distances: torch.Tensor) -> torch.Tensor:
    """Catmull-Rom, summing to 1 along the last axis. Linear weights would draw every peak towards a node."""
    d = distances.abs().clamp(max=2)
    weights = torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    return weights / weights.sum(-1, keepdim=True)


def _spread(tables: torch.Tensor) -> torch.Tensor:
    return tables.std((1, 2, 3)).mean() + 1e-9
