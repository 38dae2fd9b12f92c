import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import deepaction
from deepaction.backend import NUMPY, choose_backend
from deepaction.backend.on_torch import CPU, on_device
from deepaction.cli import main
from deepaction.episode import Pin
from deepaction.files.images import write_image
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.detector import detector_input
from deepaction.segmentation.mesh_agent import run_networks
from deepaction.segmentation.model import load_model
from deepaction.segmentation.pose import Pose
from deepaction.segmentation.scan_agent import ScanAgent

META = torch.device("meta")


class OneDevice(TorchFunctionMode):
    """As strict as CUDA about mixing devices, which some of the meta device's own kernels are not."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.numpy:  # a GPU could copy them, but the meta device has no numbers
            return np.zeros(args[0].shape, np.float32)
        devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
        assert len(devices) < 2, f"{function} mixes {devices}"
        return function(*args, **kwargs or {})


def test_the_guard_catches_a_tensor_on_the_wrong_device():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(3, device=META)[torch.arange(2)]


def test_no_tensor_is_made_on_the_wrong_device(demo):
    """The meta device stands in for a GPU: it has shapes but no numbers."""
    model, cpu_agent = (
        load_model("ct_liver", on_device(META)),
        deepaction.segmentation_episode(demo[0], device="cpu").agent,
    )
    agent, coarse = ScanAgent(model, "liver", DetectedScan(model, demo[0])), cpu_agent.start(affine())
    pinned = replace(cpu_agent.refine(coarse), pins=(Pin(0, (1.0, 2.0, 3.0)),))
    agent.detected.pose = Pose()
    with OneDevice():
        roi = agent.detected.normaliser.extract(demo[0], 6, backend=model.backend)
        grids = affine(4 * np.eye(3)), affine(4 * np.eye(3)[[1, 2, 0]])
        images = torch.stack([roi.resampled(grid, np.array([16, 20, 24])) for grid in grids])
        outputs = [
            *model.detector(detector_input(images, model.spec.window)),
            *run_networks([agent, agent], [coarse, coarse], 8),
            *run_networks([agent], [pinned], 8),
        ]
    assert {output.device for output in outputs} == {META}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_is_the_default_and_agrees_with_the_cpu(demo):
    on_gpu, on_cpu = deepaction.segment(demo[0]), deepaction.segment(demo[0], device="cpu")
    assert on_gpu.device.startswith("cuda")
    assert dice(on_gpu.organs["liver"].mask, on_cpu.organs["liver"].mask) > 99.5


def test_float32_agrees_with_the_default_precision(demo, monkeypatch):
    default = deepaction.segment(demo[0], device="cpu").organs["liver"]
    monkeypatch.setenv("DEEPACTION_FLOAT32", "1")
    assert dice(deepaction.segment(demo[0], device="cpu").organs["liver"].mask, default.mask) > 99.5


@pytest.mark.parametrize("device", ["tpu", "cuda:99", "cuda:x"])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(deepaction.InputError, match=device):
        deepaction.segment(deepaction.Volume(np.zeros((2, 3, 4)), np.eye(4)), device=device)


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_the_fast_convolution_has_the_true_gradient_on_thin_images(depth):
    torch.manual_seed(0)
    image, weight, bias = torch.randn(4, depth, 9, 11, 64), torch.randn(64, 27 * 64).requires_grad_(), torch.zeros(64)
    fast = CPU.convolution(*map(CPU.fast, (image, weight, bias)), 3, 1)
    true = torch.conv3d(image.movedim(-1, 1), weight.view(64, 3, 3, 3, 64).movedim(-1, 1), bias, 1, 1)
    fast, true = (torch.autograd.grad(x.float().square().mean(), weight)[0] for x in (fast, true))
    assert (fast - true).abs().max() < 0.05 * true.abs().max()


@pytest.mark.parametrize("model", [None, "multimodal"])
def test_numpy_agrees_with_torch(demo, model):
    in_numpy, in_torch = (deepaction.segment(demo[0], ["liver"], model=model, device=x) for x in ("numpy", "cpu"))
    assert (in_numpy.device, in_torch.device) == ("numpy", "cpu")
    assert dice(in_numpy.organs["liver"].mask, in_torch.organs["liver"].mask) > 99.7


@pytest.mark.parametrize("device", ["numpy", "cpu"])
def test_an_organ_takes_the_same_steps_in_a_batch_as_alone(demo, device):
    together = deepaction.segment(demo[0], ["liver", "spleen", "right_kidney", "left_kidney"], device=device).organs
    for organ in "liver", "left_kidney":
        alone = deepaction.segmentation_episode(demo[0], organ, device=device).run()
        assert np.abs(alone.points - together[organ].steps[-1].state.points).mean() < 0.01, "but for rounding"


def python(script, *arguments, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, Path(deepaction.__file__).parents[1]]))}
    return subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True)


COMMAND = "import sys; from deepaction.cli import main; status = main(sys.argv[1:]); "


@pytest.fixture
def arguments(demo, tmp_path):
    write_image(demo[0].to_image(), tmp_path / "scan.nrrd")
    return ["segment", tmp_path / "scan.nrrd", "-o", tmp_path / "liver.nrrd"]


def test_the_command_for_one_scan_imports_nothing_slow(arguments):
    done = python(COMMAND + "print(*sys.modules)", *arguments)
    assert done.stdout.startswith("liver: "), done.stderr
    slow = {"torch", "vtkmodules", "matplotlib", "pydicom", "scipy.ndimage", "scipy.spatial", "scipy.sparse"}
    assert not slow & {*done.stdout.split()}


def test_a_broken_torch_falls_back_to_numpy_and_says_so(arguments, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch_cpu.so: cannot open')")
    done = python(COMMAND, *arguments, "--device", "cpu", path=[tmp_path])
    assert "liver: " in done.stdout, done.stderr
    assert "(OSError: libtorch_cpu.so: cannot open), so DeepAction runs on numpy" in done.stdout


def test_without_torch_the_cpu_is_numpy_and_what_needs_torch_names_the_extra(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert choose_backend() is choose_backend("cpu") is NUMPY
    with pytest.raises(deepaction.InputError, match=r"deepaction\[torch\]"):
        choose_backend("cuda")
    assert main(["train", "ct_liver", "--data", str(tmp_path), "-o", str(tmp_path / "model.npz")]) == 2
    assert (
        "Training needs torch, which is not installed. Install the extra deepaction[torch]" in capsys.readouterr().err
    )
