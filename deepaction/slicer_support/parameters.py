"""A module's state in the scene, its format version, and the conversion of scenes of earlier releases."""

import json
import re
from collections.abc import Callable
from typing import Any

import slicer

from deepaction.errors import InputError
from deepaction.slicer_support.nodes import Node, remove_node

# Each covers all that its module saves. Raise it only when an older release would misread what is saved; every
# release must go on reading every older format.
FORMAT_VERSIONS = {
    "DeepActionReg": 1,
    "DeepActionSeg": 2,
}
NEWER_SCENE = "This scene was saved by a newer DeepAction. Update the extension to work on it."


class Parameters:
    """JSON values and node references on a module's parameter node. Every change raises InputError in a newer scene."""

    def __init__(self, get_node: Callable[[], Node], suffix: str = "") -> None:
        """`get_node` is called on each use, because closing the scene may replace the node."""
        self._get_node, self._suffix = get_node, suffix

    def scoped(self, key: str) -> "Parameters":
        """The same node with a separate set of names, such as one organ's."""
        # The scene file allows few characters in names.
        return Parameters(self._get_node, "_" + re.sub(r"[^A-Za-z0-9_]", lambda found: found[0].encode().hex(), key))

    @property
    def node(self) -> Node:
        return self._get_node()

    @property
    def readable(self) -> bool:
        """False in a scene that a newer release has saved."""
        node = self.node
        return int(node.GetParameter("FormatVersion") or 0) <= _format_of(node)

    def require_readable(self) -> None:
        if not self.readable:
            raise InputError(NEWER_SCENE)

    def get(self, name: str, default: Any = None) -> Any:
        text = self.node.GetParameter(name + self._suffix)
        return json.loads(text) if text else default

    def set(self, name: str, value: Any) -> None:
        """None unsets the parameter."""
        node, name = self._node_to_change(), name + self._suffix
        if value is not None:
            # The scene file gives semicolons a meaning of their own.
            node.SetParameter(name, json.dumps(value, sort_keys=True).replace(";", r"\u003b"))
        elif node.GetParameter(name):
            node.UnsetParameter(name)

    def reference(self, role: str) -> Node | None:
        return self.node.GetNodeReference(role + self._suffix)

    def set_reference(self, role: str, target: Node | None) -> None:
        node = self._node_to_change()
        if target is not self.reference(role):
            node.SetNodeReferenceID(role + self._suffix, target.GetID() if target else None)

    def references(self, role: str) -> list[Node]:
        node, role = self.node, role + self._suffix
        targets = (node.GetNthNodeReference(role, n) for n in range(node.GetNumberOfNodeReferences(role)))
        return [target for target in targets if target is not None]

    def set_references(self, role: str, targets: list[Node]) -> None:
        node = self._node_to_change()
        if targets != self.references(role):
            node.RemoveNodeReferenceIDs(role + self._suffix)
            for target in targets:
                node.AddNodeReferenceID(role + self._suffix, target.GetID())

    def remove(self, role: str) -> None:
        """Remove the node in this role from the scene."""
        target = self.reference(role)
        self.set_reference(role, None)
        remove_node(target)

    def _node_to_change(self) -> Node:
        self.require_readable()
        node = self.node
        if node.GetParameter("FormatVersion") != (version := str(_format_of(node))):
            node.SetParameter("FormatVersion", version)
        return node


def _format_of(node: Node) -> int:
    """A script's subclass of a logic has a parameter node under its own name, and gets the highest version."""
    return FORMAT_VERSIONS.get(node.GetSingletonTag(), max(FORMAT_VERSIONS.values()))


def migrate_on_import(module_name: str, migration: Callable[[Parameters], None]) -> None:
    """Convert old scenes as they are loaded, whether or not the module is opened.

    `migration` is the module's own part. It must leave an up-to-date scene as it is.
    """

    def migrate(*_: object) -> None:
        node = slicer.mrmlScene.GetSingletonNode(module_name, "vtkMRMLScriptedModuleNode")
        if node is not None and (parameters := Parameters(lambda: node)).readable:
            _show_what_was_saved_hidden(parameters)
            _hide_saved_step(parameters)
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
