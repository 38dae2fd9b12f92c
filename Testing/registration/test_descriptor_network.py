import numpy as np
import pytest
import torch

import deepaction
from deepaction.registration.descriptor_network import BatchNorm
from deepaction.registration.descriptors import has_data
from deepaction.registration.model import load_shift_model


@pytest.fixture(scope="module")
def network():
    return load_shift_model(None, "numpy").descriptors.mri


def test_strips_give_what_whole_images_give(pair, network):
    image = pair.mri.array[50:78, 60:96, 40:84].astype(np.float32)
    np.testing.assert_allclose(network.describe(image), network(image[None])[0], atol=1e-4)


def test_leaving_out_the_empty_space_hardly_changes_the_descriptors(pair, network):
    k, j, i = np.indices((56, 64, 72))
    image = pair.mri.array[50:106, 50:114, 40:112].astype(np.float32) * (abs(k - 28) + abs(j - 30) + abs(i - 40) < 28)
    near_data, whole = network.describe(image), network(image[None])[0] * has_data(image)[..., None]
    assert np.linalg.norm(near_data - whole) < 0.05 * np.linalg.norm(whole)
    assert not near_data[~has_data(image)].any() and not network.describe(0 * image).any()


def test_batch_normalisation_is_torchs():
    ours, theirs = BatchNorm(5).initialise(), torch.nn.BatchNorm1d(5, momentum=0.02)
    x = 3 * torch.randn(4000, 5, generator=torch.Generator().manual_seed(0)) + 1
    torch.testing.assert_close(ours.of_batch(x), theirs(x))
    weight, bias = ours.folded_into(torch.eye(5), torch.zeros(5))
    torch.testing.assert_close(x @ weight.T + bias, theirs.eval()(x), atol=1e-3, rtol=0)


def test_numpy_moves_the_landmarks_where_torch_does(pair, registration):
    in_numpy = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, device="numpy")
    assert np.linalg.norm(in_numpy.points - registration.points, axis=1).max() < 0.1
    assert in_numpy.confidence == pytest.approx(registration.confidence, rel=0.02)
