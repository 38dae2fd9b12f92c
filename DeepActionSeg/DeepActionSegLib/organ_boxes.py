"""The organs' check boxes and the button that segments them, in the module and in the Segment Editor effect."""

from collections.abc import Callable
from functools import partial

import qt

from deepaction.organs import spoken, title_of
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, Widget, connect_button
from DeepActionSegLib import RESOURCES
from DeepActionSegLib.logic import DeepActionSegLogic

_MAX_COLUMNS = 3


class OrganBoxes:
    """The boxes are made here and not in the .ui file, because they depend on the model."""

    def __init__(self, ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner, segment: Callable[[], None]) -> None:
        self._logic, self._commands = logic, commands
        self._frame, self._button = ui.organs_frame, ui.segment_button
        self._boxes: dict[str, Widget] = {}
        connect_button(self._button, commands.slot(segment), RESOURCES / "Icons" / "DeepActionSeg.png")

    def show(self, can_segment: bool = True) -> None:
        known, organs = self._logic.known_organs, self._logic.organs
        if known != list(self._boxes):
            self._make_boxes(known)
        for organ, box in self._boxes.items():
            box.checked = organ in organs
        self._button.enabled = can_segment and bool(organs)
        what = spoken(organs[0]) if len(organs) == 1 else f"{len(organs)} organs"
        self._button.text = f"Segment {what}" if organs else "Tick an organ"

    def _make_boxes(self, organs: list[str]) -> None:
        for box in self._boxes.values():
            self._frame.layout().removeWidget(box)
            box.setParent(None)
        self._boxes = {organ: qt.QCheckBox(title_of(organ)) for organ in organs}
        for number, (organ, box) in enumerate(self._boxes.items()):
            box.connect("clicked(bool)", partial(self._tick, organ))
            self._frame.layout().addWidget(box, *divmod(number, _MAX_COLUMNS))

    def _tick(self, organ: str, ticked: bool) -> None:
        organs = [other for other in self._logic.organs if other != organ] + [organ] * ticked
        self._commands.run(partial(setattr, self._logic, "organs", organs))
