"""Runs the user's commands: one at a time, with progress, a Cancel button and readable errors."""

import traceback
from collections.abc import Callable

import qt
import slicer

from deepaction.errors import DeepActionError
from deepaction.slicer_support.background import Cancelled, Progress, background
from deepaction.slicer_support.panel.widgets import SHARED_UI, Widget, connect_button, load_ui


class CommandRunner:
    def __init__(self, frame: Widget | None = None, on_finished: Callable[[], None] = lambda: None) -> None:
        """The progress bar goes into `frame` or, without one, into a small window of its own."""
        self.locked: list[Widget] = []  # disabled while the progress bar shows
        self._on_finished = on_finished
        self._running = self._notify = False
        self._progress: Progress | None = None
        widget, self._ui = load_ui(SHARED_UI / "Progress.ui", frame)
        connect_button(self._ui.cancel_button, self.cancel, "DialogCancelButton")
        self.widget = widget if frame is None else frame
        self.widget.hide()

    @property
    def busy(self) -> bool:
        return self._running or background.busy

    def notify_when_idle(self) -> None:
        """Call `on_finished` when the present work is over, be it a command's or a script's."""
        if self._running:
            self._notify = True
        else:
            background.waiting.add(self._on_finished)

    def run(self, command: Callable[[], object], *, notify: bool = True) -> bool:
        """Run a command, show its error if it has one, and return whether it ran to its end.

        `on_finished` is called afterwards, unless `notify` is false.
        """
        if self.busy:
            self._on_finished()
            return False
        self._running, self._notify, background.on_progress = True, notify, self._show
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
            self._running = False
            if self._notify:
                self._on_finished()
        return False

    def slot(self, command: Callable[[], object]) -> Callable[[], object]:
        """A Qt slot that runs `command`."""
        return lambda: self.run(command)

    def cancel(self) -> None:
        if self._progress is not None and self._progress.cancellable:
            self._progress.cancelled = True

    def _show(self, progress: Progress | None) -> None:
        self._progress = progress
        self.widget.visible = progress is not None
        for widget in self.locked:
            widget.enabled = progress is None
        if progress is not None:
            self._ui.progress_label.text, self._ui.cancel_button.enabled = progress.text, progress.cancellable
