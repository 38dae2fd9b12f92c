"""The agents' training samples: an augmented scan, its ground truth, and a mesh to start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.episode import Prompt, State
from deepaction.geometry.icosphere import icosphere, subdivided
from deepaction.segmentation.observation import LevelSpec
from deepaction.segmentation.preprocessing import filtered
from deepaction.segmentation.surface import Topology, length, topology
from deepaction.training.augmentation.appearance import crop_between, vary_organ, vary_scanner
from deepaction.training.augmentation.distortion import Distortion, random_linear, relative_size, tensor
from deepaction.training.augmentation.mri import synthetic_mri, vary_sequence
from deepaction.training.augmentation.reshaping import Reshaping
from deepaction.training.distances import Gaps, gaps
from deepaction.training.patient import OrganRoi, Patient
from deepaction.training.segment_recipe import Augmentation, SegmentRecipe
from deepaction.training.shape_model import ShapeModel
from deepaction.training.truth import Truth

_UNSEEN_WEIGHT = 0.1  # outside the scan the truth can only be guessed, but the mesh should stay plausible
_START_RANGE_MM = 45
_AMBIGUOUS = 0.4  # of the prompted episodes: a mass that is part of the organ only if the user says so


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """One augmented scan with its ground truth G. Points are in the distorted space that the agent acts in."""

    truth: Truth
    organ: str
    roi: Roi
    distortion: Distortion
    truth_distortion: Distortion  # the same as `distortion`, except after `overruled`
    mesh: Topology
    surface: Tensor  # (M, 3) true surface points
    fit: Tensor  # (N, 3) where each vertex of the template belongs

    def sample(self, points: Tensor, around: np.ndarray, spec: LevelSpec) -> Tensor:
        return self.roi.sample_channels(self.distortion.to_scan(points.cpu()), spec.darkest).to(points.device)

    def signed_distance(self, points: Tensor) -> Tensor:
        return self.truth.distance.interpolate(self.truth_distortion.to_scan(points))

    def weight(self, points: Tensor) -> Tensor:
        return torch.where(self.roi.contains(self.distortion.to_scan(points.detach())), 1.0, _UNSEEN_WEIGHT)

    @cached_property
    def surface_weight(self) -> Tensor:
        return self.weight(self.surface)

    def overruled(self, at: Tensor, width: float, pull: Tensor) -> "TrainingSample":
        """With a bump in the truth that the image lacks, which the agent can learn of only from a click."""
        before, after = self.truth_distortion, self.truth_distortion.with_bump(at, width, pull)
        surface, fit = (after.from_scan(before.to_scan(points)) for points in (self.surface, self.fit))
        return replace(self, truth_distortion=after, surface=surface, fit=fit)

    def gaps(self, vertices: Tensor) -> Gaps:
        return gaps(vertices, self.mesh, self.signed_distance, self.surface)

    def distance(self, gap: Gaps) -> Tensor:
        """dist(V, G) of Eq. 4: the average symmetric surface distance in mm."""
        to_truth = (self.weight(gap.centres) * gap.areas * gap.at_faces.abs()).mean()
        return (to_truth + (self.surface_weight * gap.from_truth).mean()) / 2


class AugmentedScan(NamedTuple):
    """A case in another contrast or with disease, not yet distorted. Meshes are on the first level's icosphere."""

    case: int
    roi: Roi
    truth: Truth
    fit: Tensor
    reshaping: Reshaping | None = None  # from the patient's own organ to `truth`
    prompt: Prompt | None = None  # in the scan's space: what alone tells whether a mass belongs to the organ
    unprompted: Tensor | None = None  # the mesh that the prompt corrects


