"""The agent's settings, its device and its model."""

from functools import partial

import qt

from deepaction.errors import InputError
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.controls import Widget
from deepaction.slicer_support.settings_logic import DEVICES, SettingsLogic

_Q_MIN = "Q_min:", "The episode ends when no action promises this gain."


def device_text(logic: SettingsLogic) -> str:
    if logic.runner.gpu_failure:
        return f"Device: CPU, because {logic.runner.gpu_failure}"
    expected = "the GPU if there is one, else the CPU" if logic.device == "auto" else DEVICES.get(logic.device)
    return f"Device: {logic.runner.device_name or expected}"


class SettingsControls:
    def __init__(self, logic: SettingsLogic, activity: Activity, q_min: tuple[str, str] = _Q_MIN) -> None:
        """`q_min` is that setting's caption and tool tip."""
        self._logic, self._activity = logic, activity
        self._boxes = {
            "beta": self._box("beta", 0.1, 100, 0.5, "The longest move of a non-rigid step."),
            "q_min": self._box("q_min", -100, 100, 0.01, q_min[1]),
            "t_max": self._box("t_max", 1, 500, 1, "The episode ends after this many actions."),
        }
        self._device = qt.QComboBox()
        self._device.objectName = "Device choice"
        self._device.addItems(list(DEVICES.values()))
        self._device.connect("activated(int)", lambda index: self._set("device", list(DEVICES)[index]))
        self._model = qt.QLineEdit()
        self._model.objectName, self._model.placeholderText = "Model", "The model that comes with DeepAction"
        self._model.connect("editingFinished()", self._take_typed_model)
        browse = controls.button("Browse…", "Choose a model made with deepaction train.", self._browse)
        tip = "Use the settings that the model was validated with."
        self._restore = controls.button("Restore defaults", tip, activity.command(logic.restore_settings))
        self.rows = [
            ("Step size β:", self._boxes["beta"]),
            (q_min[0], self._boxes["q_min"]),
            ("t_max:", self._boxes["t_max"]),
            ("", self._restore),
            ("Device:", self._device),
            ("Model:", controls.row(self._model, browse)),
        ]

    def show(self) -> None:
        self._restore.enabled = bool(self._logic.changed_settings)
        self._device.currentText = DEVICES.get(self._logic.device, "")
        if not self._model.modified:  # or the user is typing
            self._model.text = self._logic.model_path or ""
        try:
            settings = self._logic.settings
        except InputError:  # reported when the model is used
            settings = None
        for name, box in self._boxes.items():
            box.enabled = settings is not None
            if settings is not None:
                controls.set_quietly(box, "value", getattr(settings, name))

    def _box(self, name: str, low: float, high: float, step: float, tip: str) -> Widget:
        whole = name == "t_max"
        box = qt.QSpinBox() if whole else qt.QDoubleSpinBox()
        if not whole:
            box.decimals, box.suffix = 3 if step < 0.1 else 1, " mm"
        box.objectName, box.toolTip, box.keyboardTracking = name, tip, False
        box.minimum, box.maximum, box.singleStep = low, high, step
        box.connect("valueChanged(int)" if whole else "valueChanged(double)", lambda value: self._change(name, value))
        return box

    def _change(self, name: str, value: float) -> None:
        self._activity.perform(partial(self._logic.change_settings, **{name: value}))

    def _set(self, name: str, value: str) -> None:
        self._activity.perform(partial(setattr, self._logic, name, value))

    def _take_typed_model(self) -> None:
        if self._model.modified:
            self._model.modified = False
            self._set("model_path", self._model.text.strip())

    def _browse(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self._model, "Choose a model", "", "DeepAction models (*.npz)"):
            self._set("model_path", path)
