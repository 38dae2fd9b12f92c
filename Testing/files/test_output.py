"""Outputs appear together and whole, or not at all."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from geometry.shapes import ellipsoid

from deepaction import InputError, Volume
from deepaction.batch.output_folder import RESULTS, OutputFolder
from deepaction.batch.record import ScanRecord
from deepaction.files.export import write_mesh
from deepaction.files.images import write_image
from deepaction.files.landmarks import Landmarks, write_landmarks
from deepaction.files.output import all_or_nothing, whole_file
from deepaction.files.picture import write_picture
from deepaction.files.transforms import write_linear

resource = pytest.importorskip("resource")
NOISE = Volume(np.random.default_rng(0).integers(0, 200, (20, 30, 40), np.uint8), np.eye(4))
WRITERS = {
    **dict.fromkeys((".nii", ".nii.gz", ".nrrd", ".mha"), lambda path: write_image(NOISE.to_image(), path)),
    **dict.fromkeys((".stl", ".ply", ".vtp"), lambda path: write_mesh(ellipsoid(9), path)),
    ".png": lambda path: write_picture(path, NOISE, [(NOISE, (9, 9, 9))], ""),
    ".csv": lambda path: write_landmarks(path, Landmarks(np.ones((9, 3)), "abcdefghi")),
    **dict.fromkeys((".tfm", ".h5"), lambda path: write_linear(np.eye(4), path)),
}


@contextmanager
def room_for(length):
    """The system refuses to write more to any file, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (length, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_three(folder):
    with all_or_nothing():
        for name in "abc":
            with whole_file(folder / name) as scratch:
                scratch.write_text("new")


@pytest.mark.parametrize("ending", WRITERS)
def test_a_full_disk_leaves_the_old_file_however_late_it_strikes(tmp_path, ending):
    path = tmp_path / f"a{ending}"
    WRITERS[ending](path)
    before, length = contents(tmp_path), path.stat().st_size
    for room in (0, length // 2, length - 3):
        with pytest.raises(InputError, match="Cannot write"), room_for(room):
            WRITERS[ending](path)
        assert contents(tmp_path) == before


def test_ctrl_c_while_writing_leaves_none_of_the_outputs(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), all_or_nothing():
        write_three(tmp_path)
        with whole_file(tmp_path / "d") as scratch:
            scratch.write_text("half")
            signal.raise_signal(signal.SIGINT)
    assert contents(tmp_path) == {"a": b"old"}


@pytest.mark.parametrize("moves", range(1, 5))
def test_ctrl_c_while_the_outputs_move_into_place_leaves_all_or_none(tmp_path, monkeypatch, moves):
    for name in "ac":
        (tmp_path / name).write_text("old")
    made = []

    def replace(source, target):
        made.append(os.replace(source, target))
        if len(made) == moves:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        write_three(tmp_path)
    assert contents(tmp_path) == (dict.fromkeys("abc", b"new") if moves == 4 else dict.fromkeys("ac", b"old"))


def test_a_target_that_cannot_be_replaced_brings_the_others_back(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "c").mkdir()
    with pytest.raises(InputError, match="Cannot write"):
        write_three(tmp_path)
    (tmp_path / "c").rmdir()
    assert contents(tmp_path) == {"a": b"old"}


def test_a_checkpoint_that_meets_a_full_disk_gets_one_line(tmp_path):
    import torch

    for room in (0, 100, 20_000):
        with pytest.raises(InputError, match="Cannot write"), room_for(room), whole_file(tmp_path / "a.pt") as scratch:
            torch.save(torch.zeros(10_000), scratch)
        assert contents(tmp_path) == {}


def test_a_writers_own_fault_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(RuntimeError, match="a fault"), whole_file(tmp_path / "a"):
        raise RuntimeError("a fault")
    assert contents(tmp_path) == {}


def test_no_output_is_made_in_a_private_folder(tmp_path, monkeypatch):
    """For mode 0o700 Windows gives a folder permissions of its own, which its files keep when they are moved."""
    modes, make = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: (modes.append(mode), make(path, mode)))
    write_three(tmp_path / RESULTS)
    (tmp_path / RESULTS / "a").rename(tmp_path / RESULTS / "a.nii")
    OutputFolder(tmp_path).supersede(ScanRecord("a", None, "a", ""))
    assert set(modes) == {0o777} and len(list(tmp_path.glob("superseded/*/a.nii"))) == 1
