"""Where the networks run, and in which precision."""

import os
import re
from functools import cache

import torch

from deepaction.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device asked for; by default the GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(name).partition(":")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", str(name)):
        raise InputError(f"Unknown device {name!r}: choose cpu, cuda or cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"The device {name!r} is not available: torch finds no such GPU. Choose cpu.")
    return torch.device(name)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on processors that compute in it natively (elsewhere it is emulated, and slow), else float32."""
    native = device.type == "cpu" and _cpu_has_bfloat16() and os.environ.get("DEEPACTION_FLOAT32", "0") == "0"
    return torch.bfloat16 if native else torch.float32


def fast_conv3d(x: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor, stride: int, padding: int) -> torch.Tensor:
    """`conv3d`, in `fast_dtype` on a CPU. For one small image, torch itself would choose a far slower kernel."""
    if x.is_cpu and torch.backends.mkldnn.is_available():
        if kernel.requires_grad and min(x.shape[2:]) <= kernel.shape[-1]:
            # In bfloat16, oneDNN's gradient of the kernel is garbage if it has to pad so thin an image itself.
            x, padding = torch.nn.functional.pad(x, [padding] * 6), 0
        x, kernel, bias = (one.to(fast_dtype(x.device)) for one in (x, kernel, bias))
        return torch.mkldnn_convolution(x, kernel, bias, [padding] * 3, [stride] * 3, [1] * 3, 1)
    return torch.conv3d(x, kernel, bias, stride, padding)


@cache
def _cpu_has_bfloat16() -> bool:
    # Releases of torch before 2.5 cannot tell.
    return torch.backends.mkldnn.is_available() and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
