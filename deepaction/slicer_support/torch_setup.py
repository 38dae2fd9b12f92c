"""Getting torch, through Slicer's PyTorch extension."""

import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from subprocess import CalledProcessError

import numpy as np
import slicer

from deepaction.errors import InputError
from deepaction.slicer_support.background import Cancelled, Progress, background

OLDEST = "2.2"


def torch_installed() -> bool:
    """The empty folder that an interrupted installation leaves does not count: it has no origin."""
    specification = find_spec("torch")
    return specification is not None and specification.origin is not None


def load_torch() -> None:
    """Install torch if it is missing, after asking, and import it in the background.

    Raises:
        InputError: It cannot be installed or used. The message says what to do.
        Cancelled: The user declined the installation.
    """
    if not torch_installed():
        _install_torch()
    background.run(lambda _progress: _import_torch(), "Loading PyTorch…")


def _import_torch() -> None:
    try:
        import torch
    except (ImportError, OSError) as error:  # OSError is for a library that is missing or damaged
        raise InputError(
            f"PyTorch is installed, but cannot be loaded: {error}\n\n"
            "Restart Slicer. If that does not help, uninstall and install it again in the PyTorch Util module."
        ) from error
    if torch.__version__ < OLDEST:  # torch compares this text as a version
        raise InputError(
            f"DeepAction needs torch {OLDEST} or newer, not {torch.__version__}. Update it in the PyTorch Util module."
        )
    try:
        torch.from_numpy(np.zeros(1))
    except RuntimeError as error:  # on Intel Macs, installing torch replaces the numpy that is already loaded
        raise InputError(
            "Restart Slicer to finish installing PyTorch: it cannot use the numpy that is loaded now.\n\n"
            'If this message comes again, run slicer.util.pip_install("numpy<2") in the Python console and restart.'
        ) from error


def _install_torch() -> None:
    try:
        import PyTorchUtils
    except ImportError:
        raise InputError(
            "DeepAction needs the PyTorch extension. Install it in the Extensions Manager and restart Slicer."
        ) from None
    question = (
        "DeepAction needs the Python package torch. Download and install it now?\n\n"
        "This is needed once. It takes some minutes and up to a few GB, and cannot be interrupted."
    )
    if not slicer.util.confirmOkCancelDisplay(question):
        raise Cancelled
    # The installer handles the window's events itself, so it has to run on the main thread.
    background.process_events(Progress("Installing PyTorch. See the Python console for progress.", cancellable=False))
    failure = InputError("PyTorch could not be installed. Check the network, or try in the PyTorch Util module.")
    try:
        PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=False, torchVersionRequirement=f">={OLDEST}")
    except CalledProcessError as error:
        raise failure from error
    if not hasattr(sys.modules.get("torch"), "__version__"):  # the empty folder may have been imported
        sys.modules.pop("torch", None)
    invalidate_caches()
    if not torch_installed():
        raise failure
