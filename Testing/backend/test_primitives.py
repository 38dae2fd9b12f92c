import threading

import numpy as np
import pytest
import torch
from scipy import ndimage

from deepaction.backend import NUMPY, choose_backend
from deepaction.backend.layers import Convolution, Linear, Stage, gathered, spread
from deepaction.backend.network import Network
from deepaction.backend.sampling import sample

TORCH = choose_backend("cpu")
each_backend = pytest.mark.parametrize("xp", [NUMPY, TORCH], ids=["numpy", "torch"])


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


NEIGHBOURS = np.random.default_rng(0).integers(9, size=(9, 4))
CALLS = {
    "linear": lambda xp: xp.linear(*map(xp.array, (noise(4, 2, 5), noise(3, 5), noise(3)))),
    "layer_norm": lambda xp: xp.layer_norm(xp.array(noise(3, 4, 16) + 5)),
    "neighbour_mean": lambda xp: xp.neighbour_mean(xp.array(noise(9, 2, 5)), xp.indices(NEIGHBOURS)),
    "take": lambda xp: xp.take(xp.array(noise(2, 9, 3)), xp.indices(NEIGHBOURS), -2),
    "pad": lambda xp: xp.pad(xp.array(noise(2, 3, 4)), [(0, 1), (2, 0)]),
    "cross": lambda xp: xp.cross(xp.array(noise(2, 1, 3)), xp.array(noise(2, 5, 3))),
    "sigmoid": lambda xp: xp.sigmoid(xp.array(100 * noise(20))),
    "softmax": lambda xp: xp.softmax(xp.array(100 * noise(4, 5)), 0),
    **{
        f"convolution {side} {stride}": lambda xp, side=side, stride=stride: xp.convolution(
            *map(xp.array, (noise(2, 4, 8, 12, 3), noise(5, side**3 * 3), noise(5))), side, stride
        )
        for side, stride in [(1, 1), (3, 1), (2, 2), (6, 4)]
    },
}


@pytest.mark.parametrize("name", CALLS)
def test_numpy_and_torch_agree(name):
    in_numpy = CALLS[name](NUMPY)
    assert in_numpy.dtype == np.float32
    np.testing.assert_allclose(in_numpy, CALLS[name](TORCH).numpy(), atol=2e-4)


@each_backend
def test_the_median_is_the_lower_middle_of_what_is_known(xp):
    rows = [[4, 1, 3, 2], [np.nan, 5, 7, 6], [np.nan] * 4]
    np.testing.assert_array_equal(xp.numpy(xp.median(xp.array(rows))), [2, 6, np.nan])


@each_backend
@pytest.mark.parametrize(("beyond", "mode"), [("border", "nearest"), ("zeros", "grid-constant")])
@pytest.mark.parametrize("count", [0, 301, 302])
def test_sampling_is_trilinear(xp, beyond, mode, count):
    volumes, ijk = noise(3, 4, 5, 6), 2 * noise(count, 3) + 2
    expected = [ndimage.map_coordinates(volume, ijk.T[::-1], order=1, mode=mode) for volume in volumes]
    np.testing.assert_allclose(xp.numpy(sample(xp.array(volumes), xp.array(ijk), beyond)), expected, atol=1e-4)


@each_backend
def test_spreading_undoes_gathering(xp):
    image = xp.array(noise(1, 3, 4, 5, 2))
    assert (spread(gathered(image), image) == image).all()


class Small(Network):
    def __init__(self):
        self.stem, self.stages, self.head = Convolution(2, 8, 4, 2), [Stage(8, 2)], Linear(8, 1)

    def __call__(self, x):
        return self.head(self.stages[0](self.stem(x)))


def test_a_network_learns_in_torch_and_then_runs_in_numpy():
    torch.manual_seed(0)
    network, image = Small().initialise(), noise(1, 6, 8, 10, 2)
    out = network(TORCH.array(image))
    out.square().sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())
    assert "stages.0.1.weight" in network.arrays()
    np.testing.assert_allclose(Small().load(network.arrays(), NUMPY)(image), TORCH.numpy(out), atol=1e-4)


def test_weights_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="bias"):
        Linear(2, 3).load({"weight": noise(3, 2), "bias": noise(2)}, NUMPY)


def test_threads_share_nested_items_keep_their_order_and_pass_errors_on(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    both, rows = threading.Barrier(2, timeout=60), [range(n, n + 3) for n in range(9)]
    assert sorted(NUMPY.map(lambda _: both.wait(), range(2))) == [0, 1]
    assert NUMPY.map(lambda row: NUMPY.map(str, row), rows) == [[*map(str, row)] for row in rows]
    with pytest.raises(ZeroDivisionError):
        NUMPY.map(lambda n: 1 / n, range(-20, 20))
