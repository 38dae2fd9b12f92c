import numpy as np
import SimpleITK as sitk
from geometry.shapes import ellipsoid, oblique_grid, on_grid

from deepaction import Volume
from deepaction.geometry.masks import is_cut, labelmap_of
from deepaction.geometry.rasterise import rasterise


def test_only_a_mask_on_the_scans_edge_is_cut():
    grid = Volume(np.zeros((60, 70, 80)), np.eye(4))
    assert not is_cut(rasterise(ellipsoid(20, 30), grid), grid)
    assert is_cut(rasterise(ellipsoid(20, (30, 30, 55)), grid), grid)
    assert is_cut(rasterise(ellipsoid(20, (5, 30, 30)), grid), grid)


def test_a_labelmap_has_each_mask_at_its_value():
    grid = oblique_grid(1)
    masks = {1: rasterise(ellipsoid(7, (-9, 0, 0)), grid), 3: rasterise(ellipsoid(7, (9, 0, 0)), grid)}
    expected = sum(value * on_grid(mask, grid).array for value, mask in masks.items())
    assert np.array_equal(sitk.GetArrayFromImage(labelmap_of(masks, grid)), expected)
