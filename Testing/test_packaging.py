import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
from phantom.generated import phantom

from deepaction.files.images import read_volume, write_image
from deepaction.files.landmarks import Landmarks, read_landmarks, write_landmarks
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


@pytest.fixture
def install(python_without_torch, demo, tmp_path):
    """Installs a copy beside a scan, and returns a function that runs its command where there is no torch."""

    def run(arguments, status=0):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        command = [python_without_torch, tmp_path / "site/bin/deepaction", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def install(source):
        pip("install", "--target", tmp_path / "site", source(tmp_path))
        write_image(demo[0].to_image(), tmp_path / "scan.nii")
        return run

    return install


def test_a_copy_installed_from_git_segments_a_scan_outside_the_checkout(install, demo, tmp_path):
    install(git_url)("segment scan.nii -o liver.nii")
    assert dice(read_volume(tmp_path / "liver.nii"), demo[1]) > 96
    assert (tmp_path / "site/deepaction/recipes/ct_liver.toml").is_file()


def test_the_wheel_needs_torch_only_to_train_and_for_a_gpu(install, demo, pair, tmp_path):
    run = install(wheel)
    (needs,) = (found.requires for found in distributions(path=[str(tmp_path / "site")]))
    assert all("extra ==" in need for need in needs if need.startswith("torch"))
    assert any(need.startswith("torch") and need.endswith('extra == "torch"') for need in needs)
    for name, image in ("mri", pair.mri), ("us", pair.ultrasound), ("phantom", phantom()):
        write_image(image.to_image(), tmp_path / f"{name}.nii")
    write_landmarks(tmp_path / "given.fcsv", Landmarks(pair.mri_points, [""] * len(pair.mri_points)))

    run("segment scan.nii -o liver.nii --device cpu")
    assert dice(read_volume(tmp_path / "liver.nii"), demo[1]) > 96
    run("register --mri mri.nii --us us.nii --landmarks given.fcsv -o moved.fcsv --warped warped.nii")
    assert pair.error_mm(read_landmarks(tmp_path / "moved.fcsv").points) < 1
    assert "liver: agreement 9" in run("warp phantom.nii scan.nii --label liver=1 -o labels.nii")
    for needs_torch in "train brain_shift --data . -o model.npz", "segment scan.nii -o gpu.nii --device cuda":
        assert "deepaction[torch]" in run(needs_torch, status=2)
