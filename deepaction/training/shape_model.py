"""The template and the statistical shape model, by iterated template-to-sample registration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.on_torch import CPU
from deepaction.geometry.icosphere import icosphere
from deepaction.segmentation.surface import topology
from deepaction.training.distances import gaps, irregularity
from deepaction.training.progress import Progress
from deepaction.training.truth import Truth

_MODES = 12


@dataclass(frozen=True, eq=False)
class ShapeModel:
    template: Tensor  # (N, 3) the mean shape, centred on the origin
    modes: Tensor  # (K, N, 3) one standard deviation of each mode of variation

    @classmethod
    def around(cls, template: Tensor, fits: Tensor) -> "ShapeModel":
        """With the principal components of (M, N, 3) fits of the template."""
        departures = (fits - fits.mean(1, keepdim=True) - template).flatten(1)
        _, sizes, directions = torch.linalg.svd(departures, full_matrices=False)
        modes = (sizes[:, None] * directions)[:_MODES] / len(fits) ** 0.5
        return cls(template, modes.view(len(modes), -1, 3))

    def variation(self, rng: np.random.Generator) -> Tensor:
        """A random (N, 3) departure from the mean, as large as those between patients."""
        return torch.einsum("k,knx->nx", torch.from_numpy(rng.normal(size=len(self.modes))).float(), self.modes)


def mean_shape(truths: Sequence[Truth], subdivisions: int, rounds: int, max_cases: int) -> Tensor:
    """The (N, 3) template, from a sphere and at most `max_cases` truths."""
    chosen = truths[:: -(-len(truths) // max_cases)]
    template = torch.from_numpy(icosphere(subdivisions).vertices).float()
    progress = Progress("Averaging the shapes", rounds * len(chosen))
    for _ in range(rounds):
        fits = torch.stack(
            [fit_template(template, one, subdivisions, polish_steps=40) for one in progress.over(chosen)]
        )
        fits -= fits.mean(1, keepdim=True)
        template = fits.mean(0)
    return template


def fit_template(template: Tensor, truth: Truth, subdivisions: int, polish_steps: int = 100) -> Tensor:
    """The template's vertices on the true surface: coherent point drift, then a descent on Eq. 6."""
    start = coherent_point_drift(template, truth.surface[:1500])
    mesh = topology(subdivisions, CPU)
    field = torch.zeros_like(start, requires_grad=True)
    rate = float(start.std(0).mean()) / 30
    optimiser = torch.optim.Adam([field], rate)

    def moved() -> Tensor:
        smooth = field + mesh.laplacian(field)  # steps taken together with the neighbours do not tangle the mesh
        return start + smooth + 0.7 * mesh.laplacian(smooth)

    for step in range(polish_steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / polish_steps)
        vertices = moved()
        gap = gaps(vertices, mesh, truth.distance.interpolate, truth.surface[step % 8 :: 8])
        loss = (gap.areas * gap.at_faces.abs()).mean() + gap.from_truth.mean() + 12 * irregularity(vertices, mesh)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return moved().detach()


def coherent_point_drift(
    source: Tensor, target: Tensor, width: float = 0.6, stiffness: float = 6.0, iterations: int = 40, rank: int = 100
) -> Tensor:
    """Move (N, 3) `source` points smoothly onto (M, 3) `target` points (Myronenko and Song, 2010).

    `width` is the reach of the motion's coherence, in root-mean-square radii of the target.
    """
    centre = target.mean(0)
    radius = (target - centre).square().sum(1).mean().sqrt()
    target = (target - centre) / radius
    start = (source - source.mean(0)) * (target.std(0) / source.std(0))

    # The motion is a sum of the Gaussian kernel's leading eigenvectors.
    strengths, modes = torch.linalg.eigh(torch.exp(-0.5 * (torch.cdist(start, start) / width) ** 2))
    basis = modes[:, -rank:] * strengths[-rank:].clamp_min(0).sqrt()
    moved, variance = start, torch.tensor(0.05)
    for _ in range(iterations):
        squared = torch.cdist(target, moved).square()
        logits = squared / (-2 * variance)
        membership = (logits - logits.amax(1, keepdim=True)).clamp_min(-30).softmax(1)  # denormal numbers are slow
        mass = membership.sum(0)[:, None]
        system = basis.T @ (mass * basis) + stiffness * variance * len(target) / 10 * torch.eye(basis.shape[1])
        moved = start + basis @ torch.linalg.solve(system, basis.T @ (membership.T @ target - mass * start))
        variance = (membership * squared).sum() / (3 * len(target))
    return moved * radius + centre
