from concurrent.futures import ThreadPoolExecutor

import pytest
from batch.generated import small_scan

from deepaction.files.images import write_image


class ThreadWorkers(ThreadPoolExecutor):
    capacity = 1
    close = ThreadPoolExecutor.shutdown

    def died(self, future):
        return False


@pytest.fixture(scope="module")
def in_process():
    """Spares the tests that are not about workers from starting torch again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepaction.batch.batch.LocalWorkers", ThreadWorkers)
        yield


@pytest.fixture
def scans(tmp_path):
    """Makes a folder of so many scans."""

    def make(count):
        for number in range(count):
            write_image(small_scan().to_image(), tmp_path / "scans" / f"ct{number}.nii")
        return tmp_path / "scans"

    return make
