"""Fitting a spline that maps meshes onto surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft, optimize

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume
from deepaction.phantom.spline import RIM, Spline, along_axes, cross, slope_matrices
from deepaction.phantom.surface_points import SurfacePoints

_RIDGE_MM2 = 2000.0  # an axis along which the organs spread less than this keeps the common scale
_FRICTION = 0.03  # a surface's pull along itself, against its pull across
_OUTLIER_MM = 25.0  # a vertex that the affine map misses by this much counts half


@dataclass(frozen=True, eq=False)
class SurfacePair:
    """A mesh, and the surface that it is to be mapped onto."""

    mesh: Mesh
    surface: SurfacePoints
    field_of_view: Volume  # beyond it the surface is unknown
    trust: np.ndarray  # (N,) from 0 to 1: how surely each vertex lies on its organ's boundary
    partners: np.ndarray  # (N, 3) about where on the surface each vertex belongs


class Springs(NamedTuple):
    """Quadratic penalties, each of which pulls the image of a point towards a target."""

    points: np.ndarray  # (N, 3)
    targets: np.ndarray  # (N, 3)
    strengths: np.ndarray  # (N, 3, 3) per mm²: a spring may pull in some directions and not in others


@dataclass(frozen=True)
class Stiffness:
    """The deformation is a Matérn random field, and the weights below are per cm² of surface and mm² of misfit."""

    knot_mm: float = 13.0
    margin_mm: float = 60.0  # the deformation ends this far beyond the meshes' box
    amplitude_mm: float = 10.0
    reach_mm: float = 25.0
    lengthwise: float = 2.0  # the reach is this many times longer from head to feet
    smoothness: float = 2.5  # the power with which the spectrum falls
    partner_weight: float = 0.0005
    surface_weights: tuple[float, ...] = (0, 0.01, 0.05, 0.2, 0.6)  # one for each round of matching
    steps: int = 12  # of L-BFGS in each round
    min_volume: float = 0.3  # a cell that shrinks to less than this share is penalised
    fold_weight: float = 500.0
    volume_weight: float = 0.5  # against any change of a cell's volume
    outlier_mm: float = 8.0  # beyond this gap a surface pulls no harder


def fit_affine(pairs: Sequence[SurfacePair]) -> np.ndarray:
    """The 4 x 4 map of the vertices to their partners, by robust least squares.

    It is regularised towards a uniform scaling, since a few organs hardly determine the shear of a whole body.
    """
    source, target = (np.concatenate(x) for x in zip(*((p.mesh.vertices, p.partners) for p in pairs), strict=True))
    # Every organ has the same weight, whatever its size, since their positions vary independently.
    given = np.concatenate([p.trust / len(p.trust) for p in pairs])
    weights, ridge = given, _RIDGE_MM2 * np.eye(3)
    for _ in range(5):
        centres = [np.average(points, axis=0, weights=weights) for points in (source, target)]
        a, b = (source - centres[0]) * weights[:, None] ** 0.5, (target - centres[1]) * weights[:, None] ** 0.5
        scale = ((np.sum(b * b) + _RIDGE_MM2) / (np.sum(a * a) + _RIDGE_MM2)) ** 0.5
        linear = np.linalg.solve(a.T @ a + ridge, a.T @ b + scale * ridge).T
        if np.linalg.det(linear) < 0.2 * scale**3:  # the organs contradict one another
            linear = scale * np.eye(3)
        matrix = affine(linear, centres[1] - linear @ centres[0])
        weights = given / (1 + np.square(transform_points(matrix, source) - target).sum(axis=1) / _OUTLIER_MM**2)
    return matrix


class SplineFit:
    """Fits the deformation that remains after `matrix`, on knots along the columns of `axes`. It may still fold."""

    def __init__(
        self, pairs: Sequence[SurfacePair], matrix: np.ndarray, axes: np.ndarray, stiffness: Stiffness
    ) -> None:
        self._pairs, self._stiffness = pairs, stiffness
        self._meshes = [SurfacePoints.of_mesh(pair.mesh) for pair in pairs]
        self._undeformed = _undeformed_spline(
            np.concatenate([mesh.points for mesh in self._meshes]), matrix, axes, stiffness
        )
        self._field = _Field(self._undeformed, stiffness)
        self._spectrum = np.zeros((3, *self._field.variances.shape))

    @property
    def spline(self) -> Spline:
        return replace(self._undeformed, coefficients=self._field.coefficients(self._spectrum).astype(float))

    def run(self) -> Spline:
        """Pull each vertex to its partner at first, and then ever more to the surface, along which it may slide."""
        for surface_weight in self._stiffness.surface_weights:
            self._relax(self._surface_springs(surface_weight))
        return self.spline

    def add(self, springs: Springs) -> Spline:
        """Continue the fit with further springs."""
        self._relax([*self._surface_springs(self._stiffness.surface_weights[-1]), springs])
        return self.spline

    def _surface_springs(self, weight: float) -> list[Springs]:
        spline = self.spline
        return [
            _springs(pair, mesh, spline(mesh.points), weight, self._stiffness)
            for pair, mesh in zip(self._pairs, self._meshes, strict=True)
        ]

    def _relax(self, springs: Sequence[Springs]) -> None:
        points, targets, strengths = map(np.concatenate, zip(*springs, strict=True))
        field, linear = self._field, self._undeformed.matrix[:3, :3]
        weights = self._undeformed.weights_at(points).astype(np.float32)
        wanted = transform_points(np.linalg.inv(self._undeformed.matrix), targets) - points
        wanted, strengths = wanted.astype(np.float32), (linear.T @ strengths @ linear).astype(np.float32)
        # Scaled like this, low and high frequencies converge about equally fast.
        scale = (1 / field.variances + np.einsum("naa", strengths).sum() / field.variances.size) ** -0.5

        def energy(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            spectrum = scale * scaled.reshape(3, *scale.shape)
            coefficients = field.coefficients(spectrum)
            misfit = weights @ coefficients.reshape(3, -1).T - wanted
            forces, bending = np.einsum("nab,nb->na", strengths, misfit), spectrum / field.variances
            squeeze, gradient = field.squeeze(coefficients)
            gradient += (weights.T @ forces).T.reshape(gradient.shape)
            total = ((forces * misfit).sum() + (bending * spectrum).sum()) / 2 + squeeze
            return total, (scale * (field.spectrum(gradient) + bending)).ravel()

        options = {"maxiter": self._stiffness.steps, "maxcor": 6}
        found = optimize.minimize(
            energy, (self._spectrum / scale).ravel(), method="L-BFGS-B", jac=True, options=options
        )
        self._spectrum = scale * found.x.reshape(self._spectrum.shape)


def _undeformed_spline(points: np.ndarray, matrix: np.ndarray, axes: np.ndarray, stiffness: Stiffness) -> Spline:
    cell = axes / np.linalg.norm(axes, axis=0) * stiffness.knot_mm
    cell[:, 2] *= np.sign(np.linalg.det(cell))
    indices = points @ np.linalg.inv(cell).T
    size = np.ceil(np.ptp(indices, axis=0) + 2 * stiffness.margin_mm / stiffness.knot_mm).astype(int) + 2 * RIM - 1
    first = (indices.min(axis=0) + indices.max(axis=0) - (size - 1)) / 2
    return Spline(matrix, affine(cell, cell @ first), np.zeros((3, *size[::-1])))


def _springs(
    pair: SurfacePair, mesh: SurfacePoints, places: np.ndarray, surface_weight: float, stiffness: Stiffness
) -> Springs:
    """The partner's and the surface's pull on each vertex, now at `places`, summed to one spring."""
    to_partner = stiffness.partner_weight * np.maximum(pair.trust, 0.05) * mesh.areas / 100
    springs, forces = to_partner[:, None, None] * np.eye(3), to_partner[:, None] * (pair.partners - places)
    if surface_weight:
        now = SurfacePoints.of_mesh(Mesh(places, pair.mesh.faces))
        sample, in_view = pair.surface.thinned(len(places)), pair.field_of_view.mm_outside(places) < 0
        # Both ways, so that neither surface keeps a lobe that the other lacks.
        for vertex, target, point, areas in (
            (np.arange(len(places)), pair.surface, pair.surface.nearest_to(now), mesh.areas * in_view),
            (now.nearest_to(sample), sample, slice(None), sample.areas),
        ):
            normals, gaps = target.normals[point], target.points[point] - places[vertex]
            weights = surface_weight / 100 * areas * pair.trust[vertex]
            weights /= np.sqrt(1 + np.square(gaps).sum(axis=1) / stiffness.outlier_mm**2)
            spring = weights[:, None, None] * (normals[:, :, None] * normals[:, None] + _FRICTION * np.eye(3))
            np.add.at(springs, vertex, spring)
            np.add.at(forces, vertex, np.einsum("nab,nb->na", spring, gaps))
    return Springs(mesh.points, places + np.linalg.solve(springs, forces[..., None])[..., 0], springs)


class _Field:
    """The deformation in a sine basis that is zero at the rim, with its prior variances and volume penalty."""

    def __init__(self, spline: Spline, stiffness: Stiffness) -> None:
        self._stiffness, self._cell = stiffness, spline.knots_to_ras[:3, :3].astype(np.float32)
        shape = spline.coefficients.shape[1:]
        counts = [n - 2 * RIM for n in shape]
        self._waves = [
            np.pad(fft.dst(np.eye(n, dtype=np.float32), 1, norm="ortho"), ((RIM, RIM), (0, 0))) for n in counts
        ]
        self._slopes = [[m.astype(np.float32) for m in matrices] for matrices in slope_matrices(shape, 1)]
        upright = np.square(self._cell[2, ::-1] / stiffness.knot_mm)
        reaches = stiffness.reach_mm / stiffness.knot_mm * stiffness.lengthwise**upright
        k, j, i = np.ix_(
            *(reach * np.pi * np.arange(1, n + 1) / (n + 1) for reach, n in zip(reaches, counts, strict=True))
        )
        power = (1 + k**2 + j**2 + i**2) ** -stiffness.smoothness
        self.variances = stiffness.amplitude_mm**2 * power / power.mean()

    def coefficients(self, spectrum: np.ndarray) -> np.ndarray:
        return along_axes(spectrum.astype(np.float32), self._waves)

    def spectrum(self, coefficients: np.ndarray) -> np.ndarray:
        return along_axes(coefficients, [waves.T for waves in self._waves])

    def squeeze(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of the cells' changes in volume, steep near a fold, and its gradient."""
        a, b, c = (
            along_axes(coefficients, slopes) + edge[:, None, None, None]
            for slopes, edge in zip(self._slopes, self._cell.T, strict=True)
        )
        cofactors, whole = (cross(b, c), cross(c, a), cross(a, b)), np.linalg.det(self._cell)
        ratio = (a * cofactors[0]).sum(axis=0) / whole
        lack = np.minimum(ratio - self._stiffness.min_volume, 0)
        folding, swelling = self._stiffness.fold_weight * lack, self._stiffness.volume_weight * (ratio - 1)
        force, gradient = (folding + swelling) / whole, np.zeros_like(coefficients)
        for cofactor, slopes in zip(cofactors, self._slopes, strict=True):
            gradient += along_axes(force * cofactor, [matrix.T for matrix in slopes])
        return float(np.vdot(folding, lack) + np.vdot(swelling, ratio - 1)) / 2, gradient
