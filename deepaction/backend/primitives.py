"""The primitives that networks, observations and actions are written in.

Code gets them from its arguments, as `xp = backend_of(x)`. Beyond them it may use what numpy's arrays and torch's
tensors have in common: operators, indexing, `shape`, `ndim`, `reshape`, `ravel`, `swapaxes`, `clip`, `T` of a matrix,
and `sum`, `mean`, `any`, `all`, `argmin` and `argmax`, with `keepdims`. A numpy float64 scalar would turn a float32
array into float64, so constants are Python floats.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a numpy array or a torch tensor
_Function: TypeAlias = Callable[..., Array]


class Backend(ABC):
    """A library of arrays on one device."""

    device: str  # as `device=` names it: "numpy", "cpu" or "cuda:N"
    name: str  # for the user
    notice: str | None = None  # why this is not the backend that was asked for

    # These have the same name and positional arguments in both libraries.
    abs: _Function
    amax: _Function
    amin: _Function
    broadcast_to: _Function
    concatenate: _Function
    cos: _Function
    einsum: _Function
    exp: _Function
    expm1: _Function
    flip: _Function
    floor: _Function
    hypot: _Function
    isfinite: _Function
    isnan: _Function
    log: _Function
    maximum: _Function
    minimum: _Function
    moveaxis: _Function
    ones_like: _Function
    roll: _Function
    sign: _Function
    sin: _Function
    sqrt: _Function
    stack: _Function
    tanh: _Function
    where: _Function
    zeros_like: _Function
    linalg: Any  # eigh, inv, solve and norm

    def __init__(self, library: ModuleType) -> None:
        for name in Backend.__annotations__.keys() - {"device", "name", "notice"}:
            setattr(self, name, getattr(library, name))

    def __repr__(self) -> str:
        return f"<backend {self.device}>"

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many threads may share a job."""

    @abstractmethod
    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """The function's result for each item. Threads share the items, unless the library has its own."""

    # Conversions

    @abstractmethod
    def array(self, values: Any) -> Array:
        """As float32 on the device. It may share memory with `values`."""

    @abstractmethod
    def indices(self, values: Any) -> Array:
        """As int64 on the device. It may share memory with `values`."""

    @abstractmethod
    def numpy(self, x: Array) -> np.ndarray:
        """It may share memory with `x`."""

    @abstractmethod
    def double(self, x: Array) -> Array: ...

    @abstractmethod
    def fast(self, x: Array) -> Array:
        """In the precision that networks run fastest in: bfloat16 where torch has it natively, else float32."""

    @abstractmethod
    def cast(self, x: Array, like: Array) -> Array:
        """In the type of `like`."""

    @abstractmethod
    def detach(self, x: Array) -> Array:
        """No gradient flows through the result."""

    @abstractmethod
    def no_grad(self) -> AbstractContextManager[Any]: ...

    def zeros(self, shape: Sequence[int]) -> Array:
        return self.array(np.zeros(shape, np.float32))

    @abstractmethod
    def empty(self, shape: Sequence[int], like: Array) -> Array:
        """To be filled, in the type of `like`."""

    # Layout

    @abstractmethod
    def contiguous(self, x: Array) -> Array: ...

    @abstractmethod
    def permute(self, x: Array, axes: Sequence[int]) -> Array: ...

    @abstractmethod
    def paired(self, a: Array, b: Array) -> Array:
        """Two float32 arrays, stacked along a new last axis."""

    @abstractmethod
    def pad(self, x: Array, widths: Sequence[tuple[int, int]]) -> Array:
        """With zeros before and after each of the first axes."""

    @abstractmethod
    def take(self, x: Array, indices: Array, axis: int = 0) -> Array:
        """The axes of `indices` take the place of `axis`."""

    # Elementwise functions and reductions. Those that end in an underscore overwrite their argument.

    @abstractmethod
    def relu_(self, x: Array) -> Array: ...

    @abstractmethod
    def fill_nan_(self, x: Array, value: float) -> Array: ...

    @abstractmethod
    def sigmoid(self, x: Array) -> Array: ...

    @abstractmethod
    def softmax(self, x: Array, axis: int) -> Array: ...

    @abstractmethod
    def median(self, x: Array) -> Array:
        """Along the last axis, of the values that are not NaN. Of an even number, the lower of the middle two."""

    @abstractmethod
    def cross(self, a: Array, b: Array) -> Array:
        """Along the last axis. Both have as many axes."""

    @abstractmethod
    def solve(self, matrices: Array, columns: Array) -> Array:
        """As `linalg.solve`, but a GPU is not waited for to see whether it failed."""

    # Layers. They compute in the type of `x`, which their weights must have too.

    @abstractmethod
    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        """(..., before) -> (..., after), by an (after, before) `weight`."""

    def product(self, a: Array, b: Array) -> Array:
        """`a @ b` of two matrices, for use within `map`."""
        return a @ b

    @abstractmethod
    def convolution(self, x: Array, weight: Array, bias: Array, side: int, stride: int, padded: bool = True) -> Array:
        """(B, K, J, I, before) -> (B, K / stride, J / stride, I / stride, after), if `padded` with zeros.

        `weight` is (after, side³ x before), with its columns in the order k, j, i, channel.
        """

    @abstractmethod
    def layer_norm(self, x: Array) -> Array:
        """Along the last axis, without weights."""

    @abstractmethod
    def neighbour_mean(self, x: Array, neighbours: Array, symmetric: bool = False) -> Array:
        """(N, ...) -> (M, ...): the mean of the rows that each row of the (M, k) `neighbours` lists.

        The gradient is faster if the relation is known to be `symmetric`.
        """

    @abstractmethod
    def trilinear(self, volumes: Sequence[Array], ijk: Array) -> Array:
        """(C, M) values of C (K, J, I) volumes at (3, M) voxel positions; beyond them, those at their border.

        Every side has two voxels or more.
        """
