"""The observation o_t of a mesh: image samples around each vertex, and point features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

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

    features: Array  # (N, feature_count)
    vertices: Array  # (N, 3)
    normals: Array  # (N, 3)
    laplacian: Array  # (N, 3)
    in_view: Array  # (N,) whether the vertex is inside the scan


class Clicks(NamedTuple):
    """The user's (P, 3) RAS points: on the boundary, in the organ, and not in it."""

    pins: Array
    included: Array
    excluded: Array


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


def observe(sample: Sampler, vertices: Array, clicks: Clicks, spec: LevelSpec, window: Window) -> Observation:
    """The observation of one mesh.

    Args:
        sample: Reads the image. Its result has an axis of channels first: the values, then the darkest if asked for.
        vertices: (N, 3) in mm, in the frame that `sample` reads.
        clicks: In the same frame.
        spec: The level, which says where to sample.
        window: The range of the image's values.
    """
    xp = backend_of(vertices)
    mesh = topology(spec.subdivisions, xp)
    normals, laplacian = mesh.normals(vertices), mesh.laplacian(vertices)
    samples, *darkest = sample(sample_positions(vertices, normals, spec))

    arms = vertices - vertices.mean(0)
    radius = xp.sqrt(dot(arms, arms).mean()[None])
    bend = laplacian * (2.0**spec.subdivisions / radius * 4)  # alike on every level and for every organ
    size = xp.broadcast_to(xp.log(radius / 80), (len(arms), 1))
    point_features = [arms / radius, normals, bend, dot(bend, normals)[:, None], size]

    features = [
        *_image_features(samples, spec, window),
        *(_roughness(samples - low, spec, window) for low in darkest),
        *point_features,
        _pin_features(vertices, normals, clicks.pins),
    ]
    for points in (clicks.included, clicks.excluded) if spec.prompts else ():
        features.append(_prompt_features(sample, vertices, normals, points, samples, spec, window))
    on_surface = min(range(len(spec.profile_mm)), key=lambda n: abs(spec.profile_mm[n]))
    return Observation(xp.concatenate(features, 1), vertices, normals, laplacian, ~xp.isnan(samples[:, on_surface]))


def sample_positions(vertices: Array, normals: Array, spec: LevelSpec) -> Array:
    """(N, sample_count, 3): where the image is read for each vertex."""
    # One tangent lies in the axial plane. It is undefined only where a normal points exactly up or down.
    xp = backend_of(vertices)
    x, y, z = normals.T
    axial = normalised(xp.stack([-y, x + 1e-6, xp.zeros_like(z)]).T)
    frame = xp.stack([vertices.T, axial.T, xp.cross(normals, axial).T, normals.T], 2)
    in_frame, in_patient = _pattern(spec, xp)
    positions = (frame.reshape(-1, 4) @ in_frame).reshape(3, len(vertices), -1)
    positions += in_patient[:, None]
    return xp.moveaxis(positions, 0, -1)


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
        centred = samples - _known_mean(samples.reshape(1, -1))
        return [xp.fill_nan_(centred / (xp.sqrt(_known_mean(centred.reshape(1, -1) ** 2)) + 1e-3), 0)]
    # The organ's own brightness varies with contrast phase and fat, so each sample also enters relative to it.
    just_inside = _just_inside(samples, spec)
    brightness = xp.median(just_inside)
    unit = (window[1] - window[0]) / 10
    spread = xp.fill_nan_(xp.median(xp.abs(just_inside - brightness)) / unit, 0)
    contrast = (samples - brightness) * (1 / unit)
    alike = xp.fill_nan_((1 / 3) / (contrast * contrast + 1 / 6), 0) - 0.7
    organ = xp.broadcast_to(xp.concatenate([windowed(brightness, window), spread]), (len(samples), _ORGAN_FEATURES))
    return [windowed(samples, window), xp.fill_nan_(xp.tanh(contrast), 0), alike, organ]


def _roughness(above_darkest: Array, spec: LevelSpec, window: Window) -> Array:
    """Relative to the organ's own, which takes the scan's noise out of it."""
    xp = backend_of(above_darkest)
    roughness = xp.log(above_darkest + (window[1] - window[0]) / 50)
    return xp.fill_nan_(roughness - xp.median(_just_inside(roughness, spec)), 0)


def _known_mean(rows: Array) -> Array:
    """Of the values in each row that are not NaN; NaN if there are none."""
    xp = backend_of(rows)
    is_known = ~xp.isnan(rows)
    counts = xp.array(is_known).sum(1)
    return xp.where(is_known, rows, 0).sum(1) / xp.where(counts > 0, counts, np.nan)


def _just_inside(samples: Array, spec: LevelSpec) -> Array:
    """One row."""
    return _profile_between(samples[:COVERING_VERTICES], spec, -16, -4).reshape(1, -1)


def _profile_between(samples: Array, spec: LevelSpec, low_mm: float, high_mm: float) -> Array:
    xp = backend_of(samples)
    return xp.take(samples, _profile_numbers(spec, low_mm, high_mm, xp), 1)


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
    if not len(pins):
        return xp.zeros((len(vertices), _PIN_FEATURES))
    nearest, (pinned, near, wide) = _nearest(pins, vertices, (3, 10, 25))
    return 2 * xp.stack([pinned, near, wide, wide * dot(pins[nearest] - vertices, normals) / 10], 1)


def _prompt_features(
    sample: Sampler, vertices: Array, normals: Array, points: Array, samples: Array, spec: LevelSpec, window: Window
) -> Array:
    """Where the nearest of the (P, 3) `points` lies, and how alike its tissue and that on each side of a vertex are."""
    xp = backend_of(vertices)
    if not len(points):
        return xp.zeros((len(vertices), PROMPT_FEATURES // 2))
    nearest, (near, middle, wide) = _nearest(points, vertices, (7, 18, 45))
    height, unit = dot(points[nearest] - vertices, normals), (window[1] - window[0]) / 10
    cube = xp.array([*product((-spec.voxel_mm, spec.voxel_mm), repeat=3)]).T
    clicked = _known_mean(sample(offset_points(points, cube))[0])[nearest]
    sides = _profile_between(samples, spec, -16, -4), _profile_between(samples, spec, 4, 16)
    alike = [(1 / (1 + 4 * ((side - clicked[:, None]) / unit) ** 2)).mean(1) * 2 - 1 for side in sides]
    contrast = xp.tanh((clicked - xp.median(_just_inside(samples, spec))) / unit)
    spread = [wide * x for x in (xp.tanh(height / 25), contrast, *alike)]
    return 2 * xp.fill_nan_(xp.stack([near, middle, wide, middle * xp.tanh(height / 4), *spread], 1), 0)
