from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import deepaction
from deepaction.backend.device import fast_conv3d
from deepaction.episode import Pin
from deepaction.geometry.metrics import dice
from deepaction.geometry.transform import affine
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.detector import detector_input
from deepaction.segmentation.model import load_model
from deepaction.segmentation.pose import Pose
from deepaction.segmentation.scan_agent import ScanAgent

META = torch.device("meta")


class OneDevice(TorchFunctionMode):
    """As strict as CUDA about mixing devices, which some of the meta device's own kernels are not."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
        assert len(devices) < 2, f"{function} mixes {devices}"
        return function(*args, **kwargs or {})


def test_the_guard_catches_a_tensor_on_the_wrong_device():
    with OneDevice(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(3, device=META)[torch.arange(2)]


def test_no_tensor_is_made_on_the_wrong_device(demo):
    """The meta device stands in for a GPU: it has shapes but no numbers."""
    model, cpu_agent = load_model("ct_liver", META), deepaction.segmentation_episode(demo[0], device="cpu").agent
    agent, coarse = ScanAgent(model, "liver", DetectedScan(model, demo[0])), cpu_agent.start(affine())
    pinned = replace(cpu_agent.refine(coarse), pins=(Pin(0, (1.0, 2.0, 3.0)),))
    agent.detected.pose = Pose()
    with OneDevice():
        roi = agent.detected.normaliser.extract(demo[0], 6, device=META)
        grids = affine(4 * np.eye(3)), affine(4 * np.eye(3)[[1, 2, 0]])
        images = torch.stack([roi.resampled(grid, np.array([16, 20, 24])) for grid in grids])
        outputs = [
            *model.detector(detector_input(images, model.spec.window)),
            *agent.forward(coarse, 8),
            *agent.forward(pinned, 8),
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
    image = torch.randn(4, depth, 9, 11, 64).movedim(-1, 1)
    kernel, bias = torch.randn(64, 3, 3, 3, 64).movedim(-1, 1).requires_grad_(), torch.zeros(64)
    fast, true = (
        torch.autograd.grad(convolve(image, kernel, bias, 1, 1).float().square().mean(), kernel)[0]
        for convolve in (fast_conv3d, torch.conv3d)
    )
    assert (fast - true).abs().max() < 0.05 * true.abs().max()
