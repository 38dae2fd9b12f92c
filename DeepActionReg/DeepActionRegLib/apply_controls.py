"""Applying the correction to other nodes, and taking it back."""

from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, connect_button, connect_selector
from DeepActionRegLib.logic import DeepActionRegLogic


class ApplyControls:
    def __init__(self, ui: Ui, logic: DeepActionRegLogic, commands: CommandRunner) -> None:
        self._ui, self._logic, chosen = ui, logic, ui.node_selector.currentNode
        connect_selector(ui.node_selector, lambda _node: self.show())
        connect_button(ui.apply_button, commands.slot(lambda: logic.apply_to(chosen())), "DialogApplyButton")
        connect_button(ui.undo_button, commands.slot(lambda: logic.moved.release(chosen())), "ArrowBack")
        connect_button(ui.undo_all_button, commands.slot(logic.moved.release_all), "BrowserReload")

    def show(self) -> None:
        ui = self._ui
        moved, chosen = self._logic.moved.nodes, ui.node_selector.currentNode()
        ui.apply_button.enabled = self._logic.current is not None and chosen is not None and chosen not in moved
        ui.undo_button.enabled, ui.undo_all_button.enabled = chosen in moved, bool(moved)
        names = ", ".join(node.GetName() for node in moved)
        ui.moved_label.text = (
            f"Following the correction: {names}" if moved else "For anything drawn on the MRI, such as the tumour."
        )
