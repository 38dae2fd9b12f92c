"""Choosing a phantom, its organs and a scan, and warping the one onto the other."""

from collections.abc import Iterator
from functools import partial

import qt
import slicer

from deepaction.organs import ORGANS, spoken
from deepaction.slicer_support import views
from deepaction.slicer_support.hiding import HiddenSegmentations
from deepaction.slicer_support.nodes import Node, points_between
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from DeepActionRegLib.inputs import VOLUME
from DeepActionRegLib.logic import DeepActionRegLogic


class PhantomControls:
    def __init__(self, logic: DeepActionRegLogic, activity: Activity) -> None:
        self._logic, self._activity = logic, activity
        self._hidden = HiddenSegmentations()
        self._listed: list[tuple[str | None, str]] = []  # the segments' IDs and names
        self.selectors = [
            controls.node_selector("Phantom", "vtkMRMLSegmentationNode", "Choose a segmentation", self._choose_phantom),
            controls.node_selector("Patient", VOLUME, "Choose a CT or MRI", self._choose_scan),
        ]
        self._boxes = {organ: qt.QComboBox() for organ in ORGANS}
        for organ, box in self._boxes.items():
            box.objectName = f"Phantom's {spoken(organ)}"
            box.toolTip = "The phantom's segment for this organ. The more organs are given, the better the warp."
            box.connect("activated(int)", partial(self._choose_segment, organ))
        tip = "Carry the phantom's organs onto the patient's, and warp every segment with them."
        self._button = controls.button("Warp phantom", tip, activity.command(self._warp))
        self._summary = controls.label("Phantom result")
        self.widget = controls.form(
            *zip(("Phantom:", "Patient:"), self.selectors, strict=True),
            *((f"{ORGANS[organ].title}:", box) for organ, box in self._boxes.items()),
            controls.emphasise(self._button),
            self._summary,
        )

    def events(self) -> Iterator[tuple[Node | None, int]]:
        kind = slicer.vtkSegmentation
        for event in kind.SegmentAdded, kind.SegmentRemoved, kind.SegmentModified:
            yield self._logic.phantom.phantom, event

    def show(self) -> None:
        logic = self._logic.phantom
        for selector, node in zip(self.selectors, (logic.phantom, logic.scan), strict=True):
            controls.select_quietly(selector, node)
        before, self._listed, segments = self._listed, [(None, "None"), *logic.choices.items()], logic.segments
        for organ, box in self._boxes.items():
            if before != self._listed:
                box.clear()
                box.addItems([name for _, name in self._listed])
            box.currentIndex = [each for each, _ in self._listed].index(segments.get(organ))
        self._button.enabled = bool(logic.scan and segments)
        self._summary.text = (
            f"{logic.warped.GetName()}\n{logic.summary}"
            if logic.warped
            else "Lays a labelled phantom or atlas on a patient's abdomen."
        )

    def hide(self) -> None:
        """Outside the module, the views show what the eyes in Data say."""
        self._hidden.release()

    def _choose_phantom(self, node: Node | None) -> None:
        self._activity.perform(lambda: self._logic.phantom.choose_phantom(node))

    def _choose_scan(self, node: Node | None) -> None:
        self._activity.perform(lambda: self._logic.phantom.choose_scan(node))

    def _choose_segment(self, organ: str, index: int) -> None:
        self._activity.perform(lambda: self._logic.phantom.choose_segment(organ, self._listed[index][0]))

    def _warp(self) -> None:
        logic = self._logic.phantom
        earlier, result = logic.warped, logic.warp()
        for node in logic.phantom, earlier:  # they would cover the result
            self._hidden.add(node)
        views.show_volume(logic.scan)
        first = next(iter(result.organs.values())).found
        views.centre_slices(points_between(first.mesh.vertices, logic.scan))
