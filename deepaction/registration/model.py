"""A trained brain-shift model: descriptors, actor, calibration, and a card."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn

from deepaction.backend.weights import load_stored
from deepaction.episode import Settings
from deepaction.files.model_file import DEFAULT_REGISTRATION_MODEL, write_model
from deepaction.files.output import PathLike
from deepaction.registration.actor import Actor
from deepaction.registration.descriptors import Descriptors


@dataclass(frozen=True)
class Sizes:
    descriptor_width: int
    descriptor_length: int
    actor_width: int


@dataclass(frozen=True)
class Calibration:
    """Measured on validation pairs."""

    least_lead: float = 0.0  # a match with a smaller lead over its best rival is refused
    error_floor_mm: float = 0.0  # the expected error is at least floor + scale × the evidence's spread
    error_scale: float = 1.0
    # The fit's error on real patients over that spread. A model that has not measured it, as none of format 1 has,
    # takes the value that three RESECT patients give for the weights of DeepAction 0.1.
    real_error_scale: float = 2.0

    def confidence(self, lead: float) -> float:
        """A match's lead as a multiple of the least that is accepted."""
        return lead / self.least_lead if self.least_lead else max(lead, 1.0)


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
    """The model at `path`, or the shipped one."""
    return load_stored(path or DEFAULT_REGISTRATION_MODEL, "register", ShiftSpec, ShiftModel, device)
