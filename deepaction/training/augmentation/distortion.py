"""Geometric augmentation. It moves the sampling positions, never the volume."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from deepaction.training.segment_recipe import Augmentation

_WAVES = 8


def tensor(values: object) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def relative_size(organ: Tensor) -> float:
    """Of an organ's (N, 3) vertices: 1 from a small liver's size up, and about 0.55 for a kidney."""
    return min(float((organ - organ.mean(0)).norm(dim=1).mean()) / 65, 1)


def random_linear(rng: np.random.Generator, degrees: float, scale: float, stretch: float) -> np.ndarray:
    """A 3 x 3 rotation, scaling and shear; the arguments are standard deviations."""
    rotation = Rotation.from_rotvec(rng.normal(size=3) * (0.7, 0.7, 1) * degrees, degrees=True).as_matrix()
    strain = rng.normal(size=(3, 3)).clip(-2, 2) * stretch * (0.4 + 0.6 * np.eye(3))
    return np.exp(scale * np.clip(rng.normal(), -2.2, 2.2)) * rotation @ (np.eye(3) + strain)


@dataclass(frozen=True)
class Distortion:
    """From the space that the agent acts in to the scan's: a smooth bending by plane waves, then an affine map."""

    linear: Tensor
    centre: Tensor
    wave_vectors: Tensor  # (3, W)
    phases: Tensor  # (W,)
    amplitudes: Tensor  # (W, 3)
    bumps: tuple[tuple[Tensor, float, Tensor], ...] = ()  # Gaussian ones: centre, width and displacement

    @classmethod
    def random(cls, rng: np.random.Generator, centre: Tensor, amount: Augmentation) -> "Distortion":
        strength = amount.affine * (2.5 if rng.random() < 0.08 else 1.0)  # now and then a patient lies well askew
        linear = random_linear(rng, 7 * strength, 0.09 * amount.affine, 0.07 * amount.affine)
        directions = rng.normal(size=(3, _WAVES))
        wave_numbers = 2 * np.pi / np.exp(rng.uniform(np.log(70), np.log(400), _WAVES))
        slopes = rng.normal(size=(_WAVES, 3)).clip(-1.5, 1.5) * rng.uniform(0.02, 0.085) * amount.bending
        waves = directions / np.linalg.norm(directions, axis=0) * wave_numbers
        phases = rng.uniform(0, 2 * np.pi, _WAVES)
        return cls(tensor(linear), centre, tensor(waves), tensor(phases), tensor(slopes / wave_numbers[:, None]))

    def with_lobe(self, organ: Tensor, rng: np.random.Generator) -> "Distortion":
        """Draw out or push in one end of the organ with these (N, 3) vertices: waves alone never make a long lobe."""
        arms = self.from_scan(organ)
        direction = tensor(rng.normal(size=3))
        end = arms[(arms @ direction).argmax()]
        width, heading = rng.uniform(30, 60) * relative_size(organ), end / end.norm() + tensor(rng.normal(0, 0.5, 3))
        return self.with_bump(end, width, heading / heading.norm() * width * rng.uniform(-0.5, 0.85))

    def with_bump(self, at: Tensor, width: float, pull: Tensor) -> "Distortion":
        """What is `at` a point moves by `pull`, which must be shorter than `width` for the map to have an inverse."""
        return replace(self, bumps=(*self.bumps, ((at + pull)[:, None], width, pull[:, None])))

    def to_scan(self, points: Tensor) -> Tensor:
        rows = points.reshape(-1, 3).T
        return torch.addmm(self.centre[:, None], self.linear, self._bend(rows) + rows).T.view(points.shape)

    def from_scan(self, points: Tensor) -> Tensor:
        bent = guess = self.linear.inverse() @ (points - self.centre).T
        for _ in range(16):
            guess = bent - self._bend(guess)
        return guess.T.contiguous()

    def _bend(self, rows: Tensor) -> Tensor:
        bend = self.amplitudes.T @ torch.addmm(self.phases[:, None], self.wave_vectors.T, rows).sin()
        for centre, width, pull in self.bumps:
            bend = bend - pull * ((rows - centre).square().sum(0) / (-2 * width**2)).clamp_min(-20).exp()
        return bend
