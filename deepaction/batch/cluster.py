"""The workers of a running Dask cluster."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from deepaction.errors import InputError

log = logging.getLogger(__name__)


class ClusterWorkers:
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
        except Exception as error:  # Dask has no one error for a closed client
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
        # A scan's own faults come back in its row, so this one is the worker's.
        raise InputError(f"A Dask worker cannot run DeepAction ({error!r}). Install it there as it is here.") from error

    def close(self) -> None:
        self._client.close()
