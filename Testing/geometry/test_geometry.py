import numpy as np
import pytest
import SimpleITK as sitk
from geometry.shapes import ellipsoid, oblique_grid, on_grid, reordered, voxel_centres
from scipy.spatial import Delaunay

from deepaction import InputError, Volume
from deepaction.geometry.folds import _pierces, crossing_faces, folded_faces, unfold, untangle
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.masks import is_cut, labelmap_of
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.regrid import even_slices
from deepaction.geometry.transform import affine, transform_points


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


def test_icospheres_are_nested_closed_and_face_outwards():
    coarse, fine = icosphere(3), icosphere(4)
    assert (len(coarse.vertices), len(fine.vertices)) == (642, 2562)
    assert fine.vertices[:642] == pytest.approx(coarse.vertices)
    assert len(fine.vertices) - len(fine.edges) + len(fine.faces) == 2
    assert ellipsoid((10, 20, 30), subdivisions=4).volume_ml == pytest.approx(4 / 3 * np.pi * 6, rel=0.005)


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


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_keeps_every_voxel_in_its_place(seed):
    rng, grid = np.random.default_rng(seed), reordered(oblique_grid(seed), seed)
    start = rng.integers(0, 10, 3)
    stop = start + rng.integers(2, 12, 3)
    centres = voxel_centres(grid.crop(start, stop))
    assert centres == pytest.approx(voxel_centres(grid)[tuple(map(slice, start, stop))[::-1]])
    assert transform_points(grid.ras_to_ijk, centres[0, 0, 0]) == pytest.approx(start)
    assert (grid.mm_outside(centres) < 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_uneven_slices_of_a_ramp_are_resampled_to_the_ramp(seed):
    heights = np.cumsum(np.random.default_rng(seed).uniform(0.5, 6, 9))
    even = even_slices(heights[:, None, None] * np.ones((9, 2, 3)), heights, 14)
    assert even[:, 1, 2] == pytest.approx(np.linspace(heights[0], heights[-1], 14), abs=1e-4)


def test_vertices_on_voxel_centres_leave_no_streaks():
    grid, mesh = Volume(np.zeros((30, 31, 32)), np.eye(4)), ellipsoid(12, 15, subdivisions=1)
    mesh.vertices[:] = mesh.vertices.round()
    mask = on_grid(rasterise(mesh, grid), grid).array
    from_centre = np.linalg.norm(voxel_centres(grid) - 15, axis=-1)
    assert mask[from_centre < 10].all()
    assert not mask[from_centre > 13].any()


def test_a_mesh_beside_the_grid_gives_an_empty_mask():
    assert not rasterise(ellipsoid(10, (500, 0, 0)), oblique_grid(0)).array.any()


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


def test_a_fold_is_smoothed_out_and_the_rest_stays():
    sphere, vertices = icosphere(3), ellipsoid(50).vertices
    first, second = sphere.edges[100]
    vertices[first] += 1.6 * (vertices[second] - vertices[first])
    assert len(folded_faces(vertices, sphere))
    mended = unfold(vertices, sphere)
    assert not len(folded_faces(mended, sphere))
    assert (mended != vertices).any(axis=1).sum() < 20


def test_sheets_that_cross_are_parted():
    sphere, vertices = (
        icosphere(3),
        ellipsoid((60, 50, 6)).vertices + np.random.default_rng(0).normal(0, 0.05, (642, 3)),
    )
    assert not len(crossing_faces(vertices, sphere))
    vertices[:, 2] -= (vertices[:, 2] > 0) * 16 * np.exp(-(vertices[:, :2] ** 2).sum(axis=1) / 150)
    assert len(crossing_faces(vertices, sphere))
    assert not len(crossing_faces(untangle(vertices, sphere), sphere))


@pytest.mark.parametrize("suspects", [None, np.arange(3, 320, 7)])
def test_the_search_for_crossings_finds_what_trying_every_pair_finds(suspects):
    sphere = icosphere(2)
    vertices = sphere.vertices + np.random.default_rng(0).normal(0, 0.15, sphere.vertices.shape)
    pairs = np.array(np.triu_indices(len(sphere.faces), 1))
    first, second = sphere.faces[pairs]
    pairs = pairs[:, ~(first[:, :, None] == second[:, None]).any(axis=(1, 2))]
    pairs = pairs if suspects is None else pairs[:, np.isin(pairs, suspects).any(axis=0)]
    first, second = vertices[sphere.faces[pairs]].transpose(0, 2, 1, 3)
    expected = pairs[:, _pierces(first, second) | _pierces(second, first)]
    assert expected.size
    assert sorted(crossing_faces(vertices, sphere, suspects)) == sorted(expected.ravel())
