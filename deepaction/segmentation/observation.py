"""The observation o_t of a mesh: image samples around each vertex, and point features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepaction.backend import Array, Backend, backend_of
from deepaction.backend.roi import Window
from deepaction.segmentation.surface import dot, normalised, topology

Sampler = Callable[[Array], Array]  # (..., 3) RAS points -> values, NaN outside the scan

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
    settled: float = 0.0  # it also does after an action whose Q is under this many times Q_min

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
    """Of a batch of B meshes."""

    features: Array  # (B, N, feature_count)
    vertices: Array  # (B, N, 3)
    normals: Array  # (B, N, 3)
    laplacian: Array  # (B, N, 3)
    in_view: Array  # (B, N) whether the vertex is inside the scan


class Clicks(NamedTuple):
    """The user's (P, 3) RAS points: on the boundary, in the organ, and not in it."""

    pins: ArrayLike = ()
    included: ArrayLike = ()
    excluded: ArrayLike = ()


def feature_count(spec: LevelSpec) -> int:
    image = 3 * spec.sample_count + _ORGAN_FEATURES if spec.intensities == "window" else spec.sample_count
    return image + spec.darkest * spec.sample_count + _POINT_FEATURES + _PIN_FEATURES + spec.prompts * PROMPT_FEATURES


def windowed(samples: Array, window: Window) -> Array:
    """The window mapped to -1..1. NaN, which marks what lies outside the scan, becomes -2."""
    return backend_of(samples).fill_nan_((samples - sum(window) / 2) * (2 / (window[1] - window[0])), _OUTSIDE)


def offset_points(points: Array, pattern: Array) -> Array:
    """(P, S, 3): each of (P, 3) points plus each of (3, S) offsets, laid out in memory as an ROI reads them fastest."""
    xp = backend_of(points)
    return xp.moveaxis(xp.contiguous(points.T)[:, :, None] + pattern[:, None], 0, -1)