class SampleGenerator:
    """Makes the samples of one level, and the estimates that their episodes start from."""

    def __init__(
        self, recipe: SegmentRecipe, level: int, patients: Sequence[Patient], shapes: dict[str, ShapeModel]
    ) -> None:
        self.recipe, self.level, self.shapes = recipe, level, shapes
        self.spec = recipe.levels[level].network
        self.training = recipe.levels[level].actor  # the settings of the round in progress
        self.mesh = topology(self.spec.subdivisions, CPU)
        self.cases = [(p, organ) for p in patients for organ in p.truths if recipe.weight_of(p.name, organ)]
        weights = np.array([recipe.weight_of(patient.name, organ) for patient, organ in self.cases])
        self._shares = weights / weights.sum()
        # On a finer level: for each case, (R, N, 3) results of the level before, in the scan's space.
        self.coarser_results: list[Tensor] = []
        self._rois: dict[int, OrganRoi] = {}

    def augmented(self, rng: np.random.Generator, case: int | None = None) -> AugmentedScan:
        """A random case with random disease and contrast. Given a `case` number, its organ keeps its shape."""
        may_reshape = case is None
        case = int(rng.choice(len(self.cases), p=self._shares)) if case is None else case
        (patient, organ), window = self.cases[case], self.recipe.sampled_window
        amount = self.recipe.augmentation.for_modality(patient.modality)
        if case not in self._rois:
            margin = self.spec.reach_mm + (12 if self.level else _START_RANGE_MM + 15)
            self._rois[case] = patient.organ_roi(organ, self.spec.spacing_mm, margin)
        kept = self._rois[case]
        scan = AugmentedScan(
            case, Roi(kept.values.float(), kept.ijk_to_ras), patient.truths[organ], patient.fits[organ]
        )
        distance = kept.distance.float()
        if may_reshape:
            scan, distance = self._reshaped(scan, distance, rng, amount)

        roi = vary_organ(scan.roi, distance, rng, amount)
        if rng.random() < amount.synthetic_mri:
            roi = synthetic_mri(roi, distance, kept.neighbours, patient.normaliser, rng)
            amount = replace(amount.for_modality("MR"), inversion=0, shuffled_tissues=0)
        roi = vary_scanner(vary_sequence(roi, rng, amount, window), rng, amount, window)
        return scan._replace(roi=filtered(roi, window, self.recipe.preprocessing))

    def draw(self, rng: np.random.Generator, scan: AugmentedScan) -> tuple[TrainingSample, State]:
        """A sample with a new distortion and field of view, and the state to start from."""
        amount, truth, (_, organ) = self.recipe.augmentation, scan.truth, self.cases[scan.case]
        roi = _cut(scan.roi, truth.surface, rng) if rng.random() < amount.cut and not scan.prompt else scan.roi
        distortion = Distortion.random(rng, scan.fit.mean(0), amount)
        if rng.random() < amount.lobes:
            distortion = distortion.with_lobe(scan.fit, rng)
        count = min(len(self.mesh.faces) * 3 // 4, 4000)
        surface = distortion.from_scan(truth.surface.roll(int(rng.integers(len(truth.surface))), 0)[:count])
        fit = distortion.from_scan(self._on_this_level(scan.fit, 0))
        sample = TrainingSample(truth, organ, roi, distortion, distortion, self.mesh, surface, fit)

        prompts: tuple[Prompt, ...] = ()
        if scan.prompt and scan.unprompted is not None:
            position = distortion.from_scan(tensor([scan.prompt.position]))[0]
            prompts = (replace(scan.prompt, position=tuple(position.tolist())),)
            start = distortion.from_scan(self._on_this_level(scan.unprompted, 0))
        elif self.level:
            earlier = self.coarser_results[scan.case][int(rng.integers(len(self.coarser_results[scan.case])))]
            if scan.reshaping:
                earlier = scan.reshaping.moved(earlier, truth, self.recipe.levels[self.level - 1].network.subdivisions)
            start = self._dented(distortion.from_scan(self._on_this_level(earlier, self.level - 1)), rng)
        else:
            start = self._first_start(sample, rng)
        return sample, State(start.numpy(), icosphere(self.spec.subdivisions).faces, self.level, prompts=prompts)

    def _reshaped(
        self, scan: AugmentedScan, distance: Tensor, rng: np.random.Generator, amount: Augmentation
    ) -> tuple[AugmentedScan, Tensor]:
        """The scan, at times with a mass or a resection, and each voxel's signed distance to the changed organ."""
        is_ambiguous = not self.level and rng.random() < _AMBIGUOUS * self.training.prompted
        if is_ambiguous or rng.random() < amount.bulging_tumours:
            reshaping = Reshaping.bulging_tumour(scan.truth, rng)
        elif rng.random() < amount.resections:
            reshaping = Reshaping.resection(scan.truth, rng)
        else:
            return scan, distance
        before = scan._replace(roi=reshaping.painted(scan.roi, distance, rng, any_brightness=is_ambiguous))
        truth = reshaping.truth(scan.truth, rng)
        fit = reshaping.moved(scan.fit, truth, self.recipe.levels[0].network.subdivisions)
        after = before._replace(truth=truth, fit=fit, reshaping=reshaping)
        if is_ambiguous:
            places = reshaping.centres[0] + reshaping.radii[0] * tensor(rng.uniform(-0.5, 0.5, (6, 3)))
            depths = scan.truth.distance.interpolate(places)
            prompt = Prompt(tuple(places[depths.argmax()].tolist()), bool(rng.random() < 0.5))
            if depths.max() < 3:
                return scan, distance
            if not prompt.inside:
                return before._replace(prompt=prompt, unprompted=fit), distance
            after = after._replace(prompt=prompt, unprompted=scan.fit)
        return after, reshaping.distance(Roi(distance, scan.roi.ijk_to_ras)).values

    def _on_this_level(self, vertices: Tensor, level: int) -> Tensor:
        return tensor(
            subdivided(vertices.numpy(), self.recipe.levels[level].network.subdivisions, self.spec.subdivisions)
        )

    def _first_start(self, sample: TrainingSample, rng: np.random.Generator) -> Tensor:
        """The template or the true shape, changed by shape modes, an affine map and smoothed jitter."""
        shape, centre = self.shapes[sample.organ], sample.fit.mean(0)
        vertices = shape.template if rng.random() < 0.8 else sample.fit - centre
        if rng.random() < 0.6:
            vertices = vertices + rng.uniform(0, 0.8) * shape.variation(rng)
            vertices = vertices @ tensor(random_linear(rng, 8, 0.08, 0.05)).T
            jitter = tensor(rng.normal(0, 2, vertices.shape))
            vertices = vertices + jitter + self.mesh.laplacian(jitter)
        reach = _START_RANGE_MM * relative_size(shape.template) ** 1.3  # further off lies another organ
        offset = rng.uniform(-reach, reach, 3) if rng.random() < 0.45 else rng.normal(0, 9, 3)
        return vertices + centre + tensor(offset)

    def _dented(self, vertices: Tensor, rng: np.random.Generator) -> Tensor:
        """The level before errs more on new patients than on those it learnt from. Random dents imitate that."""
        normals, size = self.mesh.normals(vertices), relative_size(vertices)
        for vertex in rng.integers(len(vertices), size=rng.integers(0, 7)):
            radius = rng.uniform(8, 24) * size
            share = (-0.5 * (length(vertices - vertices[vertex]) / radius).square()).clamp_min(-20).exp()
            vertices = vertices + share[:, None] * normals[vertex] * (rng.normal() * radius * self.spec.reach_mm / 90)
        return vertices


def _cut(roi: Roi, surface: Tensor, rng: np.random.Generator) -> Roi:
    """A field of view that ends in the organ, or just beside it."""
    axis = int(rng.choice(3, p=(0.08, 0.04, 0.88)))
    low, high = float(surface[:, axis].min()), float(surface[:, axis].max())
    if rng.random() < 0.5:
        return crop_between(roi, axis, low + rng.uniform(-0.1, 0.75) * (high - low), high + 1000)
    return crop_between(roi, axis, low - 1000, high - rng.uniform(-0.1, 0.5) * (high - low))
