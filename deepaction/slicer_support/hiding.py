"""The user's segments and point lists that an open module hides for a while. They are noted in the scene."""

from collections.abc import Sequence

import slicer

from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.parameters import Parameters

_LISTS, _SEGMENTATION, _SEGMENT = "Hidden", "HiddenSegmentation", "HiddenSegment"


def hide_lists(parameters: Parameters, nodes: list[Node | None]) -> None:
    """Hide these point lists, and show again those that were hidden before."""
    hidden = parameters.references(_LISTS)
    wanted = [node for node in nodes if node is not None and (node in hidden or node.GetDisplayVisibility())]
    for node in {*hidden} ^ {*wanted}:
        node.SetDisplayVisibility(node in hidden)
    parameters.set_references(_LISTS, wanted)


def hide_segments(
    parameters: Parameters, node: Node | None = None, in_3d: Sequence[str] = (), in_slices: Sequence[str] = ()
) -> None:
    """Hide these segments in 3D, some of them in the slices too, and show again those that were hidden before."""
    node, before = node if in_3d else None, parameters.get(_SEGMENT, [])
    earlier_node = parameters.reference(_SEGMENTATION)
    for segment_id in [before] if isinstance(before, str) else before:  # older scenes hold one
        if earlier_node is not node or segment_id not in in_3d:
            _show_segment(earlier_node, segment_id, in_3d=True, in_slices=True)
    parameters.set_reference(_SEGMENTATION, node)
    parameters.set(_SEGMENT, list(in_3d) or None)
    for segment_id in in_3d:
        _show_segment(node, segment_id, in_3d=False, in_slices=segment_id not in in_slices)


def keep_out_of_saved_scenes(module_name: str) -> None:
    """Make a scene reopen with the results shown and no step over them, whether or not the module is opened."""

    def restore(*_: object) -> None:
        node = slicer.mrmlScene.GetSingletonNode(module_name, "vtkMRMLScriptedModuleNode")
        if node is not None and (parameters := Parameters(node)).readable:
            from deepaction.slicer_support.history import StepHistory  # too slow to import at start-up

            hide_lists(parameters, [])
            hide_segments(parameters)
            if history := StepHistory(parameters):
                history.model.SetDisplayVisibility(False)

    # Not every way of saving announces itself: the scene's own WriteToMRB does not.
    for event in slicer.mrmlScene.StartSaveEvent, slicer.mrmlScene.EndImportEvent:
        slicer.mrmlScene.AddObserver(event, restore)


def _show_segment(node: Node | None, segment_id: str, *, in_3d: bool, in_slices: bool) -> None:
    if node and node.GetSegmentation().GetSegment(segment_id) and (display := node.GetDisplayNode()):
        display.SetSegmentVisibility3D(segment_id, in_3d)
        display.SetSegmentVisibility2DFill(segment_id, in_slices)
        display.SetSegmentVisibility2DOutline(segment_id, in_slices)
