"""A module's state in the scene, with a format version."""

import json
from typing import Any

from deepaction.errors import InputError
from deepaction.slicer_support.nodes import Node, remove_node

# Each covers all that its module saves. Raise it only when an older release would misread what is saved; every
# release must go on reading every older format.
FORMAT_VERSIONS = {
    "DeepActionReg": 1,
    "DeepActionSeg": 1,
}
NEWER_SCENE = "This scene was saved by a newer DeepAction. Update the extension to work on it."


class Parameters:
    """JSON values and node references on a module's parameter node."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._format = FORMAT_VERSIONS[node.GetSingletonTag()]

    @property
    def readable(self) -> bool:
        return self.get("FormatVersion", 0) <= self._format

    def require_readable(self) -> None:
        if not self.readable:
            raise InputError(NEWER_SCENE)

    def get(self, name: str, default: Any = None) -> Any:
        text = self.node.GetParameter(name)
        return json.loads(text) if text else default

    def set(self, name: str, value: Any) -> None:
        """None unsets the parameter."""
        self._stamp()
        if value is not None:
            self.node.SetParameter(name, _encode(value))
        elif self.node.GetParameter(name):
            self.node.UnsetParameter(name)

    def reference(self, role: str) -> Node | None:
        return self.node.GetNodeReference(role)

    def set_reference(self, role: str, node: Node | None) -> None:
        self._stamp()
        if node is not self.reference(role):
            self.node.SetNodeReferenceID(role, node.GetID() if node else None)

    def references(self, role: str) -> list[Node]:
        nodes = (self.node.GetNthNodeReference(role, n) for n in range(self.node.GetNumberOfNodeReferences(role)))
        return [node for node in nodes if node is not None]

    def set_references(self, role: str, nodes: list[Node]) -> None:
        self._stamp()
        if nodes != self.references(role):
            self.node.RemoveNodeReferenceIDs(role)
            for node in nodes:
                self.node.AddNodeReferenceID(role, node.GetID())

    def remove(self, role: str) -> None:
        """Remove the node in this role from the scene."""
        node = self.reference(role)
        self.set_reference(role, None)
        remove_node(node)

    def _stamp(self) -> None:
        self.require_readable()
        if self.get("FormatVersion") != self._format:
            self.node.SetParameter("FormatVersion", str(self._format))


def _encode(value: Any) -> str:
    # The scene file gives semicolons a meaning of their own.
    return json.dumps(value, sort_keys=True).replace(";", r"\u003b")
