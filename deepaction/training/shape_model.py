"""The template and the statistical shape model, by iterated template-to-sample registration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepaction.backend.roi import CPU
from deepaction.geometry.icosphere import icosphere
from deepaction.segmentation.surface import topology
from deepaction.training.coherent_point_drift import coherent_point_drift
from deepaction.training.distances import gaps, irregularity
from deepaction.training.progress import Progress
from deepaction.training.truth import Truth

_MODES = 12


@dataclass(frozen=True, eq=False)
class ShapeModel:
    template: Tensor  # (N, 3) the mean shape, centred on the origin
    modes: Tensor  # (K, N, 3) one standard deviation of each mode of variation

    def variation(self, rng: np.random.Generator) -> Tensor:
        """A random (N, 3) departure from the mean, as large as those between patients."""
        return torch.einsum("k,knx->nx", torch.from_numpy(rng.normal(size=len(self.modes))).float(), self.modes)


def build_shape_model(truths: Sequence[Truth], subdivisions: int, rounds: int, most: int) -> ShapeModel:
    """From a sphere and at most `most` truths. Organs that their scan cuts off serve only if there are no others."""
    whole = [truth for truth in truths if not truth.is_cut] or truths
    whole = whole[:: -(-len(whole) // most)]
    template = torch.from_numpy(icosphere(subdivisions).vertices).float()
    progress = Progress("Averaging the shapes", rounds * len(whole))
    for _ in range(rounds):
        fits = torch.stack([fit_template(template, one, subdivisions, polish_steps=40) for one in progress.over(whole)])
        fits -= fits.mean(1, keepdim=True)
        template = fits.mean(0)
    _, sizes, directions = torch.linalg.svd((fits - template).flatten(1), full_matrices=False)
    modes = (sizes[:, None] * directions)[:_MODES] / len(fits) ** 0.5
    return ShapeModel(template, modes.view(len(modes), -1, 3))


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
