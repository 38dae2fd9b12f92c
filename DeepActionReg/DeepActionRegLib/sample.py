"""The generated MRI, sweep and landmarks in Slicer's Sample Data module."""

from typing import Any

import slicer

import deepaction
from deepaction.slicer_support.sample_data import SampleReader, register_generated

NAME = "DeepActionDemoBrain"


class Reader(SampleReader):
    NAME = NAME

    def generate(self) -> list[Any]:
        return list(load_sample().values())


def register_sample(thumbnail: str) -> None:
    register_generated(NAME, thumbnail, _load_with_progress)


def load_sample() -> dict[str, Any]:
    """Generate the pair and show it. Returns its nodes, by the input that each is meant for."""
    from deepaction.files.landmarks import Landmarks
    from deepaction.slicer_support.background import background
    from deepaction.slicer_support.scan import ScanNode
    from DeepActionRegLib import landmark_nodes, overlay
    from DeepActionRegLib.logic import DeepActionRegLogic

    pair = background.run(lambda _progress: deepaction.sample_pair(), "Generating an MRI and a sweep…")
    unique, nodes = slicer.mrmlScene.GenerateUniqueName, {}
    for role, name, image in ("MRI", "Demo MRI", pair.mri), ("Ultrasound", "Demo ultrasound", pair.ultrasound):
        nodes[role] = slicer.util.addVolumeFromArray(image.array, image.ijk_to_ras, unique(name))
    for role, name, points, colour in (
        ("Landmarks", "Demo landmarks", pair.mri_points, landmark_nodes.GIVEN),
        ("Reference", "Demo true places", pair.ultrasound_points, landmark_nodes.REFERENCE),
    ):
        nodes[role] = landmark_nodes.new_point_list(unique(name), colour)
        landmark_nodes.fill(nodes[role], Landmarks(points, [f"L{n}" for n in range(1, len(points) + 1)]))
    nodes["Reference"].SetDisplayVisibility(False)
    overlay.colour(ScanNode(nodes["Ultrasound"]))
    overlay.show(nodes["MRI"], nodes["Ultrasound"])
    logic = DeepActionRegLogic()
    if logic.parameters.readable and logic.correction is None:  # or the user is at work on other images
        for role, node in nodes.items():
            logic.inputs.choose(role, node)
    return nodes


def _load_with_progress() -> None:
    from deepaction.slicer_support.panel.commands import CommandRunner

    commands = CommandRunner()
    commands.widget.windowTitle = NAME
    commands.run(load_sample)
