"""A trained segmentation model: templates, locator, inspector, the networks of each level, and a card."""

from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from deepaction.agent.architecture import LevelSpec, LocatorSpec
from deepaction.agent.episode import Settings
from deepaction.agent.inspector import Inspector
from deepaction.agent.locator import Locator
from deepaction.agent.networks import Level
from deepaction.agent.preprocessing import Preprocessing
from deepaction.agent.stored import load_stored
from deepaction.agent.uncertainty import Calibration
from deepaction.files.model_file import model_path, write_model
from deepaction.files.output import PathLike
from deepaction.geometry.icosphere import icosphere


@dataclass(frozen=True)
class ModelSpec:
    organs: tuple[str, ...]  # that the agent segments
    located: tuple[str, ...]  # that the locator finds: those, and maybe more
    window: tuple[float, float]  # every sample is clamped to it
    settings: Settings
    locator: LocatorSpec
    levels: tuple[LevelSpec, ...]
    check_below_dice: float  # a result that is expected to score less is flagged
    preprocessing: Preprocessing = "window"
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def modalities(self) -> tuple[str, ...]:
        """Only a CT's values mean something as they are."""
        return ("CT",) if self.preprocessing == "window" else ("CT", "MR")


class Model(nn.Module):
    templates: Tensor  # (organs, N, 3) on the coarsest level, centred on the origin

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.card: dict[str, Any] = {}
        vertex_count = len(icosphere(spec.levels[0].subdivisions).vertices)
        self.register_buffer("templates", torch.zeros(len(spec.organs), vertex_count, 3))
        self.locator = Locator(spec.locator, len(spec.located), spec.window)
        self.inspector = Inspector(len(spec.located), spec.window)
        self.levels = nn.ModuleList(Level(level, len(spec.organs)) for level in spec.levels)

    def level(self, number: int) -> Level:
        level = self.levels[number]
        assert isinstance(level, Level)
        return level

    def save(self, path: PathLike) -> None:
        arrays = {name: tensor.cpu().half().numpy() for name, tensor in self.state_dict().items()}
        write_model(path, "segment", {**asdict(self.spec), "card": self.card}, arrays)


def load_model(path: PathLike, device: torch.device) -> Model:
    """The model in a file, or the shipped one of that name."""
    return load_stored(model_path(path), "segment", ModelSpec, Model, device)
