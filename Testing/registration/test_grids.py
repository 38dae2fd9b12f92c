import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from deepaction import Volume
from deepaction.geometry.transform import affine
from deepaction.registration.descriptors import SCORE_RANGE, FeatureMap
from deepaction.registration.grids import blur, grid_positions, sample
from deepaction.registration.resampling import ResampledImage
from deepaction.registration.search import score_tables


def noise(*shape):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)


def test_the_blur_is_a_gaussian_along_the_right_axes():
    values, sigma = noise(21, 35, 50, 2), (0.7, 1.5, 2.5)
    total, share = (
        ndimage.gaussian_filter(x, (*sigma, 0), mode="constant", truncate=5) for x in (values, np.ones_like(values))
    )
    np.testing.assert_allclose(blur(values, sigma), total / share, atol=1e-4)
    np.testing.assert_allclose(blur(values[..., 1], sigma), (total / share)[..., 1], atol=1e-4)


def test_samples_beyond_a_volume_can_be_mirrored():
    values, ijk = noise(5, 6, 7), 40 * noise(50, 3) - 60
    expected = ndimage.map_coordinates(values, ijk.T[::-1], order=1, mode="mirror")
    np.testing.assert_allclose(sample([values], ijk, "mirror")[0], expected, atol=1e-4)


@pytest.mark.parametrize("spacing", [(0.3, 0.5, 0.7), (1, 1.2, 4)])
def test_a_cube_that_skips_empty_blocks_is_the_image_at_each_of_its_voxels(spacing):
    array = noise(*(np.array([30, 34, 38]) / spacing[::-1]).astype(int))
    array[:, : array.shape[1] // 3] = array[-3, -6:-3, -9:-6] = 0
    turn = Rotation.from_rotvec([0.4, -0.3, 0.6]).as_matrix()
    image = ResampledImage.of(Volume(array, affine(turn * spacing)))
    origin, size = np.array([-30.0, -9, -3]), np.array([61, 66, 55])
    expected = image.at(grid_positions(size[::-1]) + origin)
    assert 0.05 < np.mean(expected > 0) < 0.3
    assert np.count_nonzero(np.abs(image.cube(origin, size) - expected) > 1e-3) <= 2  # on the edge of the data


@pytest.mark.parametrize("start", [(-2, -2, -2), (3, -4, 1), (30, 0, 0)])
def test_a_score_is_the_sum_of_products_at_its_offset_and_0_beyond_the_mri(start):
    values, mri = noise(2, 3, 4, 5), noise(6, 7, 9, 5) - 1.5
    tables = score_tables(FeatureMap(values, np.ones((2, 3, 4), bool), np.zeros(3)), mri, np.array(start), 2, 4, 1)
    padded = np.pad(mri, [(40, 40)] * 3 + [(0, 0)])
    for offset in np.ndindex(5, 5, 5):
        k, j, i = 38 + np.array(offset) - start
        expected = SCORE_RANGE * np.vdot(values, padded[k : k + 2, j : j + 3, i : i + 4])
        assert tables.scores[0][offset] == pytest.approx(expected, abs=1e-3)
