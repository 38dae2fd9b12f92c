"""Surgery and tumours that change an organ's outline, in the image and in the truth alike."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepaction.backend.roi import Roi
from deepaction.geometry.transform import transform_points
from deepaction.segmentation.surface import length
from deepaction.training.augmentation.appearance import blobs, noise_like, soft_inside
from deepaction.training.augmentation.distortion import tensor
from deepaction.training.truth import Truth


@dataclass(frozen=True)
class Reshaping:
    """A ball is added to the organ, or taken from it: then so large a one that the cut is nearly flat."""

    centre: Tensor
    radius: float
    adds: bool

    @classmethod
    def bulging_tumour(cls, truth: Truth, rng: np.random.Generator) -> "Reshaping":
        """Mostly on the side that faces the belly, where there is room for it."""
        middle, depth = truth.surface.mean(0), -float(truth.distance.values.min())
        places = truth.surface[rng.integers(len(truth.surface), size=3)]
        place = places[((places - middle) @ tensor((-float(middle[0].sign()) / 2, 0.5, -1))).argmax()]
        radius, outward = depth * rng.uniform(0.3, 0.9), _slope(truth.distance, place[None])[0]
        return cls(place + outward * radius * rng.uniform(-0.5, 0.3), radius, True)

    @classmethod
    def resection(cls, truth: Truth, rng: np.random.Generator) -> "Reshaping":
        direction = functional.normalize(tensor(rng.normal(size=3) * (1, 0.5, 0.3)), dim=0)
        middle, radius = truth.surface.mean(0), rng.uniform(150, 500)
        height = ((truth.surface - middle) @ direction).quantile(rng.uniform(0.6, 0.88))
        return cls(middle + direction * (height + radius), radius, False)

    def distance(self, before: Roi) -> Roi:
        to_ball = self._to_ball(before)
        after = torch.minimum(before.values, to_ball) if self.adds else torch.maximum(before.values, -to_ball)
        return Roi(after, before.ijk_to_ras)

    def truth(self, before: Truth, rng: np.random.Generator) -> Truth:
        area = float((before.distance.values.abs() < 5).sum()) * abs(np.linalg.det(before.distance.ijk_to_ras)) / 10
        count = int(len(before.surface) * 4 * np.pi * self.radius**2 / area)
        on_ball = self.centre + self.radius * functional.normalize(torch.randn(count, 3), dim=1)
        on_ball = on_ball[(before.distance.interpolate(on_ball) > 0) == self.adds]
        surface = torch.cat([before.surface[length(before.surface - self.centre) > self.radius], on_ball])
        return Truth(self.distance(before.distance), surface[rng.permutation(len(surface))], before.is_cut)

    def moved(self, vertices: Tensor, truth: Truth) -> Tensor:
        """A mesh of the organ as it was, brought roughly onto the new `truth`."""
        arms = vertices - self.centre
        touched = (length(arms) < self.radius)[:, None]
        if self.adds:
            outward = functional.normalize(self.centre - vertices.mean(0), dim=0)
            arms = arms + 0.7 * self.radius * outward
        points = self.centre + self.radius * functional.normalize(arms, dim=1)
        for _ in range(2):
            points = points - truth.distance.interpolate(points)[:, None] * _slope(truth.distance, points)
        return torch.where(touched, points, vertices)

    def painted(self, roi: Roi, distance: Tensor, rng: np.random.Generator) -> Roi:
        """`distance` is each voxel's to the organ as it was."""
        values, to_ball = roi.values, self._to_ball(roi)
        texture = blobs(values, int(rng.integers(12, 30)))
        if self.adds:
            within = values[::2, ::3, ::3][distance[::2, ::3, ::3] < 0]
            brightness = float(within.median()) if len(within) else 100.0
            level = max(brightness + rng.uniform(-70, 40), 35)  # darker still, it would be the gallbladder
            new, share = level + rng.uniform(4, 22) * texture, soft_inside(to_ball, rng)
        else:  # fat, with loops of bowel that keep a little clear of the cut
            bowel = soft_inside(torch.maximum(6 * (rng.uniform(0, 1.5) - texture), to_ball + rng.uniform(1, 8)), rng)
            new = rng.uniform(-110, -60) + bowel * rng.uniform(100, 180)
            share = soft_inside(torch.maximum(to_ball, distance - 3), rng)
        return Roi(values.lerp(new + rng.uniform(3, 12) * noise_like(values, rng), share), roi.ijk_to_ras)

    def _to_ball(self, roi: Roi) -> Tensor:
        centre = transform_points(np.linalg.inv(roi.ijk_to_ras), self.centre.numpy())[::-1]
        k, j, i = (
            ((torch.arange(count) - middle) * mm).square()
            for count, middle, mm in zip(roi.values.shape, centre, roi.spacing[::-1], strict=True)
        )
        return (k[:, None, None] + (j[:, None] + i)).sqrt_().sub_(self.radius)


def _slope(distance: Roi, points: Tensor) -> Tensor:
    """Unit vectors away from the organ."""
    steps = 2 * torch.eye(3)
    return functional.normalize(
        distance.interpolate(points[:, None] + steps) - distance.interpolate(points[:, None] - steps), dim=1
    )
