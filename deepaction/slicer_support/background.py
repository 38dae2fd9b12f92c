"""Runs work on another thread while the window stays responsive. The work must not touch the scene or any widget."""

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
    """The user cancelled, or removed a node that the work was for."""


class Progress:
    """The progress text of one piece of work, and the user's request to cancel it."""

    def __init__(self, text: str, cancellable: bool = True) -> None:
        self.text = text
        self.cancellable = cancellable
        self.cancelled = False

    def report(self, text: str) -> None:
        """The engine's `on_progress`. Raises `Cancelled` once the user has cancelled."""
        if self.cancelled:
            raise Cancelled
        self.text = text


class Background:
    """The worker thread, and the main thread's wait for it."""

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
        # `wait` releases Python's global lock, which Slicer's idle event loop does not.
        timeout = _QUICK_S
        while not wait([future], timeout).done:
            timeout = _POLL_S
            self.process_events(progress)
        return future.result()

    def process_events(self, progress: Progress) -> None:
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
        """Release Python's global lock now and then, so that cancelled work reaches its next report and stops."""
        if self._latest is not None and not self._latest.done():
            time.sleep(0.005)
            qt.QTimer.singleShot(0, self._let_finish)


background = Background()
