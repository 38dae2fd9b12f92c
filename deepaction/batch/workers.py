"""Distributing tasks over local processes or a Dask cluster, whose workers may die."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol, TypeVar

from deepaction.errors import InputError

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")

_ATTEMPTS = 2  # a worker may die through no fault of its scan
_LOOK_FOR_WORKERS_S = 5
log = logging.getLogger(__name__)


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks can run at once."""

    def submit(self, function: Callable[[Any], Any], task: Any) -> Future: ...

    def died(self, future: Future) -> bool:
        """Whether the task ended because its worker died. It is called once for each finished task."""

    def close(self) -> None: ...


def distribute(
    function: Callable[[TaskT], ResultT], tasks: Iterable[TaskT], workers: Workers
) -> Iterator[tuple[TaskT, ResultT | None]]:
    """Yield each task with its result as it finishes; with None if the worker died at every attempt."""
    waiting = deque((task, 1) for task in tasks)
    running: dict[Future, tuple[TaskT, int]] = {}
    while waiting or running:
        # Each worker has one task at a time, so a crash names its task.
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
    """Each process has a pool of its own, because one crash breaks a whole pool and all its tasks."""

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
    with open(os.devnull, "wb") as nowhere:  # ITK prints pages about a bad file, whose record already says why
        os.dup2(nowhere.fileno(), 2)
    if jobs > 1:  # share the cores; the libraries are not loaded yet
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        for variable in ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
            os.environ.setdefault(variable, str(max(1, cores // jobs)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class ClusterWorkers:
    """The workers of a running Dask cluster."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError("--scheduler needs Dask: pip install 'deepaction[cluster]'.") from error
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address}. Give the address that `dask scheduler` printed."
            ) from error
        self._executor = self._client.get_executor(pure=False)
        self._killed = distributed.KilledWorker
        self._lost = f"Lost the Dask scheduler at {address}. Run the command again to go on."
        self._had_workers = True

    @property
    def capacity(self) -> int:
        try:
            threads = sum(self._client.nthreads().values())
        except Exception as error:  # Dask has no single exception type for a closed client
            raise InputError(self._lost) from error
        if self._had_workers and not threads:
            log.info("The cluster has no workers: waiting for one.")
        self._had_workers = bool(threads)
        return max(threads, 1)

    def submit(self, function: Callable[[Any], Any], task: Any) -> Future:
        return self._executor.submit(function, task)

    def died(self, future: Future) -> bool:
        if future.cancelled():
            raise InputError(self._lost)
        error = future.exception()
        if error is None or isinstance(error, self._killed | InputError):
            return isinstance(error, self._killed)
        # A scan's own errors are returned in its record, so this one comes from the worker's setup.
        raise InputError(f"A Dask worker cannot run DeepAction ({error!r}). Install it there as it is here.") from error

    def close(self) -> None:
        self._client.close()
