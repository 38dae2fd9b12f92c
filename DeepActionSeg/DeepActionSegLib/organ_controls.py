"""The organs' check boxes with the button that segments them, and the choice of the organ to work on."""

from collections.abc import Callable
from functools import partial

import qt

from deepaction.organs import spoken, title_of
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from deepaction.slicer_support.panel.controls import Widget
from DeepActionSegLib.logic import DeepActionSegLogic

_COLUMNS = 4


class OrganBoxes:
    def __init__(self, logic: DeepActionSegLogic, activity: Activity, segment: Callable[[], None], tip: str) -> None:
        self._logic, self._activity = logic, activity
        self._boxes: dict[str, Widget] = {}
        self.widget = controls.form()
        self.widget.layout().setColumnStretch(1, 0)
        self.button = controls.button("Segment", tip, activity.command(segment))

    def show(self, can_segment: bool = True) -> None:
        known, organs = self._logic.known_organs, self._logic.organs
        if known != list(self._boxes):
            self._lay_out(known)
        for organ, box in self._boxes.items():
            box.checked = organ in organs
        self.button.enabled = can_segment and bool(organs)
        what = spoken(organs[0]) if len(organs) == 1 else f"{len(organs)} organs"
        self.button.text = f"Segment {what}" if organs else "Tick an organ"

    def _lay_out(self, organs: list[str]) -> None:
        for box in self._boxes.values():
            self.widget.layout().removeWidget(box)
            box.setParent(None)
        self._boxes = {}
        for number, organ in enumerate(organs):
            self._boxes[organ] = controls.check_box(title_of(organ), "Segment it.", partial(self._tick, organ))
            self.widget.layout().addWidget(self._boxes[organ], *divmod(number, _COLUMNS))

    def _tick(self, organ: str, ticked: bool) -> None:
        organs = [other for other in self._logic.organs if other != organ] + [organ] * ticked
        self._activity.perform(partial(setattr, self._logic, "organs", organs))


class OrganChoice:
    def __init__(self, logic: DeepActionSegLogic, on_choice: Callable[[str], object]) -> None:
        self._logic = logic
        self._organs: list[str] = []
        self._box = qt.QComboBox()
        self._box.objectName, self._box.toolTip = "Organ", "The organ that is corrected, or stepped through."
        self._box.connect("activated(int)", lambda index: on_choice(self._organs[index]))
        self.widget = controls.form(("Work on:", self._box))

    def show(self, with_results: list[str]) -> None:
        wanted = {self._logic.organ, *self._logic.organs, *with_results}
        organs = [organ for organ in self._logic.known_organs if organ in wanted]
        if organs != self._organs:
            self._organs = organs
            self._box.clear()
            self._box.addItems([title_of(organ) for organ in organs])
        self._box.currentIndex = organs.index(self._logic.organ)
        self.widget.visible = len(organs) > 1
