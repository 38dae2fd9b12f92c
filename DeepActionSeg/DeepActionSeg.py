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
    if name == "DeepActionSegLogic":
        from DeepActionSegLib.logic import DeepActionSegLogic

        return DeepActionSegLogic
    if name == "DeepActionSegFileReader":
        from DeepActionSegLib.sample import Reader

        return Reader
    raise AttributeError(f"module 'DeepActionSeg' has no attribute {name!r}")


def _convert_old_scene(parameters: Any) -> None:
    from DeepActionSegLib.old_scenes import convert

    convert(parameters)


class DeepActionSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "DeepActionSeg"
        parent.categories = ["Segmentation"]
        parent.dependencies = ["Colors", "Markups", "SampleData", "Segmentations", "Sequences", "Tables", "Transforms"]
        parent.contributors = ["DeepAction developers"]
        parent.helpText = (
            "<p>Segments organs such as the liver in CT or MRI with one click. A learned agent moves a template "
            "onto each organ, one action at a time. Open <b>Correct</b> to fix any segment with clicks, strokes or "
            "lassos, or <b>Watch and step</b> to see each action and choose another.</p><p>Research use only.</p>"
        )
        parent.acknowledgementText = (
            'The method is that of Zhong et al., "Deep action learning enables robust 3D segmentation of body organs '
            'in various CT and MRI images", Scientific Reports, 2021.'
        )
        slicer.app.connect("startupCompleted()", self.register_extras)

    def register_extras(self) -> None:
        import qSlicerSegmentationsEditorEffectsPythonQt as effects
        from DeepActionSegLib.sample import register_sample

        from deepaction.slicer_support.parameters import migrate_on_import

        migrate_on_import(self.moduleName, _convert_old_scene)
        register_sample(self.resourcePath("Icons/DeepActionDemoCT.png"))
        effect = effects.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource((FOLDER / "DeepActionSegEffect" / "SegmentEditorEffect.py").as_posix())
        effect.self().register()


class DeepActionSegWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from DeepActionSegLib.logic import DeepActionSegLogic
        from DeepActionSegLib.panel import Panel

        super().setup()
        self.logic = DeepActionSegLogic()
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


class DeepActionSegTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        for test in self.test_one_click_finds_the_demo_liver, self.test_steps_corrections_and_saving:
            self.setUp()
            test()

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_one_click_finds_the_demo_liver(self) -> None:
        from DeepActionSegLib import self_test

        self_test.one_click(self)
        self.delayDisplay("The demo liver was found.")

    def test_steps_corrections_and_saving(self) -> None:
        from DeepActionSegLib import self_test

        self_test.steps_corrections_and_saving(self)
        self.delayDisplay("Stepping, correcting and saving work.")
