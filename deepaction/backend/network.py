"""How weights are held. A network is a function of its weights, which are arrays of any backend."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from deepaction.backend.choice import backend_of, choose_backend, require_torch
from deepaction.backend.primitives import Array, Backend
from deepaction.errors import InputError
from deepaction.files.model_file import read_model
from deepaction.files.output import PathLike
from deepaction.schema import build


@dataclass(frozen=True)
class Weight:
    """Stands in a network's attribute until the array is loaded, or drawn for training."""

    shape: tuple[int, ...]
    value: float = 0.0  # training starts from this,
    uniform: float = 0.0  # plus noise up to this size,
    normal: float = 0.0  # plus noise of this standard deviation
    learned: bool = True  # False: stored with the others, but no optimiser changes it


class Network:
    """Its attributes hold `Weight`s and other networks, alone or in lists or dicts, and give the weights their names.

    The methods for training have the names that torch gives them.
    """

    backend: Backend
    is_frozen = False  # it was loaded, so whatever follows from its weights may be cached
    _declared: Mapping[str, Weight] = {}

    def load(self, arrays: Mapping[str, np.ndarray], backend: Backend) -> Self:
        """Frozen, with these weights. Raises ValueError unless they are the ones that it has."""
        self._require_fitting(arrays)
        return self._fill(backend, lambda name, _: backend.array(arrays[name]), is_frozen=True)

    def initialise(self, device: object = "cpu") -> Self:
        """Ready for training, with weights drawn from torch's random generator."""
        torch, backend = require_torch("Training").torch, choose_backend(device)
        if backend.device == "numpy":
            raise InputError("Training runs on torch: choose the device cpu or cuda.")

        def drawn(_: str, weight: Weight) -> Array:
            noise = weight.uniform * (2 * torch.rand(weight.shape) - 1) + weight.normal * torch.randn(weight.shape)
            return backend.array(weight.value + noise).requires_grad_(weight.learned)

        return self._fill(backend, drawn, is_frozen=False)

    def networks(self, prefix: str = "") -> Iterator[tuple[str, "Network"]]:
        """Itself and all within it, each with the start of its weights' names."""
        yield prefix, self
        for name, value in list(vars(self).items()):
            if isinstance(value, Network):
                yield from value.networks(f"{prefix}{name}.")
            elif isinstance(value, list | dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if isinstance(item, Network):
                        yield from item.networks(f"{prefix}{name}.{key}.")

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights, as a model file holds them."""
        return {name: backend_of(x).numpy(x) for name, x in self.state_dict().items()}

    def state_dict(self) -> dict[str, Array]:
        """It shares memory with the weights."""
        weights = ((name, getattr(owner, key)) for name, owner, key, _ in self._slots())
        return {name: backend_of(x).detach(x) for name, x in weights}

    def load_state_dict(self, weights: Mapping[str, Array]) -> None:
        """Overwrite the weights of a network in training with arrays of any backend."""
        self._require_fitting(weights)
        for name, own in self.state_dict().items():
            own[...] = backend_of(own).array(weights[name])

    def named_parameters(self) -> Iterator[tuple[str, Array]]:
        return ((name, getattr(owner, key)) for name, owner, key, weight in self._slots() if weight.learned)

    def parameters(self) -> Iterator[Array]:
        return (parameter for _, parameter in self.named_parameters())

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def _slots(self) -> Iterator[tuple[str, "Network", str, Weight]]:
        for prefix, network in self.networks():
            if not network._declared:
                network._declared = {key: value for key, value in vars(network).items() if isinstance(value, Weight)}
            for key, weight in network._declared.items():
                yield prefix + key, network, key, weight

    def _require_fitting(self, arrays: Mapping[str, Array]) -> None:
        own = {name: weight.shape for name, _, _, weight in self._slots()}
        if odd := own.items() ^ {name: tuple(array.shape) for name, array in arrays.items()}.items():
            raise ValueError(f"These weights do not fit the network: {sorted(odd)}")

    def _fill(self, backend: Backend, array_for: Callable[[str, Weight], Array], is_frozen: bool) -> Self:
        for name, owner, key, weight in self._slots():
            setattr(owner, key, array_for(name, weight))
        for _, network in self.networks():
            network.backend, network.is_frozen = backend, is_frozen
        return self


SpecT = TypeVar("SpecT")
NetworkT = TypeVar("NetworkT", bound=Network)


def load_network(
    path: PathLike, task: str, spec_type: type[SpecT], make: Callable[[SpecT], NetworkT], backend: Backend
) -> NetworkT:
    """The network in a model file, with its `card`. The file is read once for as long as it stays the same.

    `spec_type` is the dataclass that the file's header holds.
    """
    path = Path(path).absolute()
    types: tuple[Any, Any] = spec_type, make
    return _load(path, path.stat().st_mtime_ns if path.exists() else None, task, types, backend)


@lru_cache(maxsize=8)
def _load(path: Path, modified: int | None, task: str, types: tuple[Any, Any], backend: Backend) -> Any:
    (header, arrays), (spec_type, make) = read_model(path, task), types
    fields = {key: header[key] for key in spec_type.__annotations__ if key in header}
    network = make(build(spec_type, fields, f"the model {path}"))
    try:
        network.load(arrays, backend)
    except ValueError as error:
        raise InputError(f"Cannot read the model {path}: its weights do not fit its header.") from error
    network.card = header.get("card", {})
    return network
