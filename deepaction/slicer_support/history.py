"""An episode's steps in the scene: a sequence of models, with its own browser."""

import json
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from deepaction.episode import Pin, State, Step
from deepaction.geometry.mesh import Mesh
from deepaction.slicer_support.colour_scale import set_values
from deepaction.slicer_support.nodes import Node, add_node, file_beside, remove_node, share_transform
from deepaction.slicer_support.parameters import Parameters

MOVED = "Moved (mm)"
_STEP = "DeepAction.Step"
# The display node has a role of its own, because Slicer leaves it behind when a model with a legend is deleted.
_ROLES = _BROWSER, _SEQUENCE, _MODEL, _ = "StepBrowser", "StepSequence", "StepModel", "StepDisplay"

# The mean in mm after each step, for the agents that show it. It is saved with the step.
expected_errors: WeakKeyDictionary[Step, float] = WeakKeyDictionary()


class StepHistory:
    """The nodes are the only record, so the history is saved with the scene and follows the Sequences toolbar."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self._read: dict[Node, Step] = {}

    @property
    def browser(self) -> Node:
        return self.parameters.reference(_BROWSER)

    @property
    def sequence(self) -> Node:
        return self.parameters.reference(_SEQUENCE)

    @property
    def model(self) -> Node:
        """Holds the selected step. It stays hidden: `step_display` draws the step."""
        return self.parameters.reference(_MODEL)

    def __len__(self) -> int:
        """0 also when the user has deleted one of the nodes."""
        whole = all(self.parameters.reference(role) is not None for role in _ROLES)
        return self.sequence.GetNumberOfDataNodes() if whole and self.parameters.readable else 0

    @property
    def steps(self) -> list[Step]:
        nodes = [self.sequence.GetNthDataNode(n) for n in range(len(self))]
        self._read = {node: self._read.get(node) or _step_from_node(node) for node in nodes}
        return list(self._read.values())

    @property
    def position(self) -> int:
        return int(np.clip(self.browser.GetSelectedItemNumber(), 0, len(self) - 1)) if self else 0

    @position.setter
    def position(self, index: int) -> None:
        if self:
            self.browser.SetSelectedItemNumber(min(max(index, 0), len(self) - 1))

    def create(self, name: str, beside: Node) -> None:
        self.remove()
        sequence = add_node("vtkMRMLSequenceNode", f"{name} steps")
        sequence.SetIndexName("step")
        sequence.SetIndexUnit("")
        model = add_node("vtkMRMLModelNode", f"{name} step")
        model.GetDisplayNode().VisibilityOff()
        share_transform(model, beside)
        browser = add_node("vtkMRMLSequenceBrowserNode", f"{name} timeline")
        browser.SetPlaybackLooped(False)
        browser.SetPlaybackRateFps(3)
        with slicer.util.NodeModify(browser):  # or the browser would make a model of its own
            browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
            browser.AddProxyNode(model, sequence, False)
            browser.SetSaveChanges(sequence, False)
            browser.SetOverwriteProxyName(sequence, False)
        for role, node in zip(_ROLES, (browser, sequence, model, model.GetDisplayNode()), strict=True):
            self.parameters.set_reference(role, node)
        file_beside(model, beside)

    def write(self, steps: list[Step]) -> None:
        """Make these the steps, and select the last. Those that are already there stay as they are."""
        sequence, recorded = self.sequence, self.steps
        same = next((n for n, pair in enumerate(zip(steps, recorded, strict=False)) if pair[0] is not pair[1]), None)
        same = min(len(steps), len(recorded)) if same is None else same
        with slicer.util.NodeModify(self.browser), slicer.util.NodeModify(sequence):
            for n in reversed(range(same, len(recorded))):
                sequence.RemoveDataNodeAtValue(sequence.GetNthIndexValue(n))
            first = int(float(sequence.GetNthIndexValue(same - 1))) + 1 if same else 0
            for index, step in enumerate(steps[same:], first):
                self._read[sequence.SetDataNodeAtValue(_node_from_step(step), str(index))] = step
            self.browser.SetSelectedItemNumber(len(steps) - 1)
            self.browser.Modified()  # the number may be the same while the step is another

    def remove(self) -> None:
        # When its model is deleted, the browser makes another.
        proxy = self.browser.GetProxyNode(self.sequence) if self.browser and self.sequence else None
        for role in _ROLES:
            self.parameters.remove(role)
        remove_node(proxy)
        self._read = {}


def surface_of(mesh: Mesh) -> vtk.vtkPolyData:
    """Ready to be drawn: with smooth normals or, without faces, as points."""
    finish = vtk.vtkTriangleMeshPointNormals() if len(mesh.faces) else vtk.vtkVertexGlyphFilter()
    finish.SetInputData(mesh.to_polydata())
    finish.Update()
    return finish.GetOutput()


def record_of(step: Step) -> dict[str, Any]:
    """All of a step but its arrays, as plain data."""
    pins = [[int(pin.vertex), *map(float, pin.position)] for pin in step.state.pins]
    q_values = {action: float(q) for action, q in step.q_values.items()}
    record = {"action": step.action, "q": q_values, "level": step.state.level, "pins": pins}
    if step in expected_errors:
        record["error"] = expected_errors[step]
    return record


def step_from(record: dict[str, Any], mesh: Mesh, moved_mm: np.ndarray) -> Step:
    pins = tuple(Pin(vertex, (r, a, s)) for vertex, r, a, s in record["pins"])
    state = State(mesh.vertices, mesh.faces if len(mesh.faces) else None, record["level"], pins)
    step = Step(record["action"], state, moved_mm, record["q"])
    if "error" in record:
        expected_errors[step] = record["error"]
    return step


def _node_from_step(step: Step) -> Node:
    surface = surface_of(step.mesh)
    set_values(surface, MOVED, step.moved_mm)
    node = slicer.vtkMRMLModelNode()
    node.SetName("step")
    node.SetAndObservePolyData(surface)
    node.SetAttribute(_STEP, json.dumps(record_of(step)))
    return node


def _step_from_node(node: Node) -> Step:
    record, surface = json.loads(node.GetAttribute(_STEP)), node.GetPolyData()
    points = vtk_to_numpy(surface.GetPoints().GetData()).astype(np.float32)
    faces = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).astype(int).reshape(-1, 3)
    return step_from(record, Mesh(points, faces), vtk_to_numpy(surface.GetPointData().GetArray(MOVED)).copy())
