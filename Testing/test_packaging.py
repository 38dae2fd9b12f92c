import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deepaction.files.images import read_volume, write_image
from deepaction.geometry.metrics import dice

REPOSITORY = Path(__file__).parents[1]
OFFLINE = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir")


def pip(command, *arguments):
    subprocess.run([sys.executable, "-m", "pip", command, *OFFLINE, *arguments], check=True)


def wheel(folder):
    """Built from a copy, as building leaves files behind."""
    shutil.copytree(REPOSITORY, folder / "copy", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "Testing"))
    pip("wheel", "--wheel-dir", folder, folder / "copy")
    return next(folder.glob("deepaction-*.whl"))


def git_url(folder):
    if not (REPOSITORY / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs git, and a checkout")
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_segments_a_scan_outside_the_checkout(source, demo, tmp_path):
    site = tmp_path / "site"
    pip("install", "--target", site, source(tmp_path))
    write_image(demo[0].to_image(), tmp_path / "scan.nii")

    def run(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert run("-c", "import deepaction; print(deepaction.__file__)").startswith(str(site))
    run("-m", "deepaction", "segment", "scan.nii", "-o", "liver.nii")
    assert dice(read_volume(tmp_path / "liver.nii"), demo[1]) > 96
    assert list(site.glob("*/deepaction")) or list(site.glob("*/deepaction.exe"))
    assert (site / "deepaction/recipes/ct_liver.toml").is_file()
