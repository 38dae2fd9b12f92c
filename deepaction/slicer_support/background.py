"""Work on another thread while the window stays alive. The work must not touch the scene or any widget."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import qt
import slicer

T = TypeVar("T")
_QUICK_S = 0.4  # work that ends sooner shows no progress bar, whose drawing would only slow it
_POLL_S = 0.02


class Cancelled(Exception):
    """The user cancelled, or took away what the work was for."""


class Progress:
    """The line between one piece of work and the window."""

    def __init__(self, text: str, cancellable: bool = True) -> None:
        self.text = text
        self.cancellable = cancellable
        self.cancelled = False

    def report(self, text: str) -> None:
        """Say what comes next. Work can be stopped wherever it calls this."""
        if self.cancelled:
            raise Cancelled
        self.text = text


class Background:
    def __init__(self) -> None:
        self.on_progress: Callable[[Progress], None] | None = None
        self.busy = False
        self.waiting: set[Callable[[], None]] = set()  # each is called once, when it is no longer busy
        # One thread, so that cancelled work is over before the next piece uses the same agent.
        self._thread = ThreadPoolExecutor(1, "DeepAction")
        self._latest: Future | None = None

    def run(self, work: Callable[[Progress], T], text: str = "Working…") -> T:
        """Return what `work` returns, handling the window's events meanwhile."""
        progress = Progress(text)
        future = self._latest = self._thread.submit(work, progress)
        # Waiting, unlike Slicer's idle event loop, lets go of Python's lock.
        timeout = _QUICK_S
        while not wait([future], timeout).done:
            timeout = _POLL_S
            self.breathe(progress)
        return future.result()

    def breathe(self, progress: Progress) -> None:
        """Show progress and handle events, also between the parts of work that has to be on the main thread."""
        was_busy, self.busy = self.busy, True
        try:
            if self.on_progress:
                self.on_progress(progress)
            slicer.app.processEvents()
        finally:
            self.busy = was_busy
            while self.waiting and not self.busy:
                self.waiting.pop()()
        if progress.cancelled:
            self._let_finish()
            raise Cancelled

    def _let_finish(self) -> None:
        """Give abandoned work the time to reach its next report."""
        if self._latest is not None and not self._latest.done():
            time.sleep(0.005)
            qt.QTimer.singleShot(0, self._let_finish)


background = Background()