def observe(
    samplers: Sequence[Sampler], vertices: Array, clicks: Sequence[Clicks], spec: LevelSpec, window: Window
) -> Observation:
    """The observation of a batch of meshes.

    Args:
        samplers: Each reads one mesh's image, with an axis of channels first: the values, then any darkest ones.
        vertices: (B, N, 3) in mm, in the frames that the samplers read.
        clicks: For each mesh, in the same frame.
        spec: The level, which says where to sample.
        window: The range of the image's values.
    """
    xp = backend_of(vertices)
    mesh = topology(spec.subdivisions, xp)
    normals, laplacian = mesh.normals(vertices), mesh.laplacian(vertices)
    read = [sample(points) for sample, points in zip(samplers, sample_positions(vertices, normals, spec), strict=True)]
    samples, *darkest = xp.stack(read, 1) if len(read) > 1 else read[0][:, None]

    arms = vertices - vertices.mean(1, keepdims=True)
    radius = xp.sqrt(dot(arms, arms).mean(1))[:, None, None]
    bend = laplacian * (2.0**spec.subdivisions / radius * 4)  # alike on every level and for every organ
    size = xp.broadcast_to(xp.log(radius / 80), (*arms.shape[:2], 1))
    point_features = [arms / radius, normals, bend, dot(bend, normals)[..., None], size]

    of_clicks = xp.zeros((*arms.shape[:2], _PIN_FEATURES + spec.prompts * PROMPT_FEATURES))
    for n, (pins, *prompts) in enumerate(clicks):
        if np.size(pins):
            of_clicks[n, :, :_PIN_FEATURES] = _pin_features(vertices[n], normals[n], xp.array(pins))
        for start, points in zip((_PIN_FEATURES, _PIN_FEATURES + PROMPT_FEATURES // 2), prompts, strict=True):
            if spec.prompts and np.size(points):
                of_clicks[n, :, start : start + PROMPT_FEATURES // 2] = _prompt_features(
                    samplers[n], vertices[n], normals[n], xp.array(points), samples[n], spec, window
                )

    roughness = [_roughness(samples - low, spec, window) for low in darkest]
    features = xp.concatenate([*_image_features(samples, spec, window), *roughness, *point_features, of_clicks], 2)
    on_surface = int(np.abs(spec.profile_mm).argmin())
    return Observation(features, vertices, normals, laplacian, ~xp.isnan(samples[..., on_surface]))


def sample_positions(vertices: Array, normals: Array, spec: LevelSpec) -> Array:
    """(..., sample_count, 3): where the image is read for each of (..., 3) vertices."""
    # One tangent lies in the axial plane. It is undefined only where a normal points exactly up or down.
    xp, shape = backend_of(vertices), vertices.shape[:-1]
    vertices, normals = vertices.reshape(-1, 3), normals.reshape(-1, 3)
    x, y, z = normals.T
    axial = normalised(xp.stack([-y, x + 1e-6, xp.zeros_like(z)]).T)
    frame = xp.stack([vertices.T, axial.T, xp.cross(normals, axial).T, normals.T], 2)
    in_frame, in_patient = _pattern(spec, xp)
    positions = (frame.reshape(-1, 4) @ in_frame).reshape(3, len(vertices), -1)
    positions += in_patient[:, None]
    return xp.moveaxis(positions.reshape(3, *shape, -1), 0, -1)


@cache
def _pattern(spec: LevelSpec, xp: Backend) -> tuple[Array, Array]:
    """Each sample as a sum: (4, S) of the vertex, its tangents and its normal, and (3, S) of the patient's axes."""
    r = spec.ring_radius_mm
    in_frame = [(0.0, 0.0, height) for height in spec.profile_mm]
    in_frame += [(u, v, height) for height in spec.ring_mm for u, v in ((r, 0), (-r, 0), (0, r), (0, -r))]
    in_patient = [side * mm * axis for mm in spec.offsets_mm for side in (1, -1) for axis in np.eye(3)]
    columns = [(1, *offset, 0, 0, 0) for offset in in_frame] + [(1, 0, 0, 0, *offset) for offset in in_patient]
    rows = np.transpose(columns)
    return xp.array(rows[:4]), xp.array(rows[4:])


def _image_features(samples: Array, spec: LevelSpec, window: Window) -> list[Array]:
    xp = backend_of(samples)
    if spec.intensities == "z-score":
        centred = samples - _known_mean(samples.reshape(len(samples), -1))[:, None, None]
        deviation = xp.sqrt(_known_mean(centred.reshape(len(samples), -1) ** 2))[:, None, None]
        return [xp.fill_nan_(centred / (deviation + 1e-3), 0)]
    # The organ's own brightness varies with contrast phase and fat, so each sample also enters relative to it.
    just_inside, unit = _just_inside(samples, spec), (window[1] - window[0]) / 10
    brightness = _median(just_inside)
    spread = xp.fill_nan_(_median(xp.abs(just_inside - brightness)) / unit, 0)
    contrast = (samples - brightness) * (1 / unit)
    alike = xp.fill_nan_((1 / 3) / (contrast * contrast + 1 / 6), 0) - 0.7
    organ = xp.concatenate([windowed(brightness, window), spread], 2)
    organ = xp.broadcast_to(organ, (*samples.shape[:2], _ORGAN_FEATURES))
    return [windowed(samples, window), xp.fill_nan_(xp.tanh(contrast), 0), alike, organ]


def _roughness(above_darkest: Array, spec: LevelSpec, window: Window) -> Array:
    """Relative to the organ's own, which takes the scan's noise out of it."""
    xp = backend_of(above_darkest)
    roughness = xp.log(above_darkest + (window[1] - window[0]) / 50)
    return xp.fill_nan_(roughness - _median(_just_inside(roughness, spec)), 0)


def _median(samples: Array) -> Array:
    """(..., N, S) -> (..., 1, 1)."""
    return backend_of(samples).median(samples.reshape(*samples.shape[:-2], 1, -1))[..., None]


def _known_mean(rows: Array) -> Array:
    """Of the values in each row that are not NaN; NaN if there are none."""
    xp = backend_of(rows)
    is_known = ~xp.isnan(rows)
    counts = xp.array(is_known).sum(1)
    return xp.where(is_known, rows, 0).sum(1) / xp.where(counts > 0, counts, np.nan)


def _just_inside(samples: Array, spec: LevelSpec) -> Array:
    return _profile_between(samples[..., :COVERING_VERTICES, :], spec, -16, -4)


def _profile_between(samples: Array, spec: LevelSpec, low_mm: float, high_mm: float) -> Array:
    xp = backend_of(samples)
    return xp.take(samples, _profile_numbers(spec, low_mm, high_mm, xp), -1)


@cache
def _profile_numbers(spec: LevelSpec, low_mm: float, high_mm: float, xp: Backend) -> Array:
    return xp.indices([n for n, height in enumerate(spec.profile_mm) if low_mm <= height <= high_mm])


def _nearest(points: Array, vertices: Array, widths_mm: Sequence[float]) -> tuple[Array, list[Array]]:
    """For each vertex: the number of the nearest of the (P, 3) `points`, and how near it is at each width."""
    xp, arms = backend_of(points), points - vertices[:, None]
    squares = dot(arms, arms)
    least = xp.amin(squares, 1)
    # The floor keeps out denormal numbers, which slow a processor down.
    return squares.argmin(1), [xp.exp((least * (-0.5 / mm**2)).clip(-30, 0)) for mm in widths_mm]


def _pin_features(vertices: Array, normals: Array, pins: Array) -> Array:
    """How near the nearest of the (P, 3) `pins` is, at three scales, and how far along the normal it lies."""
    xp = backend_of(vertices)
    nearest, (pinned, near, wide) = _nearest(pins, vertices, (3, 10, 25))
    return 2 * xp.stack([pinned, near, wide, wide * dot(pins[nearest] - vertices, normals) / 10], 1)


def _prompt_features(
    sample: Sampler, vertices: Array, normals: Array, points: Array, samples: Array, spec: LevelSpec, window: Window
) -> Array:
    """Where the nearest of the (P, 3) `points` lies, and how alike its tissue and that on each side of a vertex are."""
    xp = backend_of(vertices)
    nearest, (near, middle, wide) = _nearest(points, vertices, (7, 18, 45))
    height, unit = dot(points[nearest] - vertices, normals), (window[1] - window[0]) / 10
    cube = xp.array([*product((-spec.voxel_mm, spec.voxel_mm), repeat=3)]).T
    clicked = _known_mean(sample(offset_points(points, cube))[0])[nearest]
    sides = _profile_between(samples, spec, -16, -4), _profile_between(samples, spec, 4, 16)
    alike = [(1 / (1 + 4 * ((side - clicked[:, None]) / unit) ** 2)).mean(1) * 2 - 1 for side in sides]
    contrast = xp.tanh((clicked - _median(_just_inside(samples, spec))[0]) / unit)
    spread = [wide * x for x in (xp.tanh(height / 25), contrast, *alike)]
    return 2 * xp.fill_nan_(xp.stack([near, middle, wide, middle * xp.tanh(height / 4), *spread], 1), 0)
