"""The learned descriptors: one small U-Net for each modality."""

import numpy as np

from deepaction.backend import Array
from deepaction.backend.network import Network, Weight
from deepaction.registration.descriptors import has_data, input_features
from deepaction.registration.grids import dilated
from deepaction.registration.layouts import NearData, Whole

_MOMENTUM, _EPSILON = 0.02, 1e-5
_HALO = 2  # descriptors around the data that are computed too; with 1, landmarks move by up to 0.05 mm


class BatchNorm(Network):
    """Batch normalisation along the last axis, with torch's names for its weights."""

    def __init__(self, width: int) -> None:
        self.weight: Array = Weight((width,), 1.0)
        self.bias: Array = Weight((width,))
        self.running_mean: Array = Weight((width,), learned=False)
        self.running_var: Array = Weight((width,), 1.0, learned=False)
        self.num_batches_tracked: Array = Weight((), learned=False)

    def of_batch(self, x: Array) -> Array:
        """Normalised by its own statistics, which also update the running ones."""
        xp = self.backend
        rows = xp.array(x).reshape(-1, x.shape[-1])
        centred = rows - (mean := rows.mean(0))
        variance = (centred * centred).mean(0)
        self.running_mean += _MOMENTUM * (xp.detach(mean) - self.running_mean)
        self.running_var += _MOMENTUM * (xp.detach(variance) - self.running_var)
        self.num_batches_tracked += 1
        return xp.cast(centred * (self.weight / xp.sqrt(variance + _EPSILON)) + self.bias, x).reshape(x.shape)

    def folded_into(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """The weights of a linear layer whose output is already normalised, by the running statistics."""
        scale = self.weight / self.backend.sqrt(self.running_var + _EPSILON)
        return weight * scale[:, None], (bias - self.running_mean) * scale + self.bias


class Layer(Network):
    """A linear layer or a 3 x 3 x 3 convolution. A `hidden` one is followed by batch normalisation and a ReLU."""

    def __init__(self, before: int, after: int, gain: float, convolves: bool = True, hidden: bool = True) -> None:
        columns = 27 * before if convolves else before
        self.weight: Array = Weight((after, columns), normal=gain / columns**0.5)
        self.bias: Array = Weight((after,))
        self.norm = BatchNorm(after) if hidden else None
        self.convolves, self.is_training = convolves, False
        self._kept: dict[object, list[Array]] = {}

    def __call__(self, x: Array, padded: bool = True) -> Array:
        xp, (weight, bias) = self.backend, self._weights_for(x)
        if self.convolves:
            x = xp.convolution(x, weight, bias, 3, 1, padded)
        else:
            x = xp.product(x.reshape(-1, x.shape[-1]), weight.T).reshape(*x.shape[:-1], -1)
            x += bias
        if self.norm is None:
            return x
        return xp.relu_(self.norm.of_batch(x) if self.is_training else x)

    def _weights_for(self, x: Array) -> list[Array]:
        if (weights := self._kept.get(x.dtype)) is None:
            own = self.weight, self.bias
            folded = self.norm.folded_into(*own) if self.norm and not self.is_training else own
            weights = [self.backend.cast(one, x) for one in folded]
            if self.is_frozen:
                self._kept[x.dtype] = weights
        return weights


class DescriptorNetwork(Network):
    """A U-Net of two levels, at 2 and 4 mm. Images have 1 mm voxels, 0 for no data, and sides that divide by 4."""

    def __init__(self, width: int, length: int) -> None:
        self.enter = Layer(16, width, 1.4)
        self.detail = Layer(width, width, 0.7)
        self.down = Layer(8 * width, 2 * width, 1.4, convolves=False)
        self.context = [Layer(2 * width, 2 * width, 0.7) for _ in range(2)]
        self.up = Layer(2 * width, 8 * width, 0.5, convolves=False, hidden=False)
        self.merge = Layer(width, width, 0.7)
        self.leave = Layer(width, length, 0.02, convolves=False, hidden=False)

    def __call__(self, images: np.ndarray) -> Array:
        """(B, K, J, I) -> (B, K/2, J/2, I/2, length), of norm below 2."""
        return self._descriptors(np.stack([*map(input_features, images)]), Whole(self.backend))

    def describe(self, image: np.ndarray) -> np.ndarray:
        """(K, J, I) -> (K/2, J/2, I/2, length), only where the image has data, and 0 elsewhere."""
        xp, known = self.backend, has_data(image)
        layout = NearData(dilated(known, _HALO), xp)
        with xp.no_grad():
            rows = xp.numpy(self._descriptors(input_features(image), layout))
        return rows.take(np.where(known, layout.fine.rows, layout.fine.zero), 0)

    def _descriptors(self, features: np.ndarray, layout: Whole | NearData) -> Array:
        xp = self.backend
        x = layout.fine.convolve(self.enter, xp.fast(layout.array(features)))
        x = layout.fine.convolve(self.detail, x, residual=True)
        coarse = layout.down(self.down, x)
        for layer in self.context:
            coarse = layout.coarse.convolve(layer, coarse, residual=True)
        x = layout.add_up(x, self.up(coarse))
        return layout.fine.convolve(self.merge, x, residual=True, then=self._head)

    def _head(self, x: Array) -> Array:
        xp = self.backend
        x = xp.array(self.leave(x))
        # The norm acts as a weight. It is bounded, so that no single descriptor dominates a sum of scores.
        return x * (0.25 / xp.sqrt(xp.einsum("...c,...c->...", x, x) / 64 + 1))[..., None]


class DescriptorNetworks(Network):
    """One network for each modality. `width` is their number of channels, and `length` that of a descriptor."""

    def __init__(self, width: int, length: int) -> None:
        self.mri, self.ultrasound = DescriptorNetwork(width, length), DescriptorNetwork(width, length)

    def set_training(self, is_training: bool) -> None:
        """While training, each batch is normalised by its own statistics."""
        for _, network in self.networks():
            if isinstance(network, Layer):
                network.is_training = is_training
