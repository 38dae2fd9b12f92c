import numpy as np
import pytest
import torch

import deepaction
from deepaction.backend import NUMPY, choice, choose_backend
from deepaction.registration.descriptor_network import BatchNorm
from deepaction.registration.descriptors import has_data
from deepaction.registration.model import ShiftModel, load_shift_model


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


def test_torch_moves_the_landmarks_where_numpy_does_on_two_threads_too(pair, registration, monkeypatch):
    """The descriptors are in torch on a GPU and in training."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    shipped = load_shift_model(None, "numpy")
    model = ShiftModel(shipped.spec).load(shipped.arrays(), NUMPY)
    model.descriptors.load(shipped.descriptors.arrays(), choose_backend("auto"))
    in_torch = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, model=model)
    assert 0 < np.linalg.norm(in_torch.points - registration.points, axis=1).max() < 0.1
    assert in_torch.confidence == pytest.approx(registration.confidence, rel=0.02)


@pytest.mark.usefixtures("reused_match")
def test_the_result_says_that_a_broken_torch_was_not_used(pair, monkeypatch):
    monkeypatch.setattr(choice, "_torch", lambda: "OSError: c10.dll")
    (notice,) = deepaction.register(pair.mri, pair.ultrasound).notices
    assert "c10.dll" in notice and "numpy" in notice
