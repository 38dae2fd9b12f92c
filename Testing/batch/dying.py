"""A task for worker processes, in a module that is quick to import."""

import os
import signal


def name_unless_fatal(path):
    """Kills its worker: the first time for `unlucky`, and every time for `poison`."""
    first_time = not path.exists()
    path.touch()
    if path.name == "poison" or (path.name == "unlucky" and first_time):
        os.kill(os.getpid(), signal.SIGKILL)
    return path.name
