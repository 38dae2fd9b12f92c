"""How wrong a finished mesh is likely to be, from the actors' expected errors and the detector's second opinion."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from deepaction.geometry.icosphere import icosphere, subdivided, subdivisions_of
from deepaction.geometry.masks import uncropped
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.pieces import pieces_of
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume

FloatT = TypeVar("FloatT", float, np.ndarray)

_COARSE_SHARE = 0.75  # the coarsest actor sees far enough to miss a lobe; the finest knows the edge better
_SERIOUS_LOSS, _SERIOUS_MM = 20.0, 30.0  # set on degraded scans of the patients that the detector never saw
_VOXEL_MM = 8.0
_SUBDIVISIONS = 3  # of a mesh that is as fine as the mask
_AGREEMENT = 0.4  # two shares of a voxel differ by up to this along a boundary on which both agree


class Disagreement(NamedTuple):
    dice_loss: float  # percent, with squares, so that a blurred boundary in the right place costs little
    at_vertices_mm: np.ndarray  # (N,) the thickness of the disputed layer at each vertex

    @property
    def is_serious(self) -> bool:
        return bool(self.dice_loss > _SERIOUS_LOSS or self.at_vertices_mm.max() > _SERIOUS_MM)

    @property
    def errors_mm(self) -> np.ndarray:
        """Unless the dispute is serious, a layer as thin as the mask's voxels is put down to their coarseness."""
        return self.at_vertices_mm if self.is_serious else self.at_vertices_mm - np.float32(_VOXEL_MM)


def disagreement(mesh: Mesh, detected: Volume) -> Disagreement:
    """`detected` holds the share of each voxel that the organ fills, and NaN out of view."""
    subdivisions = subdivisions_of(mesh.faces)
    sphere = icosphere(min(subdivisions, _SUBDIVISIONS))
    mesh = Mesh(mesh.vertices[: len(sphere.vertices)], sphere.faces)
    in_view = np.isfinite(detected.array)
    detected_shares, mesh_shares = np.where(in_view, detected.array, 0), _shares(mesh, detected) * in_view
    detected_shares.put(_islands(detected_shares, mesh_shares), 0)
    differences = np.abs(mesh_shares - detected_shares)
    loss = 100 * np.square(differences).sum() / (np.square(mesh_shares).sum() + np.square(detected_shares).sum() + 1e-6)

    disputed = np.flatnonzero(differences > _AGREEMENT)
    volumes_mm3 = (differences.take(disputed) - _AGREEMENT) / (1 - _AGREEMENT) * 1000 * detected.voxel_ml
    places = transform_points(detected.ijk_to_ras, np.transpose(np.unravel_index(disputed, mesh_shares.shape)[::-1]))
    nearest = _nearest(mesh.vertices, places)
    # Volume over area, each spread over a patch that is wider than a voxel.
    both = np.stack([np.bincount(nearest, volumes_mm3, len(mesh.vertices)), mesh.vertex_areas])
    for _ in range(2):
        both = both + both[:, sphere.neighbours].sum(axis=2)
    thickness = (both[0] / np.maximum(both[1], 1e-6)).astype(np.float32)
    return Disagreement(float(loss), subdivided(thickness, _SUBDIVISIONS, subdivisions))


def _islands(detected_shares: np.ndarray, mesh_shares: np.ndarray) -> np.ndarray:
    """Flat indices of the detector's pieces that the mesh does not touch, except the one it takes for the organ."""
    is_used = detected_shares > _AGREEMENT
    used, pieces = np.flatnonzero(is_used), pieces_of(is_used)
    is_island = np.bincount(pieces, mesh_shares.take(used), 1) == 0
    is_island[np.bincount(pieces, detected_shares.take(used) ** 2, 1).argmax()] = False
    return used[is_island[pieces]]


def _nearest(vertices: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The number of the vertex that is nearest to each place. For so few, importing a k-d tree would take longer."""
    middle = vertices.mean(axis=0)
    vertices, places = vertices - middle, (places - middle).astype(np.float32)
    halves = np.square(vertices).sum(axis=1) / 2
    parts = np.array_split(places, len(places) // 100 + 1)  # small enough for the cache
    return np.concatenate([(halves - part @ vertices.T).argmin(axis=1) for part in parts])


def _shares(mesh: Mesh, grid: Volume) -> np.ndarray:
    """How much of each voxel lies inside the mesh, from eight points in each."""
    fine = Volume(np.zeros(2 * grid.size[::-1], np.uint8), grid.ijk_to_ras @ affine(np.eye(3) / 2, np.full(3, -0.25)))
    inside = uncropped(rasterise(mesh, fine), fine).array
    counts = inside[::2] + inside[1::2]
    counts = counts[:, ::2] + counts[:, 1::2]
    return (counts[:, :, ::2] + counts[:, :, 1::2]) / np.float32(8)


class Uncertainty(NamedTuple):
    """The errors to expect of one mesh."""

    at_vertices_mm: np.ndarray
    surface_mm: float  # their mean over the surface within the scan
    dice_loss: float  # percent: the share of the organ that a layer so thick would hold

    @classmethod
    def of(
        cls, coarse: np.ndarray, fine: np.ndarray, mesh: Mesh, in_view: np.ndarray, volume_ml: float
    ) -> "Uncertainty":
        """`coarse` and `fine` are what two levels expect at each vertex; `volume_ml` is of the part in view."""
        errors = coarse**_COARSE_SHARE * fine ** (1 - _COARSE_SHARE)
        areas = mesh.vertex_areas * (in_view if in_view.any() else 1)
        layer_ml = float(errors @ areas) / 1000
        return cls(errors, float(np.average(errors, weights=areas)), 50 * layer_ml / max(volume_ml, 1e-3))


@dataclass(frozen=True)
class PowerLaw:
    gain: float
    power: float = 1.0

    @classmethod
    def fitted(cls, x: np.ndarray, y: np.ndarray) -> "PowerLaw":
        """Among logarithms, so that a few disasters do not decide it."""
        power = float(np.clip(np.polyfit(np.log(x), np.log(y), 1)[0], 0.7, 2))
        return cls(round(float(np.exp(np.mean(np.log(y) - power * np.log(x)))), 4), round(power, 3))

    def __call__(self, x: float) -> float:
        return self.gain * x**self.power


@dataclass(frozen=True)
class Calibration:
    """From the actors' uncertainty to the errors that went with it on degraded validation scans."""

    surface_mm: PowerLaw = PowerLaw(1.0)
    dice_loss: PowerLaw = PowerLaw(1.0)
    second_opinion: float = 0.0  # the disagreement's share, among logarithms, of what `dice_loss` is given

    def applied(self, uncertainty: Uncertainty, second: Disagreement | None) -> Uncertainty:
        surface_mm = self.surface_mm(uncertainty.surface_mm)
        at_vertices = uncertainty.at_vertices_mm * np.float32(surface_mm / uncertainty.surface_mm)
        loss = uncertainty.dice_loss
        if second is not None:
            loss = blended(loss, second.dice_loss, self.second_opinion)
            at_vertices = np.maximum(at_vertices, second.errors_mm)
        return Uncertainty(at_vertices, surface_mm, min(self.dice_loss(loss), 100.0))


def blended(own: FloatT, second: FloatT, share: float) -> FloatT:
    """A weighted geometric mean."""
    return own ** (1 - share) * second**share
