"""A trained brain-shift model: descriptors, actor, calibration, and a card."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from deepaction.agent.brain_shift.actor import Actor
from deepaction.agent.brain_shift.descriptors import Descriptors
from deepaction.agent.episode import Settings
from deepaction.errors import InputError
from deepaction.files.model_file import SHIPPED_MODELS, read_model, write_model
from deepaction.files.output import PathLike
from deepaction.schema import build

DEFAULT_MODEL = SHIPPED_MODELS / "brain_shift.npz"


@dataclass(frozen=True)
class Sizes:
    descriptor_width: int
    descriptor_length: int
    actor_width: int


@dataclass(frozen=True)
class Calibration:
    """Measured on validation pairs."""

    least_lead: float = 0.0  # a match with a smaller lead over its best rival is refused
    error_floor_mm: float = 0.0  # expected error = floor + scale × the actor's own doubt
    error_scale: float = 1.0


@dataclass(frozen=True)
class ShiftSpec:
    sizes: Sizes
    settings: Settings
    calibration: Calibration


class ShiftModel(nn.Module):
    def __init__(self, spec: ShiftSpec) -> None:
        super().__init__()
        self.spec = spec
        self.card: dict[str, Any] = {}
        self.descriptors = Descriptors(spec.sizes.descriptor_width, spec.sizes.descriptor_length)
        self.actor = Actor(spec.sizes.actor_width)

    def save(self, path: PathLike) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        write_model(path, "register", {**asdict(self.spec), "card": self.card}, arrays)


def load_shift_model(path: PathLike | None, device: torch.device) -> ShiftModel:
    """The model at `path`, or the shipped one. It is read once for as long as the file stays the same."""
    path = Path(path or DEFAULT_MODEL).absolute()
    return _load(path, path.stat().st_mtime_ns if path.exists() else None, device)


@lru_cache(maxsize=4)
def _load(path: Path, modified: int | None, device: torch.device) -> ShiftModel:
    header, arrays = read_model(path, "register")
    spec = build(ShiftSpec, {key: header.get(key) for key in ShiftSpec.__annotations__}, f"the model {path}")
    with torch.random.fork_rng(devices=[]):  # making layers draws random numbers, which are the caller's
        model = ShiftModel(spec)
    try:
        model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise InputError(f"Cannot read the model {path}: its weights do not fit its header.") from error
    model.card = header.get("card", {})
    return model.requires_grad_(False).eval().to(device)
