"""Brings scenes of earlier releases up to date as they are loaded, whether or not a module is opened."""

from collections.abc import Callable

import slicer

from deepaction.slicer_support.parameters import Parameters


def migrate_on_import(module_name: str, *migrations: Callable[[Parameters], None]) -> None:
    """`migrations` are the module's own. Each must leave an up-to-date scene as it is."""

    def migrate(*_: object) -> None:
        node = slicer.mrmlScene.GetSingletonNode(module_name, "vtkMRMLScriptedModuleNode")
        if node is not None and (parameters := Parameters(node)).readable:
            _show_what_was_saved_hidden(parameters)
            _hide_saved_step(parameters)
            for migration in migrations:
                migration(parameters)

    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, migrate)


def _show_what_was_saved_hidden(parameters: Parameters) -> None:
    """The first release hid point lists and segments in their display nodes, and noted which."""
    for node in parameters.references("Hidden"):
        node.SetDisplayVisibility(True)
    node, segment_ids = parameters.reference("HiddenSegmentation"), parameters.get("HiddenSegment", [])
    for segment_id in [segment_ids] if isinstance(segment_ids, str) else segment_ids:
        if node and node.GetSegmentation().GetSegment(segment_id) and (display := node.GetDisplayNode()):
            display.SetSegmentVisibility3D(segment_id, True)
            display.SetSegmentVisibility2DFill(segment_id, True)
            display.SetSegmentVisibility2DOutline(segment_id, True)
    parameters.set_references("Hidden", [])
    parameters.set_reference("HiddenSegmentation", None)
    parameters.set("HiddenSegment", None)


def _hide_saved_step(parameters: Parameters) -> None:
    """The first release drew the selected step with the sequence's own model and a saved colour table."""
    if parameters.reference("StepColours"):
        if (model := parameters.reference("StepModel")) and (display := model.GetDisplayNode()):
            model.SetDisplayVisibility(False)  # also its legend
            display.ScalarVisibilityOff()
            display.SetOpacity(1)
            display.SetAndObserveColorNodeID("")
        parameters.remove("StepColours")
