"""The model, the device and the agent's settings that the user has chosen. They are kept in the scene."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from deepaction.episode import Settings
from deepaction.errors import InputError
from deepaction.files.model_file import read_model
from deepaction.schema import build
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.runner import Runner

DEVICES = {"auto": "Automatic", "cpu": "CPU", "cuda": "GPU"}


class SettingsLogic(ScriptedLoadableModuleLogic):
    TASK: ClassVar[str]  # as model files name it
    DEFAULT_MODEL: ClassVar[Path]

    def __init__(self) -> None:
        super().__init__()
        self.runner = Runner()

    def discard_episode(self) -> None:
        raise NotImplementedError

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.getParameterNode())

    @property
    def settings(self) -> Settings:
        return replace(self.model_settings(), **self.changed_settings)

    @property
    def q_min_to_show(self) -> float:
        try:
            return self.settings.q_min
        except InputError:  # the scene's model is not on this computer; its steps can still be shown
            return 0

    @property
    def changed_settings(self) -> dict[str, Any]:
        """Only these are saved, so that the others follow the model."""
        return self.parameters.get("Settings", {})

    def change_settings(self, **changes: Any) -> None:
        """Set any of `beta`, `q_min` and `t_max`. They hold from the next step on."""
        replace(self.settings, **changes)  # raises if they are out of range
        self.parameters.set("Settings", self.changed_settings | changes)

    def restore_settings(self) -> None:
        self.parameters.set("Settings", None)

    @property
    def device(self) -> str:
        return self.parameters.get("Device", "auto")

    @device.setter
    def device(self, name: str) -> None:
        if name not in DEVICES:
            raise InputError(f"Unknown device {name!r}: choose from {', '.join(DEVICES)}.")
        self.parameters.set("Device", name)
        self.runner.retry_gpu()

    @property
    def model_path(self) -> str | None:
        """A model file of the user's own, or None for the shipped one."""
        return self.parameters.get("Model")

    @model_path.setter
    def model_path(self, path: str | None) -> None:
        before, path = self.model_path, str(path) if path else None
        if path != before:
            self.parameters.set("Model", path)
            try:
                self.model_settings()
            except InputError:
                self.parameters.set("Model", before)
                raise
            self.discard_episode()  # another model has another template

    @property
    def model_file(self) -> tuple[Path, int | None]:
        """With the time it was written, because training may replace it."""
        path = Path(self.model_path or self.DEFAULT_MODEL)
        return path, path.stat().st_mtime_ns if path.is_file() else None

    def model_settings(self) -> Settings:
        """The chosen model's own settings. Works without torch."""
        return build(Settings, self.model_header().get("settings"), f"the model {self.model_file[0]}")

    def model_header(self) -> dict[str, Any]:
        return _header_of(*self.model_file, self.TASK)


@lru_cache(maxsize=4)
def _header_of(model: Path, modified: int | None, task: str) -> dict[str, Any]:
    return read_model(model, task)[0]
