"""Choosing a phantom, its organs and a scan, and warping the one onto the other."""

from functools import partial

import qt
import slicer

from deepaction.organs import ORGANS
from deepaction.slicer_support import views
from deepaction.slicer_support.hiding import HiddenSegmentations
from deepaction.slicer_support.nodes import Events, Node, points_between
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button, connect_selector, select_quietly
from DeepActionRegLib.logic import DeepActionRegLogic


class PhantomControls:
    def __init__(self, ui: Ui, logic: DeepActionRegLogic, commands: CommandRunner) -> None:
        self._ui, self._logic, self._commands = ui, logic, commands
        self._hidden = HiddenSegmentations()
        self._listed: list[tuple[str | None, str]] = []  # the segments' IDs and names
        connect_selector(ui.phantom_selector, self._choose_phantom)
        connect_selector(ui.patient_selector, self._choose_scan)
        connect_button(ui.warp_button, commands.slot(self._warp), "DialogApplyButton")
        self._boxes = {organ: qt.QComboBox() for organ in ORGANS}
        for row, (organ, box) in enumerate(self._boxes.items(), 2):  # below the two selectors
            box.objectName = f"phantom_{organ}_box"
            box.toolTip = "The phantom's segment for this organ. The more organs are given, the better the warp."
            box.connect("activated(int)", partial(self._choose_segment, organ))
            ui.phantom_inputs_frame.layout().addWidget(qt.QLabel(f"{ORGANS[organ].title}:"), row, 0)
            ui.phantom_inputs_frame.layout().addWidget(box, row, 1)

    def events(self) -> Events:
        kind = slicer.vtkSegmentation
        for event in kind.SegmentAdded, kind.SegmentRemoved, kind.SegmentModified:
            yield self._logic.phantom.phantom, event

    def show(self) -> None:
        logic = self._logic.phantom
        select_quietly(self._ui.phantom_selector, logic.phantom)
        select_quietly(self._ui.patient_selector, logic.scan)
        before, self._listed, segments = self._listed, [(None, "None"), *logic.choices.items()], logic.segments
        for organ, box in self._boxes.items():
            if before != self._listed:
                box.clear()
                box.addItems([name for _, name in self._listed])
            box.currentIndex = [each for each, _ in self._listed].index(segments.get(organ))
        self._ui.warp_button.enabled = bool(logic.scan and segments)
        self._ui.phantom_result_label.text = (
            f"{logic.warped.GetName()}\n{logic.summary}"
            if logic.warped
            else "Lays a labelled phantom or atlas on a patient's abdomen."
        )

    def hide(self) -> None:
        """Outside the module, the segmentations are shown as their visibility says."""
        self._hidden.release()

    def _choose_phantom(self, node: Node | None) -> None:
        self._commands.run(lambda: self._logic.phantom.choose_phantom(node))

    def _choose_scan(self, node: Node | None) -> None:
        self._commands.run(lambda: self._logic.phantom.choose_scan(node))

    def _choose_segment(self, organ: str, index: int) -> None:
        self._commands.run(lambda: self._logic.phantom.choose_segment(organ, self._listed[index][0]))

    def _warp(self) -> None:
        logic = self._logic.phantom
        earlier, result = logic.warped, logic.warp()
        for node in logic.phantom, earlier:  # they would cover the result
            self._hidden.add(node)
        views.show_volume(logic.scan)
        first = next(iter(result.organs.values())).found
        views.centre_slices(points_between(first.mesh.vertices, logic.scan))
