"""The model, the device and the episode's settings that the user has chosen. They are kept in the scene."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.files.model_file import read_model
from deepaction.schema import build
from deepaction.slicer_support.parameters import Parameters

DEVICES = {"auto": "Automatic", "cpu": "CPU", "numpy": "CPU, without torch", "cuda": "GPU"}


class AgentSettings:
    def __init__(self, parameters: Parameters, task: str, default_model: Path) -> None:
        """`task` is "segment" or "register", as model files name it."""
        self._parameters, self.task, self._default_model = parameters, task, default_model
        # Gives the settings of the shipped model that the engine has chosen, or None for the default model's.
        self.shipped_defaults: Callable[[], dict[str, Any] | None] = lambda: None

    @property
    def current(self) -> Settings:
        """The model's settings, with the user's changes. Raises InputError if the model cannot be read."""
        of_shipped = None if self.model_path else self.shipped_defaults()
        defaults = build(Settings, of_shipped or self.model_header.get("settings"), f"the model {self.model_file[0]}")
        return replace(defaults, **self.changed)

    @property
    def changed(self) -> dict[str, Any]:
        """Only these are saved, so that the others follow the model."""
        return self._parameters.get("Settings", {})

    def change(self, **changes: Any) -> None:
        """Raises InputError if a value is out of range."""
        replace(self.current, **changes)
        self._parameters.set("Settings", self.changed | changes)

    def restore_defaults(self) -> None:
        self._parameters.set("Settings", None)

    @property
    def device(self) -> str:
        """One of DEVICES."""
        return self._parameters.get("Device", "auto")

    @device.setter
    def device(self, name: str) -> None:
        if name not in DEVICES:
            raise InputError(f"Unknown device {name!r}: choose from {', '.join(DEVICES)}.")
        self._parameters.set("Device", name)

    @property
    def model_path(self) -> str | None:
        """A model file of the user's own, or None for the shipped ones. Scripts set it with the logic's `set_model`."""
        return self._parameters.get("Model")

    @model_path.setter
    def model_path(self, path: str | None) -> None:
        if path:
            build(Settings, read_model(path, self.task)[0].get("settings"), f"the model {path}")
        self._parameters.set("Model", path)

    @property
    def model_file(self) -> tuple[Path, int | None]:
        """The user's model or the default one, and the time it was written, because training may replace it."""
        path = Path(self.model_path or self._default_model)
        return path, path.stat().st_mtime_ns if path.is_file() else None

    @property
    def model_header(self) -> dict[str, Any]:
        return _header_of(*self.model_file, self.task)


@lru_cache(maxsize=4)
def _header_of(model: Path, modified: int | None, task: str) -> dict[str, Any]:
    return read_model(model, task)[0]
