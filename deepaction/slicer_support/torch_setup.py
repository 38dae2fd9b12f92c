"""Installing torch through Slicer's PyTorch extension, for those who want a GPU. Nothing else needs it."""

import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from subprocess import CalledProcessError

import slicer

from deepaction.errors import InputError
from deepaction.slicer_support.background import Cancelled, Progress, background

OLDEST = "2.2"


def torch_installed() -> bool:
    """The empty folder that an interrupted installation leaves does not count: it has no origin."""
    specification = find_spec("torch")
    return specification is not None and specification.origin is not None


def install_torch() -> None:
    """Ask, then download and install it.

    Raises:
        InputError: It cannot be installed. The message says what to do.
        Cancelled: The user declined.
    """
    try:
        import PyTorchUtils
    except ImportError:
        raise InputError(
            "To use a GPU, first install the PyTorch extension in the Extensions Manager, and restart Slicer."
        ) from None
    question = (
        "Download and install the Python package torch now? DeepAction can then use an NVIDIA GPU.\n\n"
        "It takes some minutes and up to a few GB, and cannot be interrupted."
    )
    if not slicer.util.confirmOkCancelDisplay(question):
        raise Cancelled
    # The installer handles the window's events itself, so it has to run on the main thread.
    background.process_events(Progress("Installing torch. See the Python console for progress.", cancellable=False))
    failure = InputError("Torch could not be installed. Check the network, or try in the PyTorch Util module.")
    try:
        PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=False, torchVersionRequirement=f">={OLDEST}")
    except CalledProcessError as error:
        raise failure from error
    if not hasattr(sys.modules.get("torch"), "__version__"):  # the empty folder may have been imported
        sys.modules.pop("torch", None)
    invalidate_caches()
    if not torch_installed():
        raise failure
