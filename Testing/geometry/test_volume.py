import numpy as np
import pytest
from geometry.shapes import oblique_grid, reordered, voxel_centres

from deepaction import InputError, Volume
from deepaction.geometry.transform import transform_points


@pytest.mark.parametrize("seed", range(4))
def test_a_voxel_is_at_the_same_place_for_simpleitk(seed):
    volume = oblique_grid(seed)
    image = volume.to_image()
    lps = image.TransformIndexToPhysicalPoint((3, 5, 7))
    assert transform_points(volume.ijk_to_ras, (3, 5, 7)) == pytest.approx(np.multiply(lps, (-1, -1, 1)))
    assert Volume.from_image(image).ijk_to_ras == pytest.approx(volume.ijk_to_ras)


@pytest.mark.parametrize(
    ("array", "matrix", "complaint"),
    [
        (np.zeros((4, 5)), np.eye(4), "3D image"),
        (np.zeros((1, 4, 5)), np.eye(4), "3D image"),
        (np.zeros((3, 4, 5), complex), np.eye(4), "complex"),
        (np.zeros((3, 4, 5)), np.diag([1, 1, 0, 1]), "invertible"),
        (np.zeros((3, 4, 5)), np.eye(3), "4 x 4"),
    ],
)
def test_what_is_no_volume_is_refused(array, matrix, complaint):
    with pytest.raises(InputError, match=complaint):
        Volume(array, matrix)


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_keeps_every_voxel_in_its_place(seed):
    rng, grid = np.random.default_rng(seed), reordered(oblique_grid(seed), seed)
    start = rng.integers(0, 10, 3)
    stop = start + rng.integers(2, 12, 3)
    centres = voxel_centres(grid.crop(start, stop))
    assert centres == pytest.approx(voxel_centres(grid)[tuple(map(slice, start, stop))[::-1]])
    assert transform_points(grid.ras_to_ijk, centres[0, 0, 0]) == pytest.approx(start)
    assert (grid.mm_outside(centres) < 0).all()
