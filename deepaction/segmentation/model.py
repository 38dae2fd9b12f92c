"""A trained segmentation model: templates, the detector, the networks of each level, and a card."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from deepaction.backend.weights import load_stored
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


class Model(nn.Module):
    """The weights and templates of one model file."""

    templates: Tensor  # (organs, N, 3) on the coarsest level, centred on the origin

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.card: dict[str, Any] = {}
        vertex_count = len(icosphere(spec.levels[0].subdivisions).vertices)
        self.register_buffer("templates", torch.zeros(len(spec.organs), vertex_count, 3))
        self.detector = Detector(spec.detector, len(spec.located)) if spec.detector else None
        self.locator = Locator(spec.locator, len(spec.located), spec.window) if spec.locator else None
        self.levels = nn.ModuleList(Level(level, len(spec.organs)) for level in spec.levels)

    def level(self, number: int) -> Level:
        level = self.levels[number]
        assert isinstance(level, Level)
        return level

    def template(self, organ: str) -> Mesh:
        """The mean shape, centred on the origin."""
        vertices = self.templates[self.spec.organs.index(organ)].cpu().numpy().copy()
        return Mesh(vertices, icosphere(self.spec.levels[0].subdivisions).faces)

    def with_detector(self) -> "Model":
        """Itself or, for a model of format 1, the shipped one whose detector serves it."""
        shipped = CT_MODELS["liver"] if self.spec.preprocessing == "window" else MULTI_MODAL_MODEL
        return load_model(shipped, self.templates.device) if self.detector is None else self

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Format 1 also holds an inspector, whose work the shipped detector does."""
        kept = {name: weights for name, weights in state_dict.items() if not name.startswith("inspector.")}
        return super().load_state_dict(kept, strict, assign)

    def save(self, path: PathLike) -> None:
        arrays = {name: tensor.cpu().half().numpy() for name, tensor in self.state_dict().items()}
        write_model(path, "segment", {**asdict(self.spec), "card": self.card}, arrays)


def load_model(path: PathLike, device: torch.device) -> Model:
    """The model in a file, or the shipped one of that name. Raises InputError if it cannot be read."""
    return load_stored(model_path(path), "segment", ModelSpec, Model, device)
