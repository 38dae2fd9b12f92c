import numpy as np
import pytest
import torch

from deepaction.backend.products import product
from deepaction.backend.winograd import winograd_convolution


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("shape", [(2, 6, 6, 98), (1, 5, 23, 9), (1, 7, 18, 41), (1, 3, 3, 3)])
def test_it_is_the_convolution(shape, padding):
    rng = np.random.default_rng(0)
    x, kernel, bias = (rng.normal(size=size).astype(np.float32) for size in ((*shape, 8), (5, 3, 3, 3, 8), 5))
    first = (torch.from_numpy(one).movedim(-1, 1) for one in (x, kernel))
    expected = torch.conv3d(*first, torch.from_numpy(bias), padding=padding).movedim(1, -1)
    np.testing.assert_allclose(winograd_convolution(x, kernel.reshape(5, -1), bias, padding), expected, atol=1e-3)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(5000, 24, 30), (38, 24, 4001), (3, 3, 7), (3, 3, 0)])
def test_a_product_in_pieces_is_the_whole_product(rows, inner, columns):
    rng = np.random.default_rng(0)
    for order in "CF":
        a, b = (np.asarray(rng.normal(size=size), order=order) for size in ((rows, inner), (inner, columns)))
        np.testing.assert_allclose(product(a, b), a @ b, atol=1e-9)
