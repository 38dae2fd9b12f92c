"""Progress lines for long work, with the time left."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger("deepaction")

T = TypeVar("T")
_FIRST_S, _EVERY_S = 2.0, 30.0


class Progress:
    def __init__(self, name: str, total: int, done: int = 0) -> None:
        self._name, self._total, self._done, self._done_before = name, total, done, done
        self._began = time.monotonic()
        self._due = self._began + _FIRST_S

    def over(self, items: Iterable[T]) -> Iterator[T]:
        """Counts each item once the caller has dealt with it."""
        for item in items:
            yield item
            self._done += 1
            if time.monotonic() >= self._due and self._done < self._total:
                self.report()

    def report(self, figures: str = "") -> None:
        now = time.monotonic()
        seconds = (now - self._began) / max(self._done - self._done_before, 1) * (self._total - self._done)
        left = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
        log.info("%s: %d of %d%s; %s left", self._name, self._done, self._total, figures and f", {figures}", left)
        self._due = now + _EVERY_S
