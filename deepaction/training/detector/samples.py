"""The detector's training samples: scans in another pose, field of view and contrast, with their targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from deepaction.backend.layers import halved
from deepaction.backend.roi import Roi
from deepaction.geometry.transform import transform_points
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.detection import inner_voxels
from deepaction.segmentation.detector import CELL, MODALITIES, detector_input
from deepaction.segmentation.model import Model
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.augmentation.fields import (
    smooth_field,
)
from deepaction.training.detector.anatomy import with_mass
from deepaction.training.detector.intensities import vary_scanner, vary_tissues
from deepaction.training.detector.negatives import head_or_limbs, neither_ct_nor_mri
from deepaction.training.detector.sources import Source
from deepaction.training.patient import Patient
from deepaction.training.progress import Progress
from deepaction.training.segment_recipe import SegmentRecipe

Shape = tuple[int, int, int]  # voxels along z, y and x

_GENERATED, _NEITHER, _STRETCHED, _FLIPPED, _TURNED = 0.02, 0.05, 0.04, 0.18, 0.24  # shares of the samples
_WITH_MASS = 0.12
_SLAB_VOXELS = 24  # a side up to this length is a slab's thickness
_KNOT_VOXELS = 14  # between the knots of the elastic deformation


class Sample(NamedTuple):
    """An input, and targets named as in DetectorOutput. NaN marks what is not known. A batch has one more axis."""

    image: Tensor
    organs: Tensor  # (z, y, x, O) shares
    to_centre: Tensor  # (z, y, x, 3)
    log_size: Tensor  # (O,)
    cut: Tensor  # (O,)
    axes: Tensor  # (3, 3)
    log_scale: Tensor
    stretched: Tensor
    modality: Tensor  # its number in MODALITIES

    def to(self, device: torch.device) -> "Sample":
        return Sample(*(part.to(device) for part in self))


class _Pose(NamedTuple):
    axes: np.ndarray
    scale: float
    linear: np.ndarray  # from the source's millimetres to the sample's
    is_stretched: bool


class DetectorSampleGenerator:
    def __init__(self, recipe: SegmentRecipe, patients: Sequence[Patient], teacher: Model | None = None) -> None:
        """The `teacher`'s detector labels the organs that it knows and that none of the patients has a label for."""
        organs, self.recipe = [*recipe.labels], recipe
        self._voxel_mm = recipe.detector.network.voxel_mm
        unlabelled = [x for x in (teacher.spec.located if teacher else ()) if not any(x in p.masks for p in patients)]

        def source_of(patient: Patient) -> Source:
            detected = {}
            if teacher and unlabelled and patient.modality in teacher.spec.modalities:
                found = DetectedScan(teacher, patient.scan).detections.organs
                detected = {name: found[name] for name in unlabelled if name not in patient.absent}
            return Source.of(patient, organs, self._voxel_mm, recipe.window, detected)

        self._sources = [*map(source_of, Progress("Preparing scans for the detector", len(patients)).over(patients))]
        self._removable = [organs.index(organ) for organ in recipe.detector.removable]
        self._hosts = [organs.index(organ) for organ in recipe.detector.with_masses]
        weights = np.array([recipe.detector.weight_of(patient.name) for patient in patients])
        self._shares = weights / weights.sum()

    def batch(self, count: int, shape: Shape, rng: np.random.Generator) -> Sample:
        return Sample(*map(torch.stack, zip(*(self.draw(shape, rng) for _ in range(count)), strict=True)))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Sample:
        recipe, organ_count = self.recipe, len(self.recipe.labels)
        if rng.random() < _GENERATED:
            source = head_or_limbs(organ_count, recipe.window, rng)
        else:
            source = self._sources[rng.choice(len(self._sources), p=self._shares)]
        if (hosts := [n for n in self._hosts if n in source.organs]) and rng.random() < _WITH_MASS:
            source = with_mass(source, int(rng.choice(hosts)), rng)
        modality = "MR" if source.modality == "MR" or rng.random() < recipe.detector.synthetic_mri else "CT"
        values, kept = vary_tissues(source, modality, self._removable, recipe.window, rng)

        pose = _random_pose(rng)
        knots = self._knots(source, pose, shape, rng)
        values = Roi(values, source.image.ijk_to_ras).sample(_points(knots, shape))
        has_data, in_view = _field_of_view(values == values, rng)
        values = vary_scanner(values.nan_to_num_(0), modality, int(np.argmin(shape)), rng)

        points = _points(knots, tuple(n // 2 for n in shape))
        coverage = halved(has_data[None, ..., None].float())[0]
        masks = torch.zeros(*points.shape[:3], organ_count)
        for number in kept:
            masks[..., number] = source.organs[number].mask.sample(points).nan_to_num_(0) * (coverage[..., 0] > 0)
        known = source.known & (not pose.is_stretched)
        if rng.random() < _NEITHER:
            fine = masks.repeat_interleave(2, 0).repeat_interleave(2, 1).repeat_interleave(2, 2)
            values, modality, known = neither_ct_nor_mri(values, fine, rng), "neither", np.ones(organ_count, bool)
            masks.zero_()

        image = detector_input(self._as_read(values * has_data, in_view, modality, rng), recipe.window)
        cells = _points(knots, tuple(n // CELL for n in shape))
        to_centre, log_size, cut = _extents(source, pose, masks, coverage, cells)
        masks[..., ~known] = torch.nan
        scalars = np.log(pose.scale), pose.is_stretched if modality != "neither" else np.nan, MODALITIES.index(modality)
        return Sample(image, masks, to_centre, log_size, cut, tensor(pose.axes), *map(tensor, scalars))

    def _knots(self, source: Source, pose: _Pose, shape: Shape, rng: np.random.Generator) -> Tensor:
        """(3, z, y, x) places in the source, for a coarse grid over the sample."""
        image, sides = source.image, np.array(shape[::-1]) * self._voxel_mm
        size = np.array(image.values.shape[::-1])
        middle = transform_points(image.ijk_to_ras, (size - 1) / 2)
        extent = np.abs(pose.linear @ image.ijk_to_ras[:3, :3]) @ size
        room = np.maximum(extent - sides, 0) / 2 + 0.06 * sides
        shift = rng.uniform(-room, room)
        if source.organs and rng.random() < 0.75:  # on or beside an organ
            organ = source.organs[rng.choice([*source.organs])]
            reach = 0.5 * pose.scale * organ.volume_mm3 ** (1 / 3) + 0.15 * sides
            shift = np.clip(pose.linear @ (organ.centre - middle) + rng.normal(0, reach), -room, room)
        if rng.random() < 0.8:  # most scans show the whole width and depth of the body
            body = pose.linear @ (source.body_centre - middle) + rng.normal(0, 14, 3)
            shift = np.where((np.arange(3) < 2) & (np.array(shape[::-1]) > _SLAB_VOXELS), body, shift)
        counts = [n // _KNOT_VOXELS + 2 for n in shape]
        grid = np.stack(np.meshgrid(*(np.linspace(-0.5, 0.5, n) for n in counts), indexing="ij")[::-1], axis=-1)
        places = (grid * sides + shift) @ np.linalg.inv(pose.linear).T + middle
        return tensor(places + rng.normal(0, rng.uniform(0, 6), places.shape)).movedim(-1, 0)

    def _as_read(self, values: Tensor, in_view: Tensor, modality: str, rng: np.random.Generator) -> Tensor:
        """Within the window, as the model reads such a scan, and NaN out of view."""
        low, high = window = self.recipe.window
        is_windowed = self.recipe.preprocessing == "window"
        if is_windowed and modality == "CT":
            values = (values * (high - low) + low).clamp_(low, high)
        elif is_windowed and rng.random() < 0.2:  # other units, taken for Hounsfield's
            values = (values * np.exp(rng.uniform(0, 7.5)) - rng.uniform(0, 150)).clamp_(low, high)
        else:
            if modality == "CT" and rng.random() < 0.06:  # in other units, in which air lies far below fat
                values = values + (values * 25).clamp(0, 1) * (1000 + low) / (high - low)
            seen = values[::3, ::3, ::3][in_view[::3, ::3, ::3]]
            values = IntensityNormaliser.fitted(seen, window).apply(values)
        return values.masked_fill_(~in_view, torch.nan)


def _points(knots: Tensor, shape: tuple[int, ...]) -> Tensor:
    return smooth_field(knots, shape).movedim(0, -1)


def _random_pose(rng: np.random.Generator) -> _Pose:
    angles, signs, kind = rng.normal(0, (5, 5, 8)), np.ones(3), rng.random()
    if kind < _TURNED:
        angles = np.r_[rng.normal(0, 10, 2), rng.uniform(-1, 1) * (180 if rng.random() < 0.3 else 110)]
    elif kind < _TURNED + _FLIPPED:
        flipped = rng.choice(np.arange(1, 8), p=(0.3, 0.15, 0.15, 0.15, 0.1, 0.1, 0.05))
        signs = np.where(flipped >> np.arange(3) & 1, -1, 1)
    axes = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * signs
    scale = float(np.exp(rng.uniform(np.log(0.45), np.log(1.4)) if rng.random() < 0.28 else rng.normal(0, 0.07)))
    linear = scale * axes @ (np.eye(3) + rng.normal(size=(3, 3)).clip(-2, 2) * (0.03 + 0.04 * np.eye(3)))
    is_stretched = rng.random() < _STRETCHED
    if is_stretched:  # every voxel is taken for 1 mm
        pixel_mm = np.exp(rng.uniform(np.log(0.6), np.log(1.9)))
        slice_mm = np.exp(rng.uniform(np.log(1.5 * pixel_mm), np.log(9)))
        linear = np.diag(1 / np.array([pixel_mm, pixel_mm, slice_mm])) @ linear / scale
    return _Pose(axes, scale, linear, is_stretched)


def _field_of_view(in_source: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Which voxels show the patient, and which are in view: the rest of those are padding."""
    box = torch.zeros_like(in_source)
    box[tuple(_random_range(count, 0.08 if axis else 0.25, rng) for axis, count in enumerate(box.shape))] = True
    has_data, kind = box & in_source, rng.random()
    if kind < 0.05:  # a round field of view
        y, x = (torch.linspace(-1, 1, n) * n / max(box.shape[1:]) + rng.uniform(-0.2, 0.2) for n in box.shape[1:])
        return has_data & (y[:, None].hypot(x) < rng.uniform(0.65, 1)), has_data
    if kind < 0.12:  # blank slices
        return has_data, torch.ones_like(box) if kind < 0.08 else box
    if kind < 0.5:  # air beside the patient, within the slices
        across = [axis for axis in range(3) if axis != np.argmin(box.shape)]
        return has_data, box & (has_data.float().mean(across, keepdim=True) > 0.25) | has_data
    return has_data, has_data


def _random_range(count: int, cropped: float, rng: np.random.Generator) -> slice:
    """Of the voxels along one side. A slab is mostly made thinner, and another side in a share `cropped` of samples."""
    is_slab = count <= _SLAB_VOXELS
    is_cropped = rng.random() < (0.8 if is_slab else cropped)
    length = int(rng.integers(7 if is_slab else count * 3 // 5, count + 1)) if is_cropped else count
    start = int(rng.integers(min(count - length, 3 if is_slab else count) + 1))
    return slice(start, start + length)


def _extents(source: Source, pose: _Pose, masks: Tensor, coverage: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    """The targets `to_centre`, `log_size` and `cut`. The first two are unknown for an organ whose label is cut."""
    count = masks.shape[-1]
    centres, log_sizes = torch.full((count, 3), torch.nan), torch.full((count,), torch.nan)
    for number, organ in source.organs.items():
        if not organ.is_cut:
            centres[number] = tensor(organ.centre)
            log_sizes[number] = np.log(organ.volume_mm3 * abs(np.linalg.det(pose.linear))) / 3
    nearest = halved(masks[None])[0].argmax(-1)
    to_centre = (centres[nearest] - points) @ tensor(pose.linear.T)

    inner = torch.from_numpy(inner_voxels(coverage[..., 0].numpy() > 0.4))
    on_edge = (coverage[..., 0] * ~inner).flatten() @ masks.flatten(0, 2)  # in voxels
    cut = torch.where(on_edge > 8, 1.0, torch.where(on_edge < 3, 0.0, torch.nan))
    return to_centre, log_sizes, cut
