import signal
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]

# A shell starts background jobs deaf to Ctrl-C, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which is not part of the repository."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs real scans in {folder}; they are not part of the repository")
    return folder


@pytest.fixture(scope="session")
def demo():
    """The generated scan and its liver. Tests must not change them."""
    from deepaction.segmentation.demo_scan import demo_scan

    return demo_scan()
