"""Surgery and tumours that change an organ's outline, in the image and in the truth alike."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.geometry.transform import affine, transform_points
from deepaction.segmentation.surface import length, topology
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.augmentation.fields import nearest_axis, noise_like, smooth_noise, soft_inside
from deepaction.training.truth import Truth

_MAX_RADIUS_MM = 60.0
_SPARSE = np.s_[::2, ::3, ::3]


@dataclass(frozen=True)
class Reshaping:
    """Balls that are added to the organ, or one that is subtracted and so large that its cut is nearly flat."""

    centres: Tensor  # (K, 3), the largest ball's first
    radii: Tensor  # (K,)
    adds: bool

    @classmethod
    def bulging_tumour(cls, truth: Truth, rng: np.random.Generator) -> "Reshaping":
        """A lobed mass of up to 12 cm, mostly on the side that faces the belly, where there is room for it."""
        middle, depth = truth.surface.mean(0), -float(truth.distance.values.min())
        radius = min(depth * rng.uniform(0.3, 1.35), _MAX_RADIUS_MM)
        places = truth.surface[rng.integers(len(truth.surface), size=3 + int(radius / 5))]
        outward, belly = _outward(truth.distance, places), tensor((-float(middle[0].sign()) * 0.6, 0.25, -1))
        best = (outward @ belly + (places - middle) @ belly / 150).argmax()
        centre = places[best] + outward[best] * radius * rng.uniform(-0.5, 0.55)
        directions = functional.normalize(tensor(rng.normal(size=(rng.integers(3), 3))), dim=1)
        radii = radius * tensor([0.9 if len(directions) else 1, *rng.uniform(0.45, 0.7, len(directions))])
        return cls(torch.cat([centre[None], centre + 0.55 * radius * directions]), radii, True)

    @classmethod
    def resection(cls, truth: Truth, rng: np.random.Generator) -> "Reshaping":
        """Of an end of the organ, or of up to its outer 60 %, as in a right hepatectomy."""
        middle, radius, direction = truth.surface.mean(0), rng.uniform(150, 500), rng.normal(size=3) * (1, 0.5, 0.3)
        is_major = rng.random() < 0.3
        normal = functional.normalize(
            tensor(direction * 0.3 + (float(middle[0].sign()), -0.4, 0) if is_major else direction), dim=0
        )
        height = ((truth.surface - middle) @ normal).quantile(
            rng.uniform(0.45, 0.6) if is_major else rng.uniform(0.6, 0.88)
        )
        return cls((middle + normal * (height + radius))[None], tensor([radius]), False)

    def distance(self, before: Roi) -> Roi:
        """The organ's signed distance map after the change, on the same grid."""
        to_balls = self._distance_map(before)
        after = torch.minimum(before.values, to_balls) if self.adds else torch.maximum(before.values, -to_balls)
        return Roi(after, before.ijk_to_ras)

    def truth(self, before: Truth, rng: np.random.Generator) -> Truth:
        """The ground truth after the change, with surface points as dense as before."""
        voxel_mm3 = abs(np.linalg.det(before.distance.ijk_to_ras))
        area = max(float((before.distance.values[_SPARSE].abs() < 5).sum()), 1) * 18 * voxel_mm3 / 10
        counts = (len(before.surface) * 4 * np.pi * self.radii**2 / area).long()
        directions = functional.normalize(torch.randn(int(counts.sum()), 3), dim=1)
        on_balls = (
            self.centres.repeat_interleave(counts, 0) + self.radii.repeat_interleave(counts)[:, None] * directions
        )
        on_balls = on_balls[(before.distance.interpolate(on_balls) > 0) == self.adds]
        surface = torch.cat([before.surface, on_balls])
        surface = surface[self.to_balls(surface) > -0.01]
        distance = self.distance(self._padded(before.distance) if self.adds else before.distance)
        return Truth(distance, surface[rng.permutation(len(surface))], before.is_cut)

    def moved(self, vertices: Tensor, truth: Truth, subdivisions: int) -> Tensor:
        """A mesh of the organ as it was, brought roughly onto the new `truth`."""
        centre, radius, mesh = self.centres[0], self.radii[0], topology(subdivisions, CPU)
        arms, to_balls = vertices - centre, self.to_balls(vertices)[:, None]
        if self.adds:
            arms = arms + 0.7 * radius * _outward(truth.distance, vertices[to_balls[:, 0] < 15]).mean(0).nan_to_num()
        points = torch.where(to_balls < 0, centre + radius * functional.normalize(arms, dim=1), vertices)
        share = (1 - to_balls / 30).clamp(0, 1)
        for _ in range(6):  # spreads the vertices over the new surface
            points = points + 0.7 * share * mesh.laplacian(points)
            points = points - share * truth.distance.interpolate(points)[:, None] * _outward(truth.distance, points)
        return points

    def painted(self, roi: Roi, distance: Tensor, rng: np.random.Generator, any_brightness: bool = False) -> Roi:
        """`distance` is each voxel's to the organ as it was. A mass of `any_brightness` need not look like a tumour."""
        to_balls = self._distance_map(roi)
        near = (to_balls if self.adds else torch.maximum(to_balls, distance - 3))[::3, ::3, ::3] < 16
        values, places = roi.values.clone(), 3 * near.nonzero()
        if len(places):
            box = tuple(map(slice, (places.amin(0) - 2).clamp_(min=0).tolist(), (places.amax(0) + 3).tolist()))
            if self.adds:
                within = values[_SPARSE][distance[_SPARSE] < 0]
                brightness = float(within.median()) if len(within) else 100.0
                _paint_mass(values[box], to_balls[box], distance[box], brightness, any_brightness, rng)
            else:
                _paint_bowel(values[box], to_balls[box], distance[box], _from_below(roi, distance, rng)[box], rng)
        return Roi(values, roi.ijk_to_ras)

    def to_balls(self, points: Tensor) -> Tensor:
        """The signed distance in mm from (N, 3) points to the nearest ball."""
        return (length(points[:, None] - self.centres) - self.radii).amin(1)

    def _padded(self, distance: Roi) -> Roi:
        """The map, extended until it holds the balls. Beyond its border a ball would go on without end."""
        centres = transform_points(np.linalg.inv(distance.ijk_to_ras), self.centres.numpy())
        reach = self.radii.numpy()[:, None] / distance.spacing + 2
        beyond = np.array([reach - centres, centres + reach + 1 - distance.values.shape[::-1]])
        padding = np.ceil(beyond.max(axis=1)).clip(0).astype(int)
        if not padding.any():
            return distance
        values = np.pad(distance.values.numpy(), padding.T[::-1], mode="edge")
        return Roi(torch.from_numpy(values), distance.ijk_to_ras @ affine(offset=-padding[0]))

    def _distance_map(self, roi: Roi) -> Tensor:
        """As `to_balls`, for each voxel."""
        nearest = None
        for centre, radius in zip(
            transform_points(np.linalg.inv(roi.ijk_to_ras), self.centres.numpy()), self.radii, strict=True
        ):
            k, j, i = (
                ((torch.arange(count) - middle) * mm).square()
                for count, middle, mm in zip(roi.values.shape, centre[::-1], roi.spacing[::-1], strict=True)
            )
            one = (k[:, None, None] + (j[:, None] + i)).sqrt_().sub_(radius)
            nearest = one if nearest is None else torch.minimum(nearest, one, out=one)
        assert nearest is not None
        return nearest


