import numpy as np
import pytest
from geometry.shapes import ellipsoid, oblique_grid, on_grid
from scipy import ndimage

from deepaction.geometry.mesh import Mesh
from deepaction.geometry.organ_masks import organ_masks
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.volume import Volume

GRID = Volume(np.zeros((44, 52, 67), np.uint8), np.eye(4))


def drawn(meshes, grid=GRID, taken=()):
    return [on_grid(mask, grid).array > 0 for mask in organ_masks(meshes, grid, taken)]


def inside(mesh, grid=GRID):
    return on_grid(rasterise(mesh, grid), grid).array > 0


def joined(first, second):
    """One mesh of two parts, as an organ whose neck is thinner than a voxel rasterises."""
    faces = np.concatenate([first.faces, second.faces + len(first.vertices)])
    return Mesh(np.concatenate([first.vertices, second.vertices]), faces)


@pytest.mark.parametrize("seed", range(4))
def test_a_shared_voxel_goes_to_the_organ_that_it_lies_deeper_in(seed):
    grid, meshes = oblique_grid(seed, (43, 47, 53)), [ellipsoid((20, 15, 17), (-9, 0, 0)), ellipsoid(14, (12, 3, 0))]
    depth, other = (ndimage.distance_transform_edt(inside(mesh, grid), grid.spacing[::-1]) for mesh in meshes)
    first, second = drawn(meshes, grid)
    assert (first & (other > 0)).any() and (second & (depth > 0)).any()
    assert np.array_equal(second, other > depth + 1e-4) and np.array_equal(first, (depth > 0) & ~second)


def test_the_scans_edge_is_not_a_boundary():
    first, second = drawn([ellipsoid(15, (20.2, 25, 0)), ellipsoid(15, (40.6, 25, 0))])
    assert first[0, 25, 10:31].all() and second[0, 25, 31:50].all()


@pytest.mark.parametrize(
    ("radius", "centre", "stays"),
    [(3, (50, 25, 20), False), (7, (50, 25, 20), True), (3, (50, 25, 1), True), (3, (65, 25, 20), True)],
    ids=["small", "large", "on the first slice", "on the last column"],
)
def test_only_a_small_piece_within_the_scan_is_dropped(radius, centre, stays):
    main, piece = ellipsoid(15, (20, 25, 20)), ellipsoid(radius, centre)
    assert np.array_equal(drawn([joined(main, piece)])[0], inside(main) | (inside(piece) & stays))


def test_an_island_goes_to_the_organ_around_it():
    first, second, piece = ellipsoid(13, (15, 25, 20)), ellipsoid(13, (48, 25, 20)), ellipsoid(4, (48, 25, 32))
    masks = drawn([joined(first, piece), second])
    assert np.array_equal(masks[0], inside(first)) and masks[1][inside(second)].all()


@pytest.mark.parametrize("seed", range(3))
def test_the_pieces_are_those_that_scipy_labels(seed):
    holes = Volume((np.random.default_rng(seed).random(GRID.array.shape) < 0.6).view(np.uint8), GRID.ijk_to_ras)
    mesh = ellipsoid((28, 22, 18), (33, 26, 22))
    pieces, count = ndimage.label(inside(mesh) & (holes.array == 0))
    assert count > 100
    assert np.array_equal(drawn([mesh], taken=[holes])[0], pieces == np.bincount(pieces[pieces > 0]).argmax())


def test_a_mesh_beside_the_grid_gives_an_empty_mask():
    assert not any(mask.any() for mask in drawn([ellipsoid(10, (500, 0, 0)), ellipsoid(10, (505, 0, 0))]))
