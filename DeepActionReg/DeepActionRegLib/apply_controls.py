"""Applying the correction to other nodes, and taking it back."""

from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.activity import Activity
from DeepActionRegLib.logic import DeepActionRegLogic

_KINDS = "vtkMRMLModelNode vtkMRMLSegmentationNode vtkMRMLVolumeNode vtkMRMLMarkupsNode"


class ApplyControls:
    def __init__(self, logic: DeepActionRegLogic, activity: Activity) -> None:
        self._logic = logic
        self.selector = controls.node_selector(
            "Node", _KINDS, "Choose a node", lambda _node: self.show(), subclasses=True
        )
        button, command, chosen = controls.button, activity.command, self.selector.currentNode
        tip = "Move it with the brain. Its own transforms stay in force, and it follows later corrections."
        self._apply = button("Apply", tip, command(lambda: logic.apply_to(chosen())))
        self._undo = button("Undo", "Put it back where it was.", command(lambda: logic.moved.release(chosen())))
        self._undo_all = button("Undo all", "Put every node back.", command(lambda: logic.moved.release_all()))
        self._moved = controls.label("Moved")
        buttons = controls.row(self._apply, self._undo, self._undo_all)
        self.widget = controls.form(("Node:", self.selector), buttons, self._moved)

    def show(self) -> None:
        moved, chosen = self._logic.moved.nodes, self.selector.currentNode()
        self._apply.enabled = self._logic.current is not None and chosen is not None and chosen not in moved
        self._undo.enabled, self._undo_all.enabled = chosen in moved, bool(moved)
        names = ", ".join(node.GetName() for node in moved)
        self._moved.text = (
            f"Following the correction: {names}" if moved else "For anything drawn on the MRI, such as the tumour."
        )
