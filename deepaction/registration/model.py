"""A trained brain-shift model: descriptors, actor, calibration, and a card."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from deepaction.backend import NUMPY, Backend, choose_backend
from deepaction.backend.network import Network, load_network
from deepaction.episode import Settings
from deepaction.files.model_file import DEFAULT_REGISTRATION_MODEL, model_path, write_model
from deepaction.files.output import PathLike
from deepaction.registration.actor import Actor
from deepaction.registration.descriptor_network import DescriptorNetworks
from deepaction.schema import FORMER_KEY


@dataclass(frozen=True)
class Sizes:
    """The networks' numbers of channels."""

    descriptor_width: int
    descriptor_length: int
    actor_width: int


@dataclass(frozen=True)
class ShiftCalibration:
    """When to refuse a match, and how to scale its error. Measured on validation pairs."""

    min_peak_margin: float = field(default=0.0, metadata={FORMER_KEY: "least_lead"})  # a weaker match is refused
    error_floor_mm: float = 0.0  # the expected error is at least floor + scale × the evidence's spread
    error_scale: float = 1.0
    # The error on real patients as a multiple of that spread. The default, which models of format 1 get, was
    # measured on three RESECT patients with the weights of DeepAction 0.1.
    real_error_scale: float = 2.0

    def confidence(self, peak_margin: float) -> float:
        """A match's peak margin as a multiple of the smallest that is accepted."""
        return peak_margin / self.min_peak_margin if self.min_peak_margin else max(peak_margin, 1.0)


@dataclass(frozen=True)
class ShiftSpec:
    """What the model file's header holds, beside the card."""

    sizes: Sizes
    settings: Settings
    calibration: ShiftCalibration


class ShiftModel(Network):
    """The networks, their `spec`, and the `card` that says how they were trained."""

    notice: str | None = None  # why it does not run on the device that was asked for

    def __init__(self, spec: ShiftSpec) -> None:
        self.spec = spec
        self.card: dict[str, Any] = {}
        self.descriptors = DescriptorNetworks(spec.sizes.descriptor_width, spec.sizes.descriptor_length)
        self.actor = Actor(spec.sizes.actor_width)

    def load(self, arrays: Mapping[str, np.ndarray], backend: Backend) -> Self:
        """Only a GPU gets weights, the descriptors'. On a CPU numpy is faster: its convolutions multiply less."""
        super().load(arrays, NUMPY)
        if backend.device.startswith("cuda"):
            self.descriptors.load(self.descriptors.arrays(), backend)
        self.notice = backend.notice
        return self

    def save(self, path: PathLike) -> None:
        """Write a .npz model file."""
        write_model(path, "register", {**asdict(self.spec), "card": self.card}, self.arrays())


def load_shift_model(path: PathLike | None, device: object = None) -> ShiftModel:
    """The model with this path or shipped name; by default the shipped one.

    Raises InputError if the file is missing, damaged or made for another task.
    """
    path = model_path(path or DEFAULT_REGISTRATION_MODEL)
    return load_network(path, "register", ShiftSpec, ShiftModel, choose_backend(device))
