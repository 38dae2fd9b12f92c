import numpy as np
import pytest

from deepaction.geometry.mask_surface import surface_of_mask
from deepaction.geometry.transform import affine, transform_points
from deepaction.geometry.volume import Volume


@pytest.mark.parametrize("spacing", [(0.5, 0.6, 0.7), (-1.5, 1.2, 3.0)])
def test_a_ball_with_a_tunnel_keeps_its_place_volume_and_tunnel(spacing):
    size = np.ceil(np.divide((96, 100, 104), np.abs(spacing))).astype(int)
    grid = affine(np.diag(spacing), -size / 2 * spacing)
    centres = transform_points(grid, np.moveaxis(np.indices(size[::-1])[::-1], 0, -1))
    inside = (np.linalg.norm(centres, axis=-1) < 45) & (np.linalg.norm(centres[..., :2] - (9, 4), axis=-1) > 8)
    mask = Volume(inside.view(np.uint8), grid)
    surface = surface_of_mask(mask)
    assert surface.volume_ml == pytest.approx(inside.sum() * mask.voxel_ml, rel=0.01)
    assert np.allclose(surface.centroid, centres[inside].mean(axis=0), atol=0.1)
    assert len(surface.vertices) - len(surface.faces) / 2 == 0, "the Euler number of a closed surface with one tunnel"


def test_an_empty_mask_has_no_surface():
    assert not len(surface_of_mask(Volume(np.zeros((3, 4, 5), np.uint8), np.eye(4))).vertices)
