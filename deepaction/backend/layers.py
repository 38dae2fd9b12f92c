"""The layers that the networks share. Images are (batch, k, j, i, channels).

A layer computes in the precision of its input, so a network begins with `xp.fast` and ends with `xp.array`.
"""

from typing import Any

from deepaction.backend.choice import backend_of
from deepaction.backend.network import Network, Weight
from deepaction.backend.primitives import Array


class Linear(Network):
    def __init__(self, before: int, after: int, bias: bool = True, zero: bool = False) -> None:
        """With `zero`, training starts from weights of 0."""
        bound = 0.0 if zero else before**-0.5
        self.weight: Array = Weight((after, before), uniform=bound)
        self.bias: Array = Weight((after,), uniform=bound) if bias else None
        self._cast: dict[Any, tuple[Array, Array]] = {}

    def __call__(self, x: Array) -> Array:
        return self.backend.linear(x, *self._weights_for(x))

    def _weights_for(self, x: Array) -> tuple[Array, Array]:
        if (weights := self._cast.get(x.dtype)) is None:
            weights = self.backend.cast(self.weight, x), None if self.bias is None else self.backend.cast(self.bias, x)
            if self.is_frozen:
                self._cast[x.dtype] = weights
        return weights


class Convolution(Linear):
    """Its weights are a matrix, as the Muon optimiser requires, with the columns in the order k, j, i, channel."""

    def __init__(self, before: int, after: int, side: int = 3, stride: int = 1) -> None:
        super().__init__(side**3 * before, after)
        self.side, self.stride = side, stride

    def __call__(self, x: Array) -> Array:
        return self.backend.convolution(x, *self._weights_for(x), self.side, self.stride)


class Stage(Network):
    """Residual convolutions, each after a layer norm and a ReLU."""

    def __init__(self, width: int, depth: int) -> None:
        self._depth = depth
        for number in range(depth):  # model files name them by their number alone
            setattr(self, str(number), Convolution(width, width))

    def __call__(self, x: Array) -> Array:
        xp = self.backend
        for number in range(self._depth):
            change = getattr(self, str(number))(xp.relu_(xp.layer_norm(x)))
            change += x
            x = change
        return x


def halved(x: Array) -> Array:
    """The mean of each 2 x 2 x 2 block, which brings a map to the next coarser level."""
    x = _with_even_sides(x)
    x = x[:, ::2] + x[:, 1::2]
    x = x[:, :, ::2] + x[:, :, 1::2]
    return (x[:, :, :, ::2] + x[:, :, :, 1::2]) / 8


def gathered(x: Array) -> Array:
    """Each 2 x 2 x 2 block becomes one voxel with eight times the channels. Odd sides are padded."""
    x = _with_even_sides(x)
    b, k, j, i, c = x.shape
    x = backend_of(x).permute(x.reshape(b, k // 2, 2, j // 2, 2, i // 2, 2 * c), (0, 1, 3, 5, 2, 4, 6))
    return x.reshape(b, k // 2, j // 2, i // 2, 8 * c)


def spread(x: Array, like: Array | None = None) -> Array:
    """The inverse of `gathered`, cropped to the sides of `like`."""
    b, k, j, i, c = x.shape
    x = backend_of(x).permute(x.reshape(b, k, j, i, 2, 2, c // 4), (0, 1, 4, 2, 5, 3, 6))
    x = x.reshape(b, 2 * k, 2 * j, 2 * i, c // 8)
    return x if like is None else x[:, : like.shape[1], : like.shape[2], : like.shape[3]]


def _with_even_sides(x: Array) -> Array:
    odd = [side % 2 for side in x.shape[1:4]]
    return backend_of(x).pad(x, [(0, 0), *((0, n) for n in odd)]) if any(odd) else x
