"""A command that runs out of memory or disk space says so in one line."""

import errno

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from files.test_dicom import write_series

from deepaction.cli import main
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, read_model

TOO_MANY = 2**60


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    ("shortage", "words"),
    [
        (lambda: np.empty(TOO_MANY, np.uint8), "too little free memory"),
        (lambda: torch.empty(TOO_MANY, dtype=torch.uint8), "too little free memory"),
        (lambda: sitk.Image([2**20] * 3, sitk.sitkUInt8), "too little free memory"),
        (raising(RuntimeError("can't start new thread")), "too little free memory"),
        (raising(ImportError("libtorch_cpu.so: failed to map segment from shared object")), "too little free memory"),
        (raising(torch.cuda.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")), "--device cpu"),
        (raising(OSError(errno.ENOSPC, "No space left on device")), "disk is full"),
    ],
)
@pytest.mark.parametrize("command", ["segment a -o b", "register --mri a --us b -o c", "train a --data b -o c"])
def test_a_shortage_gets_one_line_and_status_2(monkeypatch, capsys, command, shortage, words):
    monkeypatch.setattr(f"deepaction.cli.{command.split()[0]}.run", lambda options: shortage())
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_any_other_fault_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr("deepaction.cli.segment.run", raising(RuntimeError("a fault")))
    with pytest.raises(RuntimeError, match="a fault"):
        main(["segment", "a", "-o", "b"])


def test_a_dicom_file_is_not_called_damaged_for_lack_of_memory(tmp_path, monkeypatch, capsys):
    write_series(tmp_path)
    monkeypatch.setattr("pydicom.Dataset.pixel_array", property(raising(MemoryError())))
    assert main(["segment", str(tmp_path), "-o", str(tmp_path / "a.nii")]) == 2
    assert "not enough memory" in capsys.readouterr().err


def test_a_model_is_not_called_damaged_for_lack_of_memory(monkeypatch):
    monkeypatch.setattr("numpy.lib.npyio.NpzFile.__getitem__", raising(MemoryError()))
    with pytest.raises(MemoryError):
        read_model(DEFAULT_SEGMENTATION_MODEL, "segment")
