"""Choosing the images and the landmarks, and reading and writing landmark files."""

from functools import partial

import qt
import slicer

from deepaction.files.landmarks import Landmarks, UnknownCoordinateSystem, write_landmarks
from deepaction.files.output import check_outputs
from deepaction.slicer_support import views
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import (
    Ui,
    ask,
    connect_button,
    connect_selector,
    select_quietly,
)
from DeepActionRegLib import landmark_nodes, overlay
from DeepActionRegLib.image_pair import guess_pair
from DeepActionRegLib.inputs import SECOND_MRI, VOLUME, on_ultrasound
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.transforms import points_to_world

_SIDES = {"mri": "on MRI", "ultrasound": "on ultrasound"}
_FORMATS = {"Markups": "mrk.json", "Markups table": "fcsv", "MNI tag points": "tag", "Table": "csv"}


class InputControls:
    def __init__(self, ui: Ui, logic: DeepActionRegLogic, commands: CommandRunner) -> None:
        self._logic, self._commands = logic, commands
        self._side, self._save_button = ui.side_box, ui.save_landmarks_button
        self._selectors = {
            "MRI": ui.mri_selector,
            SECOND_MRI: ui.second_mri_selector,
            "Ultrasound": ui.ultrasound_selector,
            "Landmarks": ui.landmarks_selector,
            "Reference": ui.reference_selector,
        }
        for role, selector in self._selectors.items():
            connect_selector(selector, partial(self._choose, role))
        self._side.addItems(list(_SIDES.values()))
        self._side.connect("activated(int)", self._choose_side)
        for role, button in ("Landmarks", ui.load_landmarks_button), ("Reference", ui.load_reference_button):
            connect_button(button, commands.slot(partial(self._load, role)), "DialogOpenButton")
        connect_button(self._save_button, commands.slot(self._save), "DialogSaveButton")

    def select_shown_volumes(self) -> None:
        """With nothing chosen yet, select the two volumes that are shown, or the only two there are."""
        inputs, results = self._logic.inputs, self._logic.results.all
        volumes = [node for node in slicer.util.getNodesByClass(VOLUME) if node.GetClassName() == VOLUME]
        volumes = [node for node in volumes if node not in results and not node.GetHideFromEditors()]
        if len(volumes) > 2:
            volumes = [node for node in volumes if node in (views.shown_volume(), views.shown_volume("foreground"))]
        # Kept as references, which end with their nodes. IDs come again after the scene is cleared.
        parameters, volumes = self._logic.parameters, [node for node in volumes if node.GetImageData()]
        seen = parameters.references("GuessedFrom")
        parameters.set_references("GuessedFrom", volumes)
        if seen != volumes and not (inputs["MRI"] or inputs["Ultrasound"]) and (pair := guess_pair(volumes)):
            for role, node in zip(("MRI", "Ultrasound"), pair, strict=True):
                inputs.choose(role, node)

    def show(self) -> None:
        inputs, correction = self._logic.inputs, self._logic.correction
        for role, selector in self._selectors.items():
            select_quietly(selector, inputs[role])
        self._side.currentText = _SIDES[inputs.side]
        self._save_button.enabled = correction is not None and bool(correction.estimate.labels)

    def _choose(self, role: str, node: Node | None) -> None:
        inputs = self._logic.inputs
        if self._commands.run(lambda: inputs.choose(role, node)) and node is not None and role in ("MRI", "Ultrasound"):
            overlay.show(inputs["MRI"], inputs["Ultrasound"])

    def _choose_side(self, index: int) -> None:
        self._commands.run(lambda: setattr(self._logic.inputs, "side", list(_SIDES)[index]))

    def _load(self, role: str) -> None:
        names = "Landmarks (*.json *.fcsv *.tag *.csv *.tsv)"
        if not (path := qt.QFileDialog.getOpenFileName(self._side, "Load landmarks", "", names)):
            return
        colour = landmark_nodes.REFERENCE if role == "Reference" else landmark_nodes.GIVEN
        on_sweep = on_ultrasound(role, self._logic.inputs.side)
        load = partial(landmark_nodes.load_point_list, path, colour=colour, on_ultrasound=on_sweep)
        try:
            node = load(None)
        except UnknownCoordinateSystem:
            question = "This file does not say which coordinate system it uses. Which is it?"
            explanation = (
                "In RAS, x grows to the patient's right and y to the front, as in Slicer's views and in NIfTI. "
                "In LPS, x grows to the left and y to the back, as in DICOM and ITK."
            )
            node = load(ask(question, explanation, "RAS", "LPS"))
        self._logic.inputs.choose(role, node)

    def _save(self) -> None:
        names = ";;".join(f"{name} (*.{ending})" for name, ending in _FORMATS.items())
        path = qt.QFileDialog.getSaveFileName(self._side, "Save landmarks", "corrected.mrk.json", names)
        if path and (correction := self._logic.correction):
            estimate, sources = correction.estimate, self._logic.inputs.nodes
            stored = [node.GetStorageNode().GetFileName() for node in sources if node.GetStorageNode()]
            check_outputs([path], stored + [node.GetAttribute(landmark_nodes.SOURCE_FILE) for node in sources])
            in_world = points_to_world(estimate.points, self._logic.results.frame)
            write_landmarks(path, Landmarks(in_world, estimate.labels), estimate.columns())
