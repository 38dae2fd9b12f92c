"""Which backend a `device=` means."""

import os
import re
from functools import cache
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from deepaction.backend.on_numpy import NUMPY, NumpyBackend
from deepaction.backend.primitives import Array, Backend
from deepaction.errors import InputError

_NUMPY_TYPES = np.ndarray, np.generic
_INSTALL = 'Install the extra deepaction[torch]: pip install ".[torch]" in the DeepAction folder.'


def choose_backend(device: object = None) -> Backend:
    """The backend for "numpy", "cpu", "cuda" or "cuda:N". None and "auto" mean a GPU if there is one, else "cpu".

    "cpu" is torch if that is installed, else numpy. If torch is broken, it is numpy with a `notice` that says so.
    """
    if isinstance(device, Backend):
        return device
    name = "auto" if device is None else str(device)
    if not re.fullmatch(r"auto|numpy|cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise InputError(f"Unknown device {device!r}: choose numpy, cpu, cuda or cuda:N.")
    if name.startswith("cuda"):
        number = name.partition(":")[2]
        if (gpu := require_torch(f"The device {name!r}").on_gpu(int(number) if number else None)) is None:
            raise InputError(f"The device {name!r} is not available: torch finds no such GPU. Choose cpu.")
        return gpu
    if name == "numpy" or find_spec("torch") is None:
        return NUMPY
    if isinstance(torch := _torch(), str):
        return _fallback(torch)
    return (name == "auto" and torch.on_gpu()) or torch.CPU


def require_torch(what: str) -> ModuleType:
    """The module `on_torch`. Raises InputError, saying that `what` needs torch, if that is missing or broken."""
    if find_spec("torch") is None:
        raise InputError(f"{what} needs torch, which is not installed. {_INSTALL}")
    if isinstance(torch := _torch(), str):
        raise InputError(f"{what} needs torch, which is installed but does not work ({torch}). {_INSTALL}")
    return torch


def backend_of(x: Array) -> Backend:
    return NUMPY if isinstance(x, _NUMPY_TYPES) else _on_device(x.device)


@cache
def _on_device(device: object) -> Backend:
    return require_torch("A tensor").on_device(device)


@cache
def _torch() -> ModuleType | str:
    """The module `on_torch`, or what is wrong with torch. A second import of a broken torch can crash the process."""
    # Read once, as torch loads. By default its threads spin so long between our many small operations that one other
    # busy program makes them ten times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        from deepaction.backend import on_torch

        xp = on_torch.CPU
        xp.numpy(xp.linear(xp.fast(xp.array([[1]])), xp.fast(xp.array([[1]])), None))  # it may not suit this numpy
    except MemoryError:
        raise
    except Exception as error:  # a library that is missing or does not fit raises anything
        return " ".join(f"{type(error).__name__}: {error}".split())[:200]
    return on_torch


@cache
def _fallback(fault: str) -> Backend:
    return NumpyBackend(f"The installed torch does not work ({fault}), so DeepAction runs on numpy.")