def _paint_mass(
    values: Tensor, to_mass: Tensor, distance: Tensor, brightness: float, any_brightness: bool, rng: np.random.Generator
) -> None:
    """A mottled tumour, often with a necrotic centre, and with patches of displaced fat around it."""
    fat = max(float(values.min()), -120) + rng.uniform(0, 50)
    rim = (smooth_noise(values, 6).mul_(2.5) + rng.uniform(-1, 4) - to_mass).clamp_(0, 1) * (distance / 4).clamp(0, 1)
    values.lerp_(values.clamp(max=min(fat, -30)), rim)
    # A tumour that is darker still would be the gallbladder.
    level = rng.uniform(0, 190) if any_brightness else max(brightness + rng.uniform(-65, 35), 35)
    mass = smooth_noise(values, int(rng.integers(8, 34))).mul_(rng.uniform(4, 28)).add_(level)
    if rng.random() < 0.5:
        necrosis = (smooth_noise(values, 6).mul_(10) - to_mass - rng.uniform(12, 35)).div_(6).clamp_(0, 1)
        mass.lerp_(mass.new_tensor(rng.uniform(20, 45)), necrosis.mul_(rng.uniform(0.3, 1)))
    values.lerp_(mass.add_(noise_like(values, rng), alpha=rng.uniform(3, 13)), soft_inside(to_mass, rng))


def _paint_bowel(values: Tensor, to_cut: Tensor, distance: Tensor, real: Tensor, rng: np.random.Generator) -> None:
    """Fat with loops of bowel that keep a little clear of the cut: `real` ones, and drawn ones where that is NaN."""
    loops = 6 * (rng.uniform(0, 1.5) - smooth_noise(values, int(rng.integers(5, 14))))
    fat = rng.uniform(-110, -60) + rng.uniform(3, 12) * noise_like(values, rng)
    bowel = torch.where(real.isnan(), fat + soft_inside(loops, rng) * rng.uniform(100, 200), real)
    clear = soft_inside(to_cut + rng.uniform(0, 3) + smooth_noise(values, 6).mul_(2).relu_(), rng)
    values.lerp_(fat.lerp_(bowel, clear), soft_inside(torch.maximum(to_cut, distance - 3), rng))


def _from_below(roi: Roi, distance: Tensor, rng: np.random.Generator) -> Tensor:
    """The scan, moved up and outwards, with NaN for the organ and for what the scan does not show."""
    moved = roi.values.masked_fill(distance < 4, torch.nan)
    for ras_axis, mm in (2, rng.uniform(50, 140)), (0, rng.uniform(-20, 70)):
        axis = nearest_axis(roi, ras_axis)
        count = round(mm / roi.ijk_to_ras[ras_axis, axis])
        moved = moved.roll(count, 2 - axis)
        moved.movedim(2 - axis, 0)[slice(count) if count >= 0 else slice(count, None)] = torch.nan
    return moved if rng.random() < 0.7 else moved.fill_(torch.nan)


def _outward(distance: Roi, points: Tensor) -> Tensor:
    """Unit vectors away from the organ."""
    steps = 2 * torch.eye(3)
    return functional.normalize(
        distance.interpolate(points[:, None] + steps) - distance.interpolate(points[:, None] - steps), dim=1
    )
