"""The episode's settings, the device and the model, under Advanced."""

from functools import partial

import qt

from deepaction.errors import InputError
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import SHARED_UI, Widget, connect_button, load_ui, set_quietly
from deepaction.slicer_support.settings import DEVICES
from deepaction.slicer_support.stepping_logic import SteppingLogic
from deepaction.slicer_support.torch_setup import install_torch, torch_installed


class SettingsControls:
    def __init__(self, frame: Widget, logic: SteppingLogic, commands: CommandRunner) -> None:
        self._logic, self._commands = logic, commands
        self.ui = ui = load_ui(SHARED_UI / "Settings.ui", frame)[1]
        self._boxes = {"beta": ui.beta_box, "q_min": ui.q_min_box, "t_max": ui.t_max_box}
        for name, box in self._boxes.items():
            box.connect("valueChanged(int)" if name == "t_max" else "valueChanged(double)", partial(self._change, name))
        ui.device_choice_box.addItems(list(DEVICES.values()))
        ui.device_choice_box.connect("activated(int)", self._choose_device)
        connect_button(ui.install_torch_button, commands.slot(install_torch), "ArrowDown")
        ui.model_edit.connect("editingFinished()", self._take_typed_model)
        connect_button(ui.browse_button, self._browse, "DialogOpenButton")
        connect_button(ui.restore_button, commands.slot(logic.settings.restore_defaults), "BrowserReload")

    def show(self) -> None:
        ui, settings = self.ui, self._logic.settings
        ui.restore_button.enabled = bool(settings.changed)
        ui.device_choice_box.currentText = DEVICES.get(settings.device, "")
        ui.install_torch_button.visible = not torch_installed()
        if not ui.model_edit.modified:  # or the user is typing
            ui.model_edit.text = settings.model_path or ""
        try:
            current = settings.current
        except InputError:  # reported when the model is used
            current = None
        for name, box in self._boxes.items():
            box.enabled = current is not None
            if current is not None:
                set_quietly(box, "value", getattr(current, name))

    def _change(self, name: str, value: float) -> None:
        self._commands.run(partial(self._logic.change_settings, **{name: value}))

    def _choose_device(self, index: int) -> None:
        self._commands.run(partial(setattr, self._logic.settings, "device", list(DEVICES)[index]))

    def _take_typed_model(self) -> None:
        if self.ui.model_edit.modified:
            self.ui.model_edit.modified = False
            self._commands.run(partial(self._logic.set_model, self.ui.model_edit.text.strip()))

    def _browse(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(
            self.ui.model_edit, "Choose a model", "", "DeepAction models (*.npz)"
        ):
            self._commands.run(partial(self._logic.set_model, path))
