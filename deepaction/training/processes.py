"""Training under torchrun: each process trains on samples of its own, and all take the mean gradient."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


@contextmanager
def joined() -> Iterator[None]:
    """Does nothing outside torchrun."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """A parameter that has a gradient in no process is left without, so that the optimiser passes it over."""
    if count() == 1:
        return
    parameters = list(parameters)
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in parameters]
    having = gradients[0].new_tensor([x.grad is not None for x in parameters])
    flat = torch.cat([having, *(gradient.flatten() for gradient in gradients)]) / count()
    distributed.all_reduce(flat)
    having, *means = flat.split([len(parameters), *(x.numel() for x in parameters)])
    for parameter, mean, has in zip(parameters, means, having.tolist(), strict=True):
        parameter.grad = mean.view_as(parameter) if has else None
