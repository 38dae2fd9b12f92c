"""The refiner: a small U-Net that reads the image around a prompt, and says which voxels the prompt corrects.

It knows no organ and no modality, so one model serves every segment.
"""

from dataclasses import asdict, dataclass
from typing import Any

from deepaction.backend import Array, Backend
from deepaction.backend.layers import Convolution, Linear, Stage, gathered, spread
from deepaction.backend.network import Network, load_network
from deepaction.files.model_file import model_path, write_model
from deepaction.files.output import PathLike
from deepaction.segmentation.corrections.inputs import CHANNELS, CONDITIONS, GUIDES

SHIPPED_REFINER = "refiner"


@dataclass(frozen=True)
class RefinerSpec:
    width: int = 32  # channels on the finest of the three levels; the others have twice and three times as many


class Refiner(Network):
    def __init__(self, spec: RefinerSpec) -> None:
        self.spec = spec
        self.card: dict[str, Any] = {}
        fine, middle, coarse = spec.width, 2 * spec.width, 3 * spec.width
        self.stem, self.conditions = Convolution(CHANNELS, fine, 4, 2), Linear(CONDITIONS, fine + middle + coarse)
        self.encoders = [Stage(fine, 1), Stage(middle, 2), Stage(coarse, 3)]
        self.downs = [Linear(8 * fine, middle), Linear(8 * middle, coarse)]
        self.ups = [Linear(middle, 8 * fine), Linear(coarse, 8 * middle)]
        self.decoders = [Stage(fine, 2), Stage(middle, 2)]
        self.wide, self.head = Linear(fine, middle), Linear(middle, 8 + GUIDES, zero=True)

    def __call__(self, image: Array, conditions: Array) -> Array:
        """(B, K, J, I) logits that a voxel which the prompt could change is wrong. See `refiner_inputs`."""
        xp, norm, width = self.backend, self.backend.layer_norm, self.spec.width
        image, biases = xp.fast(image), self.conditions(xp.fast(conditions))[:, None, None, None]
        fine = self.encoders[0](self.stem(image) + biases[..., :width])
        middle = self.encoders[1](self.downs[0](gathered(norm(fine))) + biases[..., width : 3 * width])
        coarse = self.encoders[2](self.downs[1](gathered(norm(middle))) + biases[..., 3 * width :])
        middle = self.decoders[1](middle + spread(self.ups[1](norm(coarse)), middle))
        fine = self.decoders[0](fine + spread(self.ups[0](norm(middle)), fine))
        out = xp.array(self.head(xp.relu_(self.wide(norm(fine)))))
        # Each block of eight cells gets a logit for each, and gains for the inputs at those cells.
        logits = out[..., :8]
        for guide in range(GUIDES):
            logits = logits + xp.array(gathered(image[..., guide, None])) * out[..., 8 + guide, None]
        return 2 * spread(logits)[..., 0] - 3

    def save(self, path: PathLike) -> None:
        arrays = {name: array.astype("float16") for name, array in self.arrays().items()}
        write_model(path, "correct", {**asdict(self.spec), "card": self.card}, arrays)


def load_refiner(backend: Backend, path: PathLike = SHIPPED_REFINER) -> Refiner:
    return load_network(model_path(path), "correct", RefinerSpec, Refiner, backend)
