import numpy as np
import pytest
import SimpleITK as sitk
from geometry.shapes import ellipsoid, oblique_grid, on_grid, reordered, voxel_centres
from scipy.spatial import Delaunay

from deepaction import Volume
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.masks import labelmap_of
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine


@pytest.mark.parametrize("seed", range(8))
def test_a_mask_holds_exactly_the_voxel_centres_inside_the_mesh(seed):
    rng, grid = np.random.default_rng(seed), oblique_grid(seed)
    mesh = ellipsoid(rng.uniform(8, 40, 3), rng.normal(0, 12, 3), subdivisions=2)  # often cut by the grid's edge
    inside = Delaunay(mesh.vertices).find_simplex(voxel_centres(grid)) >= 0
    assert inside.any()
    assert np.array_equal(on_grid(rasterise(mesh, grid), grid).array, inside)


@pytest.mark.parametrize("seed", range(12))
def test_a_dented_mesh_fills_the_same_places_in_any_axis_order_and_tilt(seed):
    rng, sphere = np.random.default_rng(seed), icosphere(3)
    radii = 16 + 6 * np.sin(sphere.vertices @ rng.normal(0, 3, 3))
    mesh = Mesh(sphere.vertices * radii[:, None] + rng.normal(0, 1, 3), sphere.faces)
    tilt = affine([[1, 0, 0], [0, 1, rng.uniform(-0.4, 0.4)], [0, 0, 1]])
    grid = oblique_grid(seed, (41, 45, 49))
    grid = Volume(grid.array, tilt @ grid.ijk_to_ras)
    mask = on_grid(rasterise(mesh, grid), grid)
    expected = reordered(mask, seed)
    labelmap = labelmap_of({1: rasterise(mesh, expected)}, expected)
    assert np.array_equal(sitk.GetArrayViewFromImage(labelmap), expected.array)
    assert mask.array.sum() * mask.voxel_ml == pytest.approx(mesh.volume_ml, rel=0.02)


def test_vertices_on_voxel_centres_leave_no_streaks():
    grid, mesh = Volume(np.zeros((30, 31, 32)), np.eye(4)), ellipsoid(12, 15, subdivisions=1)
    mesh.vertices[:] = mesh.vertices.round()
    mask = on_grid(rasterise(mesh, grid), grid).array
    from_centre = np.linalg.norm(voxel_centres(grid) - 15, axis=-1)
    assert mask[from_centre < 10].all()
    assert not mask[from_centre > 13].any()


def test_a_mesh_beside_the_grid_gives_an_empty_mask():
    assert not rasterise(ellipsoid(10, (500, 0, 0)), oblique_grid(0)).array.any()
