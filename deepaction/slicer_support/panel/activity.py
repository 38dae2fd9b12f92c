"""Carries out the user's commands: one at a time, with progress, a Cancel button and readable errors."""

import traceback
from collections.abc import Callable

import qt
import slicer

from deepaction.errors import DeepActionError
from deepaction.slicer_support.background import Cancelled, Progress, background
from deepaction.slicer_support.panel import controls
from deepaction.slicer_support.panel.controls import Widget


class Activity:
    def __init__(self, on_finished: Callable[[], None] = lambda: None) -> None:
        self.locked: list[Widget] = []  # disabled while the progress bar shows
        self._on_finished = on_finished
        self._performing = self._to_announce = False
        self._progress: Progress | None = None
        self._text = controls.label("Progress")
        bar = qt.QProgressBar()
        bar.setRange(0, 0)
        self._cancel = controls.button("Cancel", "Stop this work.", self.cancel)
        self.widget = controls.form(self._text, controls.row(bar, self._cancel))
        self.widget.hide()

    @property
    def busy(self) -> bool:
        return self._performing or background.busy

    def announce_when_idle(self) -> None:
        """Call `on_finished` when the present work is over, be it a command's or a script's."""
        if self._performing:
            self._to_announce = True
        else:
            background.waiting.add(self._on_finished)

    def perform(self, command: Callable[[], object], *, announce: bool = True) -> bool:
        """Whether the command ran to its end. One that changes nothing in the scene need not be announced."""
        if self.busy:
            self._on_finished()
            return False
        self._performing, self._to_announce, background.on_progress = True, announce, self._show
        try:
            try:
                command()
            finally:
                background.on_progress = None
                self._show(None)
            return True
        except Cancelled:
            pass
        except DeepActionError as error:
            slicer.util.errorDisplay(str(error), "DeepAction", textFormat=qt.Qt.PlainText)
        except Exception as error:
            text, details = f"DeepAction failed unexpectedly: {error!r}", traceback.format_exc()
            slicer.util.errorDisplay(text, "DeepAction", textFormat=qt.Qt.PlainText, detailedText=details)
            raise
        finally:
            self._performing = False
            if self._to_announce:
                self._on_finished()
        return False

    def command(self, command: Callable[[], object]) -> Callable[[], object]:
        """A slot that performs `command`."""
        return lambda: self.perform(command)

    def cancel(self) -> None:
        if self._progress is not None and self._progress.cancellable:
            self._progress.cancelled = True

    def _show(self, progress: Progress | None) -> None:
        self._progress = progress
        self.widget.visible = progress is not None
        for widget in self.locked:
            widget.enabled = progress is None
        if progress is not None:
            self._text.text, self._cancel.enabled = progress.text, progress.cancellable
