"""A lesson is one training episode's world: a patient in disguise, with the truth to match."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import CPU, Roi
from deepaction.geometry.icosphere import subdivided
from deepaction.segmentation.architecture import LevelSpec
from deepaction.segmentation.preprocessing import filtered
from deepaction.segmentation.surface import Topology, length, topology
from deepaction.training.augmentation.appearance import crop_between, vary_organ, vary_scanner
from deepaction.training.augmentation.contrasts import vary_sequence
from deepaction.training.augmentation.distortion import Distortion, random_linear, relative_size, tensor
from deepaction.training.augmentation.reshaping import Reshaping
from deepaction.training.distances import Gaps, gaps
from deepaction.training.patient import Patient
from deepaction.training.segment_recipe import Augmentation, SegmentRecipe
from deepaction.training.shape_model import ShapeModel
from deepaction.training.truth import Truth

_UNSEEN_WEIGHT = 0.1  # outside the scan the truth can only be guessed, but the mesh should stay plausible
_START_RANGE_MM = 45


@dataclass(frozen=True, eq=False)
class TrainingSample:
    truth: Truth
    organ: str
    roi: Roi
    distortion: Distortion
    truth_distortion: Distortion  # the same, until a user overrules the image
    mesh: Topology
    surface: Tensor  # (M, 3) true surface points
    fit: Tensor  # (N, 3) where each vertex of the template belongs

    def sample(self, points: Tensor, around: np.ndarray, spec: LevelSpec) -> Tensor:
        return self.roi.sample_for(self.distortion.to_scan(points.cpu()), spec).to(points.device)

    def signed_distance(self, points: Tensor) -> Tensor:
        return self.truth.distance.interpolate(self.truth_distortion.to_scan(points))

    def weight(self, points: Tensor) -> Tensor:
        return torch.where(self.roi.contains(self.distortion.to_scan(points.detach())), 1.0, _UNSEEN_WEIGHT)

    @cached_property
    def surface_weight(self) -> Tensor:
        return self.weight(self.surface)

    def overruled(self, at: Tensor, width: float, pull: Tensor) -> "TrainingSample":
        """The truth bulges where the image does not, so that only a pin can tell."""
        before, after = self.truth_distortion, self.truth_distortion.with_bump(at, width, pull)
        surface, fit = (after.from_scan(before.to_scan(points)) for points in (self.surface, self.fit))
        return replace(self, truth_distortion=after, surface=surface, fit=fit)

    def gaps(self, vertices: Tensor) -> Gaps:
        return gaps(vertices, self.mesh, self.signed_distance, self.surface)

    def distance(self, gap: Gaps) -> Tensor:
        """dist(V, G) of Eq. 4: the average symmetric surface distance in mm."""
        to_truth = (self.weight(gap.centres) * gap.areas * gap.at_faces.abs()).mean()
        return (to_truth + (self.surface_weight * gap.from_truth).mean()) / 2


class SampleGenerator:
    """Makes the lessons of one level, and the estimates that their episodes start from."""

    def __init__(
        self, recipe: SegmentRecipe, level: int, patients: Sequence[Patient], shapes: dict[str, ShapeModel]
    ) -> None:
        self.recipe, self.level, self.shapes = recipe, level, shapes
        self.spec = recipe.levels[level].network
        self.training = recipe.levels[level].actor  # the settings of the round in progress
        self.mesh = topology(self.spec.subdivisions, CPU)
        self.cases = [(patient, organ) for patient in patients for organ in patient.truths]
        weights = np.array(
            [
                math.prod(times for name, times in recipe.emphasis.items() if name == organ or patient.is_named(name))
                for patient, organ in self.cases
            ]
        )
        self._chances = weights / weights.sum()
        # On a finer level: for each case, (R, N, 3) results of the level before, in the scan's space.
        self.handed_over: list[Tensor] = []
        self._blocks: dict[int, tuple[Roi, Tensor]] = {}

    def draw(self, rng: np.random.Generator, case: int | None = None) -> tuple[TrainingSample, Tensor]:
        """A lesson, and (N, 3) vertices to start from."""
        case = int(rng.choice(len(self.cases), p=self._chances)) if case is None else case
        patient, organ = self.cases[case]
        amount, window, truth, fit = (
            self.recipe.augmentation.for_modality(patient.modality),
            self.recipe.window,
            patient.truths[organ],
            patient.fits[organ],
        )
        if case not in self._blocks:
            margin = self.spec.reach_mm + (12 if self.level else _START_RANGE_MM + 15)
            self._blocks[case] = patient.blocks(organ, self.spec.spacing_mm, margin)
        (roi, distance), reshaping = self._blocks[case], _reshaping(truth, rng, amount)
        if reshaping:
            roi = reshaping.painted(roi, distance, rng)
            distance, truth = reshaping.distance(Roi(distance, roi.ijk_to_ras)).values, reshaping.truth(truth, rng)
            fit = reshaping.moved(fit, truth)
        roi = vary_sequence(vary_organ(roi, distance, rng, amount), rng, amount, window)
        roi = filtered(vary_scanner(roi, rng, amount, window), window, self.recipe.preprocessing)
        if rng.random() < amount.cut:
            roi = _cut(roi, truth.surface, rng)

        distortion = Distortion.random(rng, fit.mean(0), amount)
        if rng.random() < amount.lobes:
            distortion = distortion.with_lobe(fit, rng)
        count = min(len(self.mesh.faces) * 3 // 4, 4000)
        surface = truth.surface.roll(int(rng.integers(len(truth.surface))), 0)[:count]
        fit = distortion.from_scan(self._on_this_level(fit, 0))
        sample = TrainingSample(
            truth, organ, roi, distortion, distortion, self.mesh, distortion.from_scan(surface), fit
        )
        if not self.level:
            return sample, self._first_start(sample, rng)
        earlier = self.handed_over[case][int(rng.integers(len(self.handed_over[case])))]
        earlier = reshaping.moved(earlier, truth) if reshaping else earlier
        return sample, self._dented(distortion.from_scan(self._on_this_level(earlier, self.level - 1)), rng)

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
        """The level before errs more on new patients than on those it learnt from. Dents make up for that."""
        normals, size = self.mesh.normals(vertices), relative_size(vertices)
        for vertex in rng.integers(len(vertices), size=rng.integers(0, 7)):
            radius = rng.uniform(8, 24) * size
            share = (-0.5 * (length(vertices - vertices[vertex]) / radius).square()).clamp_min(-20).exp()
            vertices = vertices + share[:, None] * normals[vertex] * (rng.normal() * radius * self.spec.reach_mm / 90)
        return vertices


def _reshaping(truth: Truth, rng: np.random.Generator, amount: Augmentation) -> Reshaping | None:
    if rng.random() < amount.bulging_tumours:
        return Reshaping.bulging_tumour(truth, rng)
    return Reshaping.resection(truth, rng) if rng.random() < amount.resections else None


def _cut(roi: Roi, surface: Tensor, rng: np.random.Generator) -> Roi:
    """A field of view that ends in the organ, or just beside it."""
    axis = int(rng.choice(3, p=(0.08, 0.04, 0.88)))
    low, high = float(surface[:, axis].min()), float(surface[:, axis].max())
    if rng.random() < 0.5:
        return crop_between(roi, axis, low + rng.uniform(-0.1, 0.75) * (high - low), high + 1000)
    return crop_between(roi, axis, low - 1000, high - rng.uniform(-0.1, 0.5) * (high - low))
