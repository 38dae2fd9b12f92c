"""The observation o_t of a mesh: image samples around each vertex, and point features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.backend.roi import Window
from deepaction.segmentation.surface import dot, topology

Sampler = Callable[[Tensor], Tensor]  # (..., 3) RAS points -> values, NaN outside the scan

COVERING_VERTICES = 642  # the first vertices of a nested mesh cover all of it
_OUTSIDE = -2.0  # windowed values run from -1 to 1
_POINT_FEATURES, _PIN_FEATURES, _ORGAN_FEATURES = 11, 4, 2
PROMPT_FEATURES = 16  # the last ones: half for included points, and half for excluded ones


@dataclass(frozen=True)
class LevelSpec:
    """One level of the coarse-to-fine agent: its mesh, its observation and its networks."""

    subdivisions: int  # of the icosphere
    voxel_mm: float  # about how finely the scan is read
    profile_mm: tuple[float, ...]  # samples along the normal; outward is positive
    width: int
    blocks: int
    slice_mm: float = 0.0  # from head to foot it is read no finer than this
    offsets_mm: tuple[float, ...] = ()  # samples at these distances along the patient's three axes
    ring_mm: tuple[float, ...] = ()  # and four around the normal, 'ring_radius_mm' from it, at each of these heights
    ring_radius_mm: float = 4.0
    darkest: bool = False  # also the darkest voxel by each sample, so that no thin plane of fat slips between two
    prompts: bool = False  # also the points that the user says are, or are not, part of the organ
    intensities: Literal["window", "z-score"] = "window"
    neighbours: bool = True  # False leaves only the paper's global pooling
    pooling: Literal["mean", "max"] = "mean"
    beta_share: float = 1.0  # of the episode's β
    handover: float = 1.0  # the share of t_max after which the next level takes over

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.array([self.voxel_mm, self.voxel_mm, max(self.voxel_mm, self.slice_mm)])

    @property
    def reach_mm(self) -> float:
        ring = [abs(height) + self.ring_radius_mm for height in self.ring_mm]
        return max(*map(abs, self.profile_mm), *self.offsets_mm, *ring)

    @property
    def sample_count(self) -> int:
        return len(self.profile_mm) + 6 * len(self.offsets_mm) + 4 * len(self.ring_mm)


class Observation(NamedTuple):
    """Shapes are for one mesh; a batch has one more axis in front."""

    features: Tensor  # (N, feature_count)
    vertices: Tensor  # (N, 3)
    normals: Tensor  # (N, 3)
    laplacian: Tensor  # (N, 3)
    in_view: Tensor  # (N,) whether the vertex is inside the scan


class Clicks(NamedTuple):
    """The user's (P, 3) RAS points: on the boundary, in the organ, and not in it."""

    pins: Tensor
    included: Tensor
    excluded: Tensor


def feature_count(spec: LevelSpec) -> int:
    image = 3 * spec.sample_count + _ORGAN_FEATURES if spec.intensities == "window" else spec.sample_count
    return image + spec.darkest * spec.sample_count + _POINT_FEATURES + _PIN_FEATURES + spec.prompts * PROMPT_FEATURES


def windowed(samples: Tensor, window: Window) -> Tensor:
    """The window mapped to -1..1. NaN, which marks what lies outside the scan, becomes -2."""
    return ((samples - sum(window) / 2) * (2 / (window[1] - window[0]))).nan_to_num_(_OUTSIDE)


def offset_points(points: Tensor, pattern: Tensor) -> Tensor:
    """(P, S, 3): each of (P, 3) points plus each of (3, S) offsets, laid out in memory as an ROI reads them fastest."""
    return (points.T.contiguous()[:, :, None] + pattern[:, None]).permute(1, 2, 0)


def observe(sample: Sampler, vertices: Tensor, clicks: Clicks, spec: LevelSpec, window: Window) -> Observation:
    """The observation of one mesh.

    Args:
        sample: Reads the image. Its result has an axis of channels first: the values, then the darkest if asked for.
        vertices: (N, 3) in mm, in the frame that `sample` reads.
        clicks: In the same frame.
        spec: The level, which says where to sample.
        window: The range of the image's values.
    """
    mesh = topology(spec.subdivisions, vertices.device)
    normals, laplacian = mesh.normals(vertices), mesh.laplacian(vertices)
    samples, *darkest = sample(sample_positions(vertices, normals, spec))

    arms = vertices - vertices.mean(0)
    radius = arms.square().sum(1).mean().sqrt()
    bend = laplacian * (2.0**spec.subdivisions / radius * 4)  # alike on every level and for every organ
    point_features = [
        arms / radius,
        normals,
        bend,
        dot(bend, normals)[:, None],
        (radius / 80).log().expand(len(arms), 1),
    ]

    features = [
        *_image_features(samples, spec, window),
        *(_roughness(samples - low, spec, window) for low in darkest),
        *point_features,
        _pin_features(vertices, normals, clicks.pins),
    ]
    for points in (clicks.included, clicks.excluded) if spec.prompts else ():
        features.append(_prompt_features(sample, vertices, normals, points, samples, spec, window))
    on_surface = min(range(len(spec.profile_mm)), key=lambda n: abs(spec.profile_mm[n]))
    return Observation(torch.cat(features, dim=1), vertices, normals, laplacian, ~samples[:, on_surface].isnan())


