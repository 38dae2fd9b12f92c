"""The match of the MRIs with the sweep: support points, their scores, and the checks that refuse a poor match."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from deepaction.errors import NoMatch
from deepaction.geometry.transform import transform_points
from deepaction.geometry.volume import Volume
from deepaction.registration.actor import BLOCK_RADIUS
from deepaction.registration.alignment import Alignment, Sweep, part_within
from deepaction.registration.descriptor_network import DescriptorNetworks
from deepaction.registration.descriptors import DESCRIPTOR_MM, FeatureMap, self_similarity
from deepaction.registration.model import ShiftModel
from deepaction.registration.resampling import ResampledImage
from deepaction.registration.search import REACH_MM, SECOND_PEAK_MM, Placement, ScoreTables, score_tables

NEIGHBOURS = 8
_TABLE_RADIUS = 5
_SELF_SIMILARITY_SHARE = 2 / 3
_SIMILAR_MARGINS = 0.5  # a true pair may also match when swapped, but with less than this share of the margin
_MIDDLE_MM = 25


@dataclass(frozen=True, eq=False)
class Match:
    """All that the agent sees of the images: scores at support points, about 8 mm apart throughout the sweep."""

    sweep: ResampledImage
    mri_coverage: Sequence[Volume]  # for each MRI, 1 where it has data within reach of the sweep
    placement: Placement
    placed: np.ndarray  # (N, 3) the support points in the ultrasound, under the placement
    tables: np.ndarray  # (N, side, side, side) each point's score, by its offset from there
    sources: np.ndarray  # (2 x MRIs, N, side, side, side) what `tables` mixes: learned scores and self-similarity
    neighbours: np.ndarray  # (N, k) the nearest support points

    @classmethod
    def of(cls, sweep: Sweep, alignments: Sequence[Alignment]) -> "Match":
        """Score all MRIs around the placement with the largest peak margin."""
        placement = max((alignment.placement for alignment in alignments), key=lambda placement: placement.peak_margin)
        margin = _TABLE_RADIUS * DESCRIPTOR_MM
        origin, size = sweep.origin - margin, np.array(sweep.image.shape[::-1]) + 2 * margin
        sweep_similarity = FeatureMap.of(sweep.image, sweep.origin, self_similarity)
        sources = []
        for alignment in alignments:
            around = alignment.features.around(sweep.features, _TABLE_RADIUS, placement.ultrasound_to_mri)
            learned = _near_tables(sweep.features, around)
            mri_similarity = FeatureMap.of(alignment.placed(placement).cube(origin, size), origin, self_similarity)
            fine = _near_tables(sweep_similarity, mri_similarity.values).scores
            sources += [learned.scores, fine * (_spread(learned.scores) / _spread(fine))]
        # The tables are indexed by offset in the MRI. The point's offset in the ultrasound has the opposite sign.
        scores = np.stack([source[:, ::-1, ::-1, ::-1] for source in sources])
        # The learned scores have the wider capture range, and self-similarity is more precise near the peak.
        tables = (1 - _SELF_SIMILARITY_SHARE) * scores[::2].mean(0) + _SELF_SIMILARITY_SHARE * scores[1::2].mean(0)
        nearest = KDTree(learned.centres).query(learned.centres, min(NEIGHBOURS, len(tables)))[1]
        coverage = [alignment.resampled.coverage() for alignment in alignments]
        return cls(
            sweep.resampled, coverage, placement, learned.centres, tables, scores, nearest.reshape(len(tables), -1)
        )

    @property
    def anchors(self) -> np.ndarray:
        """(N, 3) the support points in the MRI."""
        return transform_points(self.placement.ultrasound_to_mri, self.placed)

    def has_data_at(self, in_mri: np.ndarray, in_ultrasound: np.ndarray) -> np.ndarray:
        """(N,) whether the sweep and an MRI both have data at points, given by their (N, 3) places in each."""
        covered = [
            map_coordinates(mri.array, transform_points(mri.ras_to_ijk, in_mri).T[::-1], order=0, mode="grid-constant")
            for mri in self.mri_coverage
        ]
        return np.any(covered, axis=0) & self.sweep.holds(in_ultrasound)

    def observe(self, offsets: np.ndarray) -> np.ndarray:
        """The observation o_t: (N, 343) scores, 2 mm apart, around points that lie at (N, 3) mm from `placed`."""
        nodes = np.arange(-_TABLE_RADIUS, _TABLE_RADIUS + 1, dtype=np.float32)
        lines = offsets.astype(np.float32).T[..., None] / DESCRIPTOR_MM + nodes[np.abs(nodes) <= BLOCK_RADIUS]
        i, j, k = _cubic_weights(lines.clip(-_TABLE_RADIUS, _TABLE_RADIUS) - nodes[:, None, None, None])
        scores = self.tables
        for weights in k, j, i:  # each product interpolates the first axis, and makes it the last
            scores = scores.reshape(len(scores), len(nodes), -1).swapaxes(1, 2) @ weights
        return scores.reshape(len(scores), -1)


def match_images(descriptors: DescriptorNetworks, mri: Volume, ultrasound: Volume) -> Match:
    """The match of one MRI, however weak it is. For training; `trusted_match` also checks it."""
    sweep = Sweep.of(descriptors, ultrasound)
    return Match.of(sweep, [Alignment.of(descriptors, mri, sweep)])


def _near_tables(sweep: FeatureMap, around: np.ndarray) -> ScoreTables:
    return score_tables(sweep, around, -_TABLE_RADIUS, _TABLE_RADIUS, cube=4, stride=1)


def _cubic_weights(distances: np.ndarray) -> np.ndarray:
    """(nodes, 3, N, places) -> (3, N, nodes, places) Catmull-Rom weights. Linear ones would bias peaks to a node."""
    d = np.abs(distances).clip(0, 2)
    weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    return np.moveaxis(weights / weights.sum(0), 0, 2)


def _spread(tables: np.ndarray) -> float:
    return float(tables.std((1, 2, 3)).mean()) + 1e-9


def trusted_match(model: ShiftModel, mris: Sequence[Volume], ultrasound: Volume) -> Match:
    """The match of all MRIs. Raises NoMatch unless one matches clearly, and the others fit best at the same place."""
    sweep, alignments = Sweep.of(model.descriptors, ultrasound), []
    for number, mri in enumerate(mris, 1):
        try:
            alignments.append(Alignment.of(model.descriptors, mri, sweep))
            _require_two_modalities(model, alignments[-1], sweep, mri, ultrasound)
        except NoMatch as refusal:
            raise NoMatch(f"MRI {number}: {refusal}" if len(mris) > 1 else str(refusal)) from None
    match = Match.of(sweep, alignments)
    if (strength := model.spec.calibration.confidence(match.placement.peak_margin)) < 1:
        raise NoMatch(
            f"The match is not to be trusted: no fit within {REACH_MM} mm stands out (the best has "
            f"{np.floor(100 * strength):.0f} % of the strength needed). Check that both images are of "
            "this patient, not swapped or mirrored, and that the sweep shows sulci."
        )
    for number, alignment in enumerate(alignments, 1):
        own = transform_points(alignment.placement.ultrasound_to_mri, match.placed)
        if (apart := np.linalg.norm(own - match.anchors, axis=1).mean()) > SECOND_PEAK_MM / 2:
            raise NoMatch(
                f"The MRIs disagree: MRI {number} fits the sweep {apart:.0f} mm from where the clearest one does. "
                "Check that it is of this patient and registered to the others, or leave it out."
            )
    return match


def _require_two_modalities(
    model: ShiftModel, alignment: Alignment, sweep: Sweep, mri: Volume, ultrasound: Volume
) -> None:
    """Refuse images that are swapped or of one modality. The reverse search is slow, so it runs only if in doubt."""
    minimum, peak_margin = model.spec.calibration.min_peak_margin, alignment.placement.peak_margin
    forwards, backwards = alignment.agreements(model.descriptors, sweep)
    if peak_margin >= minimum and backwards <= 0.8 * forwards:
        return
    reverse = peak_margin_of(model, mri=ultrasound, ultrasound=mri)
    if peak_margin >= minimum and abs(backwards - forwards) < 0.1 * forwards:
        margins = (peak_margin, reverse) if reverse else _central_margins(model, alignment.placement, mri, ultrasound)
        if min(margins) >= max(minimum, _SIMILAR_MARGINS * max(margins)):
            raise NoMatch(
                "The two images seem to be of the same kind: they match well either way round. "
                "Give one MRI and one ultrasound sweep."
            )
    if reverse >= max(minimum, peak_margin):
        raise NoMatch("The MRI and the ultrasound are swapped: they match the other way round.")


def peak_margin_of(model: ShiftModel, mri: Volume, ultrasound: Volume) -> float:
    """The peak margin of the best rigid fit; 0 if the images cannot be compared."""
    try:
        return Alignment.of(model.descriptors, mri, Sweep.of(model.descriptors, ultrasound)).placement.peak_margin
    except NoMatch:
        return 0.0


def _central_margins(model: ShiftModel, placement: Placement, mri: Volume, ultrasound: Volume) -> tuple[float, float]:
    """The peak margins either way round, on a small central box: a whole head is too large to pass as a sweep."""
    middles = transform_points(placement.ultrasound_to_mri, placement.centre), placement.centre
    a, b = (
        part_within(image, middle - _MIDDLE_MM, middle + _MIDDLE_MM)
        for image, middle in zip((mri, ultrasound), middles, strict=True)
    )
    return peak_margin_of(model, mri=a, ultrasound=b), peak_margin_of(model, mri=b, ultrasound=a)
