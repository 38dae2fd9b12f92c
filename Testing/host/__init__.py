"""A small application that hosts scripted modules on real MRML, for tests. See docs/slicer-testing.md."""

import os
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def why_unavailable():
    """What this machine lacks to start the host, or None."""
    if not shutil.which("Xvfb"):
        return "needs Xvfb (Debian package xvfb)"
    missing = [name for name in ("PyQt5", "slicer_core") if not find_spec(name)]
    return f"needs {' and '.join(missing)}: install the test extra" if missing else None


@cache
def start():
    """The one application of this process, on a display of its own."""
    # With -terminate the server ends when this process does.
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1600x1200x24", "-nolisten", "tcp", "-terminate"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    environment = dict(os.environ)
    os.environ.update(DISPLAY=f":{int(server.stdout.readline())}", QT_QPA_PLATFORM="xcb", QT_XCB_GL_INTEGRATION="none")
    try:
        from host.application import Application

        return Application(server)
    except BaseException:
        server.terminate()
        raise
    finally:
        os.environ.clear()
        os.environ.update(environment)


def start_with(module_name):
    """The application, with one of this checkout's modules loaded."""
    start().load_module(REPOSITORY / module_name / f"{module_name}.py")
    return start()
