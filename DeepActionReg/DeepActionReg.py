"""The module that Slicer loads at every start. All that is slow to import waits until the module is used."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

FOLDER = Path(__file__).resolve().parent


def _load_engine() -> None:
    """The engine lies beside this file once installed, and one folder up, off Slicer's path, in a checkout."""
    for entry in FOLDER / "deepaction" / "__init__.py", FOLDER.parent / "deepaction" / "__init__.py":
        if "deepaction" not in sys.modules and entry.is_file():
            specification = importlib.util.spec_from_file_location("deepaction", entry)
            assert specification is not None and specification.loader is not None
            sys.modules["deepaction"] = importlib.util.module_from_spec(specification)
            specification.loader.exec_module(sys.modules["deepaction"])


_load_engine()


def __getattr__(name: str) -> Any:
    """The classes that Slicer and scripts look up here by name."""
    if name == "DeepActionRegLogic":
        from DeepActionRegLib.logic import DeepActionRegLogic

        return DeepActionRegLogic
    if name == "DeepActionRegFileReader":
        from DeepActionRegLib.sample import Reader

        return Reader
    raise AttributeError(f"module 'DeepActionReg' has no attribute {name!r}")


def _convert_old_scene(parameters: Any) -> None:
    from DeepActionRegLib.result_nodes import update_old_descriptions

    update_old_descriptions(parameters)


class DeepActionReg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "DeepActionReg"
        parent.categories = ["Registration"]
        parent.dependencies = ["Colors", "Markups", "Models", "SampleData", "Sequences", "Transforms", "Volumes"]
        parent.contributors = ["DeepAction developers"]
        parent.helpText = (
            "<p>Corrects brain shift with one click. A learned agent matches the pre-operative MRI to a tracked 3D "
            "ultrasound sweep, moves your landmarks to their new places and warps the MRI. Drag a corrected landmark "
            "to where it belongs, and the rest follow.</p><p>It also warps a labelled phantom or atlas onto a CT or "
            "MRI of the abdomen.</p><p>Research use only.</p>"
        )
        parent.acknowledgementText = (
            'The method is that of Zhong et al., "Deep action learning enables robust 3D segmentation of body organs '
            'in various CT and MRI images", Scientific Reports, 2021.'
        )
        slicer.app.connect("startupCompleted()", self.register_extras)

    def register_extras(self) -> None:
        from DeepActionRegLib.sample import register_sample

        from deepaction.slicer_support.parameters import migrate_on_import

        migrate_on_import(self.moduleName, _convert_old_scene)
        register_sample(self.resourcePath("Icons/DeepActionDemoBrain.png"))


class DeepActionRegWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from DeepActionRegLib.logic import DeepActionRegLogic
        from DeepActionRegLib.panel import Panel

        super().setup()
        self.logic = DeepActionRegLogic()
        self.panel = Panel(self.logic)
        self.layout.addWidget(self.panel.widget)
        self.layout.addStretch(1)
        if getattr(self.parent, "isEntered", False):  # Reload calls no `enter`
            self.enter()

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class DeepActionRegTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        for test in self.test_one_click_corrects_the_demo_pair, self.test_dragging_applying_and_saving:
            self.setUp()
            test()

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_one_click_corrects_the_demo_pair(self) -> None:
        from DeepActionRegLib import self_test

        self_test.one_click(self)
        self.delayDisplay("The demo pair's shift was corrected.")

    def test_dragging_applying_and_saving(self) -> None:
        from DeepActionRegLib import self_test

        self_test.dragging_applying_and_saving(self)
        self.delayDisplay("Dragging, applying and saving work.")
