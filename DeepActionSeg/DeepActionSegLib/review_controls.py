"""The section "Review a cohort". Its layout is Resources/UI/DeepActionReview.ui."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import qt
import slicer

from deepaction.files.batch_folder import ScansNotFound
from deepaction.organs import flag_suffix, spoken
from deepaction.slicer_support import views
from deepaction.slicer_support.background import Cancelled
from deepaction.slicer_support.nodes import points_between
from deepaction.slicer_support.panel.commands import CommandRunner
from deepaction.slicer_support.panel.widgets import Ui, Widget, add_shortcut, ask, connect_button, load_ui, set_text
from DeepActionSegLib import RESOURCES
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.review_logic import ReviewLogic

if TYPE_CHECKING:
    from deepaction.batch.record import Row, Verdict


class ReviewControls:
    def __init__(self, panel: Widget, panel_ui: Ui, logic: DeepActionSegLogic, commands: CommandRunner) -> None:
        self.review, self._panel_ui, self._listed = ReviewLogic(logic), panel_ui, list[str]()
        self.review.ask_for_scans = self._ask_for_scans
        self._widget, ui = load_ui(RESOURCES / "UI" / "DeepActionReview.ui", panel_ui.review_frame)
        self._ui = ui
        # At the top, the verdict's buttons stay in sight and in one place, however long the table of organs is.
        panel.layout().insertWidget(0, ui.cohort_frame)
        commands.locked.append(ui.cohort_frame)
        connect_button(ui.open_batch_button, commands.slot(self._begin), "DirOpenIcon")
        connect_button(ui.end_review_button, commands.slot(self._end))
        connect_button(ui.previous_scan_button, commands.slot(partial(self._move, -1)), "ArrowLeft")
        connect_button(ui.next_scan_button, commands.slot(partial(self._move, 1)), "ArrowRight")
        connect_button(ui.doubtful_spot_button, commands.slot(self._centre))
        accept, reject = (commands.slot(partial(self._decide, verdict)) for verdict in ("accepted", "rejected"))
        connect_button(ui.accept_button, accept, "DialogApplyButton")
        add_shortcut(ui.accept_button, "Ctrl+Return", accept).autoRepeat = False  # a held key must accept only one scan
        connect_button(ui.reject_button, reject, "DialogCancelButton")
        ui.scan_box.connect("activated(int)", lambda position: commands.run(partial(self._go_to, position)))
        self.show()

    def show(self) -> None:
        ui, review = self._ui, self.review
        if (
            review.nodes
            and not review.nodes.has_segmentation
            and not slicer.mrmlScene.IsNodePresent(review.nodes.volume)
        ):
            review.nodes = None  # the scene was closed
        queue, position = review.queue, review.position
        ui.cohort_frame.visible = review.cohort is not None
        ui.reviewed_bar.maximum = max(len(queue), 1)
        ui.reviewed_bar.value = sum(bool(row.verdict) for row in queue)
        if (titles := [_title(number, row) for number, row in enumerate(queue, 1)]) != self._listed:
            self._listed = titles
            ui.scan_box.clear()
            ui.scan_box.addItems(titles)
        ui.scan_box.currentIndex = -1 if position is None else position
        ui.previous_scan_button.enabled = bool(position)
        ui.next_scan_button.enabled = position != len(queue) - 1
        for button in ui.doubtful_spot_button, ui.accept_button, ui.reject_button:
            button.enabled = review.nodes is not None
        set_text(ui.review_state_label, self._state())

    def _state(self) -> str:
        review = self.review
        if review.nodes is None:
            if review.queue and review.next_unreviewed is None:
                return "Every scan has a verdict. They are in the batch's table and page."
            return "No scan is open. Choose one in the list."
        opened = review.nodes.opened
        record, verdict, organ = opened.row.result, opened.row.verdict, opened.doubtful_organ
        sentences = [f"This scan was {verdict}."] if verdict else []
        if organ and not verdict and len(opened.masks) > 1:
            sentences.append(f"The {spoken(organ)} is the least certain.")
        if record.organs and record.not_found:
            sentences.append(f"Not found: {', '.join(map(spoken, record.not_found))}.")
        return " ".join([*sentences, record.message]).strip()

    # The user's commands

    def _begin(self) -> None:
        folder = self._choose_folder("The output folder of deepaction batch")
        self._settle_open_scan()
        self.review.begin(folder)
        self._ui.review_a_cohort_section.collapsed = True
        if (position := self.review.next_unreviewed) is not None:
            self._open(position)

    def _end(self) -> None:
        self._settle_open_scan()
        self.review.end()

    def _move(self, by: int) -> None:
        self._go_to(0 if self.review.position is None else self.review.position + by)

    def _go_to(self, position: int) -> None:
        wanted = self.review.queue[position].automatic.name
        self._settle_open_scan()  # which may save, and so read the queue again
        self._open(next((n for n, row in enumerate(self.review.queue) if row.automatic.name == wanted), 0))

    def _decide(self, verdict: "Verdict") -> None:
        keep = self._keeps_other_segments()
        self.review.save(verdict)
        try:
            self.review.write_overviews()
        finally:
            position = self.review.next_unreviewed
            if keep:
                self.review.nodes = None
            self.review.close_scan()
            if position is not None:
                self._open(position)

    def _open(self, position: int) -> None:
        self.review.open_scan(position)
        self._panel_ui.watch_section.collapsed, self._panel_ui.correct_section.collapsed = True, False
        self._centre()
        # Clicks that are handled during a command are dropped: a double click must not accept a scan unseen.
        slicer.app.processEvents()

    def _centre(self) -> None:
        if nodes := self.review.nodes:
            views.show_volume(nodes.volume)
            views.centre_slices(points_between(nodes.opened.doubtful_spot[None], nodes.volume))
            boxes = [mask.corners for mask in nodes.opened.masks.values()] or [nodes.opened.scan.corners]
            views.centre_cameras(points_between(np.concatenate(boxes), nodes.volume))

    # Questions

    def _settle_open_scan(self) -> None:
        """Let the user decide about unsaved work, before the open scan is left without a verdict."""
        if (nodes := self.review.nodes) is None:
            return
        question = f"Your corrections of {nodes.opened.row.result.title} are not saved."
        explanation = "Accept saves them, with that verdict."
        accept = nodes.has_unsaved_corrections() and (
            ask(question, explanation, "Accept", "Discard", second_discards=True) == "Accept"
        )
        keep = self._keeps_other_segments()
        if accept:
            self.review.save("accepted")
            self.review.write_overviews()
        if keep:
            self.review.nodes = None

    def _keeps_other_segments(self) -> bool:
        """Whether the nodes are to stay in the scene, as the user's own."""
        if not (self.review.nodes and (names := self.review.nodes.other_segments)):
            return False
        question = f"A review saves only organs, and so not “{'”, “'.join(names)}”."
        explanation = "Keep leaves this scan and its segments in the scene, for you to save."
        return ask(question, explanation, "Keep", "Discard", second_discards=True) == "Keep"

    def _ask_for_scans(self, error: ScansNotFound) -> Path:
        if ask(error.finding, "Have the scans moved to another folder?", "Choose the folder…", "No") == "No":
            raise Cancelled
        return self._choose_folder("The folder of the scans")

    def _choose_folder(self, title: str) -> Path:
        start = str(self.review.cohort.folder) if self.review.cohort else ""
        if not (folder := qt.QFileDialog.getExistingDirectory(self._widget, title, start)):
            raise Cancelled
        return Path(folder)


def _title(number: int, row: "Row") -> str:
    flags = dict.fromkeys(flag for organ in row.result.organs.values() for flag in organ.flags)
    remarks = [row.verdict] if row.verdict else [*flags] if row.result.organs else ["nothing found"]
    return f"{number}. {row.result.title}{flag_suffix(remarks)}".encode(errors="replace").decode()
