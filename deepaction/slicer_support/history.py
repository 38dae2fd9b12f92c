"""An episode in the scene: its steps as a sequence of models, with a browser that selects one."""

import json

import numpy as np
import slicer
from vtk.util.numpy_support import vtk_to_numpy

from deepaction.episode import Pin, State, Step
from deepaction.slicer_support.nodes import Node, add_node, file_beside, remove_node, share_transform
from deepaction.slicer_support.parameters import Parameters
from deepaction.slicer_support.surfaces import set_values, surface_of

MOVED = "Moved (mm)"
STOPPED = "stopped"  # the end reason when the user accepts a step as the result
RESUMED = "resumed"  # the end reason of an episode that an earlier release restored from a result
# The display node has a role of its own, because Slicer leaves it behind when a model with a legend is deleted.
ROLES = _BROWSER, _SEQUENCE, _MODEL, _ = "StepBrowser", "StepSequence", "StepModel", "StepDisplay"
VALUES = _END_REASON, _RECORDED_SETTINGS = "EndReason", "RecordedSettings"
_STEP = "DeepAction.Step"


class StepHistory:
    """The nodes are the only record, so the steps are saved with the scene and follow the Sequences toolbar."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self._read: dict[Node, Step] = {}  # so that a node always gives the same Step object

    @property
    def browser(self) -> Node:
        return self.parameters.reference(_BROWSER)

    @property
    def sequence(self) -> Node:
        return self.parameters.reference(_SEQUENCE)

    @property
    def model(self) -> Node:
        """Holds the selected step. It stays hidden: the panel draws a copy."""
        return self.parameters.reference(_MODEL)

    def __len__(self) -> int:
        """0 also when the user has deleted one of the nodes."""
        whole = all(self.parameters.reference(role) is not None for role in ROLES)
        return self.sequence.GetNumberOfDataNodes() if whole and self.parameters.readable else 0

    @property
    def steps(self) -> list[Step]:
        nodes = [self.sequence.GetNthDataNode(n) for n in range(len(self))]
        self._read = {node: self._read.get(node) or _step_from_node(node) for node in nodes}
        return list(self._read.values())

    @property
    def position(self) -> int:
        """The index of the selected step."""
        return int(np.clip(self.browser.GetSelectedItemNumber(), 0, len(self) - 1)) if self else 0

    @position.setter
    def position(self, index: int) -> None:
        if self:
            self.browser.SetSelectedItemNumber(min(max(index, 0), len(self) - 1))

    @property
    def steps_so_far(self) -> list[Step]:
        """Up to and with the selected step."""
        return self.steps[: self.position + 1]

    @property
    def end_reason(self) -> str | None:
        """`"q_min"`, `"t_max"`, `"stopped"` or `"resumed"` once the episode has ended. Corrections do not change it."""
        return self.parameters.get(_END_REASON) if self else None

    @property
    def recorded_settings(self) -> dict[str, float]:
        """The settings that the user had changed when the steps were taken."""
        return self.parameters.get(_RECORDED_SETTINGS, {})

    def create(self, name: str, beside: Node) -> None:
        """Add the nodes, without steps, under the transform and in the folder of the volume `beside`."""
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
        for role, node in zip(ROLES, (browser, sequence, model, model.GetDisplayNode()), strict=True):
            self.parameters.set_reference(role, node)
        file_beside(model, beside)

    def record(self, steps: list[Step], end_reason: str | None, changed_settings: dict[str, float]) -> None:
        """`write` the steps, and save how they came about."""
        self.write(steps)
        self.parameters.set(_END_REASON, end_reason)
        self.parameters.set(_RECORDED_SETTINGS, changed_settings)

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
        """Remove the nodes from the scene."""
        # When its model is deleted, the browser makes another.
        proxy = self.browser.GetProxyNode(self.sequence) if self.browser and self.sequence else None
        for role in ROLES:
            self.parameters.remove(role)
        remove_node(proxy)
        for name in VALUES:
            self.parameters.set(name, None)
        self._read = {}


def step_from_json(text: str, points: np.ndarray, faces: np.ndarray, moved_mm: np.ndarray) -> Step:
    """A step from the attribute of its node, and its arrays. A point cloud has no `faces`."""
    saved = json.loads(text)
    pins = tuple(Pin(vertex, (r, a, s)) for vertex, r, a, s in saved["pins"])
    state = State(points, faces if len(faces) else None, saved["level"], pins)
    return Step(saved["action"], state, moved_mm, saved["q"], saved.get("error"))


def _step_from_node(node: Node) -> Step:
    surface = node.GetPolyData()
    points = vtk_to_numpy(surface.GetPoints().GetData()).astype(np.float32)
    faces = vtk_to_numpy(surface.GetPolys().GetConnectivityArray()).astype(int).reshape(-1, 3)
    moved_mm = vtk_to_numpy(surface.GetPointData().GetArray(MOVED)).copy()
    return step_from_json(node.GetAttribute(_STEP), points, faces, moved_mm)


def _node_from_step(step: Step) -> Node:
    surface = surface_of(step.mesh)
    set_values(surface, MOVED, step.moved_mm)
    saved = {
        "action": step.action,
        "q": {action: float(q) for action, q in step.q_values.items()},
        "level": step.state.level,
        "pins": [
            [None if pin.vertex is None else int(pin.vertex), *map(float, pin.position)] for pin in step.state.pins
        ],
        "error": step.expected_error_mm,
    }
    node = slicer.vtkMRMLModelNode()
    node.SetName("step")
    node.SetAndObservePolyData(surface)
    node.SetAttribute(_STEP, json.dumps(saved))
    return node
