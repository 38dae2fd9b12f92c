"""A trained segmentation model: templates, the detector, the networks of each level, and a card."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from deepaction.backend import Array, Backend, choose_backend
from deepaction.backend.network import Network, Weight, load_network
from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.files.model_file import CT_MODELS, MULTI_MODAL_MODEL, model_path, write_model
from deepaction.files.output import PathLike
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh
from deepaction.organs import ORGANS
from deepaction.segmentation.detector import Detector, DetectorSpec
from deepaction.segmentation.format1 import Locator, LocatorSpec
from deepaction.segmentation.networks import Level
from deepaction.segmentation.observation import LevelSpec
from deepaction.segmentation.preprocessing import Preprocessing
from deepaction.segmentation.uncertainty import Calibration


@dataclass(frozen=True)
class ModelSpec:
    """The header of a model file."""

    organs: tuple[str, ...]  # that the agent segments
    located: tuple[str, ...]  # that the detector finds: those, and maybe more
    window: tuple[float, float]  # every sample is clamped to it
    settings: Settings
    levels: tuple[LevelSpec, ...]
    check_below_dice: float  # a result that is expected to score less is flagged
    preprocessing: Preprocessing = "window"
    agent_window: tuple[float, float] | None = None  # the agents', if it is not the detector's
    fixed_labels: int = 4  # how many of ORGANS had a fixed label value when the model was made
    calibration: Calibration = field(default_factory=Calibration)
    detector: DetectorSpec | None = None
    locator: LocatorSpec | None = None  # in its place, in a model of format 1

    def __post_init__(self) -> None:
        if (self.detector is None) == (self.locator is None):
            raise InputError("The model is damaged: its header must describe one detector.")

    @property
    def sampled_window(self) -> tuple[float, float]:
        """The range that the agents' samples are clamped to."""
        return self.agent_window or self.window

    def label_of(self, organ: str) -> int:
        """An organ's value in a labelmap. The model's own organs follow the fixed ones, in the order it lists them."""
        fixed, fixed_later = [*ORGANS][: self.fixed_labels], [*ORGANS][self.fixed_labels :]
        return [*dict.fromkeys([*fixed, *self.organs, *fixed_later])].index(organ) + 1

    @property
    def modalities(self) -> tuple[str, ...]:
        """A model that reads values as they are needs Hounsfield units."""
        return ("CT",) if self.preprocessing == "window" else ("CT", "MR")


class Model(Network):
    """The weights and templates of one model file."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.card: dict[str, Any] = {}
        vertex_count = len(icosphere(spec.levels[0].subdivisions).vertices)
        # On the coarsest level, centred on the origin.
        self.templates: Array = Weight((len(spec.organs), vertex_count, 3), learned=False)
        self.detector = Detector(spec.detector, len(spec.located)) if spec.detector else None
        self.locator = Locator(spec.locator, len(spec.located), spec.window) if spec.locator else None
        self.levels = [Level(level, len(spec.organs)) for level in spec.levels]

    def template(self, organ: str) -> Mesh:
        """The mean shape, centred on the origin."""
        vertices = self.backend.numpy(self.templates[self.spec.organs.index(organ)]).copy()
        return Mesh(vertices, icosphere(self.spec.levels[0].subdivisions).faces)

    def with_detector(self) -> "Model":
        """Itself or, for a model of format 1, the shipped one whose detector serves it."""
        shipped = CT_MODELS["liver"] if self.spec.preprocessing == "window" else MULTI_MODAL_MODEL
        return load_model(shipped, self.backend) if self.detector is None else self

    def load(self, arrays: Mapping[str, np.ndarray], backend: Backend) -> Self:
        """Format 1 also holds an inspector, whose work the shipped detector does."""
        return super().load({name: x for name, x in arrays.items() if not name.startswith("inspector.")}, backend)

    def save(self, path: PathLike) -> None:
        arrays = {name: array.astype(np.float16) for name, array in self.arrays().items()}
        write_model(path, "segment", {**asdict(self.spec), "card": self.card}, arrays)


def load_model(path: PathLike, device: object = None) -> Model:
    """The model in a file, or the shipped one of that name. Raises InputError if it cannot be read."""
    return load_network(model_path(path), "segment", ModelSpec, Model, choose_backend(device))