def sample_positions(vertices: Tensor, normals: Tensor, spec: LevelSpec) -> Tensor:
    """(N, sample_count, 3): where the image is read for each vertex."""
    # One tangent lies in the axial plane. It is undefined only where a normal points exactly up or down.
    x, y, z = normals.unbind(1)
    axial = functional.normalize(torch.stack([-y, x + 1e-6, torch.zeros_like(z)], dim=1), dim=1)
    axes = torch.eye(3, dtype=vertices.dtype, device=vertices.device)[:, None].expand(3, len(vertices), 3)
    frame = torch.stack([vertices.T, axial.T, torch.linalg.cross(normals, axial).T, normals.T], dim=2)
    return (torch.cat([frame, axes], dim=2) @ _pattern(spec, vertices.device)).permute(1, 2, 0)


@cache
def _pattern(spec: LevelSpec, device: torch.device) -> Tensor:
    """(7, samples): each sample as a sum of the vertex, its two tangents, its normal and the patient's three axes."""
    r = spec.ring_radius_mm
    in_frame = [(0.0, 0.0, height) for height in spec.profile_mm]
    in_frame += [(u, v, height) for height in spec.ring_mm for u, v in ((r, 0), (-r, 0), (0, r), (0, -r))]
    in_patient = [side * mm * axis for mm in spec.offsets_mm for side in (1, -1) for axis in np.eye(3)]
    columns = [(1, *offset, 0, 0, 0) for offset in in_frame] + [(1, 0, 0, 0, *offset) for offset in in_patient]
    with torch.inference_mode(False):  # it is cached, and training may need it later
        return torch.tensor(columns, dtype=torch.float32, device=device).T.contiguous()


def _image_features(samples: Tensor, spec: LevelSpec, window: Window) -> list[Tensor]:
    if spec.intensities == "z-score":
        centred = samples - samples.nanmean()
        return [(centred / (centred.square().nanmean().sqrt() + 1e-3)).nan_to_num_(0)]
    # The organ's own brightness varies with contrast phase and fat, so each sample also enters relative to it.
    just_inside = _just_inside(samples, spec)
    brightness = just_inside.nanmedian()
    unit = (window[1] - window[0]) / 10
    spread = ((just_inside - brightness).abs().nanmedian() / unit).nan_to_num(0)
    contrast = (samples - brightness) / unit
    alike = (1 + 6 * contrast.square()).reciprocal_().mul_(2).nan_to_num_(0) - 0.7
    organ = torch.stack([windowed(brightness, window), spread])
    return [windowed(samples, window), contrast.tanh().nan_to_num_(0), alike, organ.expand(len(samples), -1)]


def _roughness(above_darkest: Tensor, spec: LevelSpec, window: Window) -> Tensor:
    """Relative to the organ's own, which takes the scan's noise out of it."""
    roughness = (above_darkest + (window[1] - window[0]) / 50).log()
    return (roughness - _just_inside(roughness, spec).nanmedian()).nan_to_num_(0)


def _just_inside(samples: Tensor, spec: LevelSpec) -> Tensor:
    return samples[:COVERING_VERTICES, _profile_between(spec, -16, -4, samples.device)]


@cache
def _profile_between(spec: LevelSpec, low_mm: float, high_mm: float, device: torch.device) -> Tensor:
    numbers = [n for n, height in enumerate(spec.profile_mm) if low_mm <= height <= high_mm]
    with torch.inference_mode(False):
        return torch.tensor(numbers, dtype=torch.long, device=device)


def _pin_features(vertices: Tensor, normals: Tensor, pins: Tensor) -> Tensor:
    """How near the nearest of the (P, 3) `pins` is, at three scales, and how far along the normal it lies."""
    if not len(pins):
        return vertices.new_zeros(len(vertices), _PIN_FEATURES)
    distance, nearest = (pins - vertices[:, None]).norm(dim=2).min(dim=1)
    pinned, near, wide = (torch.exp(-0.5 * (distance / mm) ** 2) for mm in (3, 10, 25))
    return 2 * torch.stack([pinned, near, wide, wide * dot(pins[nearest] - vertices, normals) / 10], dim=1)


def _prompt_features(
    sample: Sampler, vertices: Tensor, normals: Tensor, points: Tensor, samples: Tensor, spec: LevelSpec, window: Window
) -> Tensor:
    """Where the nearest of the (P, 3) `points` lies, and how alike its tissue and that on each side of a vertex are."""
    if not len(points):
        return vertices.new_zeros(len(vertices), PROMPT_FEATURES // 2)
    distance, nearest = torch.cdist(vertices, points).min(dim=1)
    near, middle, wide = (torch.exp(-0.5 * (distance / mm) ** 2) for mm in (7, 18, 45))
    height = dot(points[nearest] - vertices, normals)
    clicked = sample(offset_points(points, 2 * spec.voxel_mm * _cube(points.device)))[0].nanmean(1)[nearest]
    unit, outer = (window[1] - window[0]) / 10, samples[:, _profile_between(spec, 4, 16, samples.device)]
    inner = samples[:, _profile_between(spec, -16, -4, samples.device)]
    alike = [(1 + 4 * ((x - clicked[:, None]) / unit).square()).reciprocal().mean(1) * 2 - 1 for x in (inner, outer)]
    contrast = ((clicked - _just_inside(samples, spec).nanmedian()) / unit).tanh()
    spread = [wide * x for x in ((height / 25).tanh(), contrast, *alike)]
    return 2 * torch.stack([near, middle, wide, middle * (height / 4).tanh(), *spread], dim=1).nan_to_num_(0)


def _cube(device: torch.device) -> Tensor:
    """(3, 8) the corners of a unit cube around the origin."""
    return torch.tensor([*product((-0.5, 0.5), repeat=3)], device=device).T
