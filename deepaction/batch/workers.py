"""Spreading work over local processes or a Dask cluster, any of which may die."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol, TypeVar

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")

_ATTEMPTS = 2  # a worker may die through no fault of its scan
_LOOK_FOR_WORKERS_S = 5


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks can run at once."""

    def submit(self, function: Callable[[Any], Any], task: Any) -> Future: ...

    def died(self, future: Future) -> bool:
        """Whether the finished task ended with its worker. Asked once for each."""

    def close(self) -> None: ...


def spread(
    function: Callable[[TaskT], ResultT], tasks: Iterable[TaskT], workers: Workers
) -> Iterator[tuple[TaskT, ResultT | None]]:
    """Each task with its result as it finishes; None where the worker died every time."""
    waiting = deque((task, 1) for task in tasks)
    running: dict[Future, tuple[TaskT, int]] = {}
    while waiting or running:
        # Nothing queues behind a running task, so that a death is laid at the right door.
        for _ in range(min(len(waiting), workers.capacity - len(running))):
            task, attempt = waiting.popleft()
            running[workers.submit(function, task)] = task, attempt
        for future in wait(running, _LOOK_FOR_WORKERS_S, FIRST_COMPLETED).done:
            task, attempt = running.pop(future)
            if not workers.died(future):
                yield task, future.result()
            elif attempt < _ATTEMPTS:
                waiting.append((task, attempt + 1))
            else:
                yield task, None


class LocalWorkers:
    """A pool for each process, because one death breaks a whole pool and all the work in it."""

    def __init__(self, jobs: int) -> None:
        self.capacity = jobs
        self._idle: list[ProcessPoolExecutor] = []
        self._busy: dict[Future, ProcessPoolExecutor] = {}

    def submit(self, function: Callable[[Any], Any], task: Any) -> Future:
        # A forked process would inherit neither a working GPU nor working thread pools.
        context = multiprocessing.get_context("spawn")
        pool = self._idle.pop() if self._idle else ProcessPoolExecutor(1, context, _start_worker, (self.capacity,))
        try:
            future = pool.submit(function, task)
        except BrokenProcessPool:  # it died while idle
            pool.shutdown()
            return self.submit(function, task)
        self._busy[future] = pool
        return future

    def died(self, future: Future) -> bool:
        self._idle.append(self._busy.pop(future))
        return isinstance(future.exception(), BrokenProcessPool)

    def close(self) -> None:
        for pool in (*self._idle, *self._busy.values()):
            pool.shutdown(cancel_futures=True)


def _start_worker(jobs: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the scans that are under way are finished
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with open(os.devnull, "wb") as nowhere:  # ITK prints pages about a bad file, whose row already says why
        os.dup2(nowhere.fileno(), 2)
    if jobs > 1:  # share the cores; the libraries are not loaded yet
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        for variable in ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
            os.environ.setdefault(variable, str(max(1, cores // jobs)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
