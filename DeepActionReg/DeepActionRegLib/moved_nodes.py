"""The user's nodes that follow the correction, such as a tumour model.

A transform is inserted between the node and its own parent. So that parent still applies, and no other node moves.
"""

import json

import numpy as np
import slicer
import vtk

from deepaction.slicer_support.nodes import Node, add_node, put_under, remove_node, transform_between
from deepaction.slicer_support.parameters import Parameters
from DeepActionRegLib.result_nodes import ResultNodes
from DeepActionRegLib.transforms import frame_of, mark_as_correction, same_places, sample_points

_MOVED, _ADAPTERS = "Moved", "Adapter"  # roles on the parameter node
_OWN_PARENT, _CARRIER = "DeepActionOwnParent", "DeepActionCarrier"  # roles on a moved node
_PLACES = "DeepAction.Places"
_HEAD = np.array([[-100.0] * 3, [100.0] * 3])


class MovedNodes:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self._results = parameters, ResultNodes(parameters)

    @property
    def nodes(self) -> list[Node]:
        return self._parameters.references(_MOVED)

    def add(self, node: Node) -> None:
        if node not in self.nodes:
            parent = frame_of(node)
            node.SetNodeReferenceID(_OWN_PARENT, parent and parent.GetID())
            self._parameters.set_references(_MOVED, [*self.nodes, node])
            self._carry(node)

    def release(self, node: Node) -> None:
        """Put it back where it was."""
        if node in self.nodes:
            put_under(node, node.GetNodeReference(_OWN_PARENT))
            self._forget(node)
            self.refresh()

    def release_all(self) -> None:
        for node in self.nodes:
            self.release(node)

    def refresh(self, new_warp: bool = False) -> None:
        """React to changed, deleted and hardened transforms."""
        for node in self.nodes:
            carrier, parent = node.GetNodeReference(_CARRIER), node.GetParentTransformNode()
            if parent is not carrier:  # the user has hardened it or put it elsewhere
                self._forget(node)
            elif carrier is None or self._results.transform is None:
                put_under(node, node.GetNodeReference(_OWN_PARENT))
                self._forget(node)
            else:
                self._carry(node)
        in_use = [node.GetParentTransformNode() for node in self.nodes]
        for adapter in self._parameters.references(_ADAPTERS):
            if adapter in in_use:
                self._fit(adapter, new_warp)
            else:
                remove_node(adapter)

    def _forget(self, node: Node) -> None:
        for role in _OWN_PARENT, _CARRIER:
            node.RemoveNodeReferenceIDs(role)
        self._parameters.set_references(_MOVED, [other for other in self.nodes if other is not node])

    def _carry(self, node: Node) -> None:
        parent, carrier = node.GetNodeReference(_OWN_PARENT), self._results.transform
        assert carrier is not None
        if parent is not carrier.GetParentTransformNode():
            carrier = self._adapter_under(parent)
        if carrier is not node.GetNodeReference(_CARRIER):
            node.SetNodeReferenceID(_CARRIER, carrier.GetID())
        put_under(node, carrier)

    def _adapter_under(self, parent: Node | None) -> Node:
        """The correction, expressed in other coordinates than the MRI's."""
        adapters = self._parameters.references(_ADAPTERS)
        adapter = next((each for each in adapters if each.GetParentTransformNode() is parent), None)
        if adapter is None:
            name = f"Brain shift in {parent.GetName() if parent else 'the world'}"
            adapter = add_node("vtkMRMLTransformNode", slicer.mrmlScene.GenerateUniqueName(name))
            mark_as_correction(adapter)
            put_under(adapter, parent)
            self._parameters.set_references(_ADAPTERS, [*adapters, adapter])
            self._fit(adapter, new_warp=True)
        return adapter

    def _fit(self, adapter: Node, new_warp: bool) -> None:
        correction = self._results.transform
        assert correction is not None
        own, of_mri = adapter.GetParentTransformNode(), correction.GetParentTransformNode()
        places = sample_points(transform_between(own, of_mri), _HEAD)
        if new_warp or not same_places(places, json.loads(adapter.GetAttribute(_PLACES) or "[]")):
            chain = vtk.vtkGeneralTransform()
            chain.PostMultiply()
            chain.Concatenate(transform_between(own, of_mri))
            chain.Concatenate(correction.GetTransformFromParent())
            chain.Concatenate(transform_between(of_mri, own))
            adapter.SetAttribute(_PLACES, json.dumps(places.round(3).tolist()))
            adapter.SetAndObserveTransformFromParent(chain)
