"""The primitives in torch, which is faster, runs on a GPU, and differentiates them for training."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from deepaction.backend.primitives import Array, Backend


class TorchBackend(Backend):
    def __init__(self, device: torch.device) -> None:
        super().__init__(torch)
        self._device, self.device = device, str(device)
        self.name = f"torch, on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'the CPU'}"

    def __reduce__(self) -> tuple[Any, ...]:
        return on_device, (self._device,)

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return [function(item) for item in items]

    def array(self, values: Any) -> Array:
        return self._converted(values, np.float32, torch.float32)

    def indices(self, values: Any) -> Array:
        return self._converted(values, np.int64, torch.int64)

    def _converted(self, values: Any, in_numpy: type, dtype: torch.dtype) -> torch.Tensor:
        if not isinstance(values, torch.Tensor):
            values = torch.from_numpy(np.require(values, in_numpy, ["C", "W"]))
        return values.to(self._device, dtype)

    def numpy(self, x: Array) -> np.ndarray:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def double(self, x: Array) -> Array:
        return x.double()

    def fast(self, x: Array) -> Array:
        # Where the processor has no bfloat16, torch emulates it, which is slow.
        native = x.is_cpu and _cpu_has_bfloat16() and os.environ.get("DEEPACTION_FLOAT32", "0") == "0"
        return x.to(torch.bfloat16 if native else torch.float32)

    def cast(self, x: Array, like: Array) -> Array:
        return x.to(like.dtype)

    def detach(self, x: Array) -> Array:
        return x.detach()

    def no_grad(self) -> AbstractContextManager[Any]:
        return torch.no_grad()

    def zeros(self, shape: Sequence[int]) -> Array:
        return torch.zeros(tuple(shape), device=self._device)

    def empty(self, shape: Sequence[int], like: Array) -> Array:
        if not like.is_cpu:
            return like.new_empty(tuple(shape))
        # numpy asks the system for large pages, which are mapped many times faster than torch's small ones.
        return torch.from_numpy(np.empty(shape, f"i{like.element_size()}")).view(like.dtype)

    def contiguous(self, x: Array) -> Array:
        return x.contiguous()

    def permute(self, x: Array, axes: Sequence[int]) -> Array:
        return x.permute(tuple(axes))

    def paired(self, a: Array, b: Array) -> Array:
        return torch.view_as_real(torch.complex(a, b))  # several times faster than stack

    def pad(self, x: Array, widths: Sequence[tuple[int, int]]) -> Array:
        return functional.pad(x, [0, 0] * (x.ndim - len(widths)) + [int(n) for pair in widths[::-1] for n in pair])

    def take(self, x: Array, indices: Array, axis: int = 0) -> Array:
        return x.index_select(axis, indices.reshape(-1)).unflatten(axis, indices.shape)

    def relu_(self, x: Array) -> Array:
        return x.relu_()

    def fill_nan_(self, x: Array, value: float) -> Array:
        return x.nan_to_num_(value, torch.inf, -torch.inf)

    def sigmoid(self, x: Array) -> Array:
        return x.sigmoid()

    def softmax(self, x: Array, axis: int) -> Array:
        return x.softmax(axis)

    def median(self, x: Array) -> Array:
        return x.nanmedian(-1).values

    def cross(self, a: Array, b: Array) -> Array:
        return torch.linalg.cross(a, b)

    def solve(self, matrices: Array, columns: Array) -> Array:
        return torch.linalg.solve_ex(matrices, columns).result

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return functional.linear(x, weight, bias)

    def convolution(self, x: Array, weight: Array, bias: Array, side: int, stride: int, padded: bool = True) -> Array:
        x, padding = x.movedim(-1, 1), (side - stride) // 2 * padded
        kernel = weight.view(len(weight), side, side, side, -1).movedim(-1, 1)
        if not (x.is_cpu and torch.backends.mkldnn.is_available()):
            return torch.conv3d(x, kernel, bias, stride, padding).movedim(1, -1)
        if kernel.requires_grad and min(x.shape[2:]) <= side:
            # In bfloat16, oneDNN's gradient of the kernel is garbage if it has to pad so thin an image itself.
            x, padding = functional.pad(x, [padding] * 6), 0
        # For one small image, conv3d would choose a far slower kernel.
        return torch.mkldnn_convolution(x, kernel, bias, [padding] * 3, [stride] * 3, [1] * 3, 1).movedim(1, -1)

    def layer_norm(self, x: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:])

    def neighbour_mean(self, x: Array, neighbours: Array, symmetric: bool = False) -> Array:
        return _SymmetricMean.apply(x, neighbours) if symmetric and x.requires_grad else _mean_of_rows(x, neighbours)

    def trilinear(self, volumes: Sequence[Array], ijk: Array) -> Array:
        # grid_sample is vectorised in 2D only, and seven times faster there. So the slices are seen as one tall
        # picture, with the same picture from the next slice on as its second channel.
        slices, rows, columns = volumes[0].shape
        i, j, k = ijk
        k = k.clamp(0, slices - 1)
        below = k.detach().floor().clamp_(max=slices - 2)
        y = j.clamp(0, rows - 1).add(below, alpha=rows) * (2 / ((slices - 1) * rows - 1))
        parts = 2 if len(i) % 2 == 0 else 1  # threads share the work by batch entry only
        grid = torch.stack([i * (2 / (columns - 1)), y]).sub_(1).T.view(parts, 1, len(i) // parts, 2)
        share, samples = (k - below).view(grid.shape[:3]), []
        for volume in volumes:
            shape, strides = (parts, 2, (slices - 1) * rows, columns), (0, rows * columns, columns, 1)
            picture = volume.contiguous().as_strided(shape, strides)
            lower, upper = functional.grid_sample(picture, grid, padding_mode="border", align_corners=True).unbind(1)
            samples.append(lower.lerp(upper, share).view(-1))
        return torch.stack(samples)


def _mean_of_rows(x: torch.Tensor, neighbours: torch.Tensor) -> torch.Tensor:
    total = functional.embedding_bag(neighbours, x.reshape(len(x), -1).contiguous(), mode="sum")
    return total.view(len(neighbours), *x.shape[1:]).mul_(1 / neighbours.shape[1])


class _SymmetricMean(torch.autograd.Function):
    """Where the neighbour relation is symmetric, the gradient is the same cheap gather."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, neighbours: torch.Tensor) -> torch.Tensor:
        context.neighbours = neighbours
        return _mean_of_rows(x.detach(), neighbours)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _mean_of_rows(gradients[0], context.neighbours), None


@cache
def _cpu_has_bfloat16() -> bool:
    # Releases of torch before 2.5 cannot tell.
    return torch.backends.mkldnn.is_available() and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


@cache
def on_device(device: torch.device) -> TorchBackend:
    """The one backend of a tensor's device."""
    return TorchBackend(device)


CPU = on_device(torch.device("cpu"))


def on_gpu(number: int | None = None) -> TorchBackend | None:
    """By default the current one. None if torch finds no such GPU."""
    if not torch.cuda.is_available() or (number or 0) >= torch.cuda.device_count():
        return None
    return on_device(torch.device("cuda", torch.cuda.current_device() if number is None else number))
