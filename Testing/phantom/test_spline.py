from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from phantom.generated import dice_of, voxel_centres
from scipy.spatial.transform import Rotation

from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import affine
from deepaction.geometry.volume import Volume
from deepaction.phantom.edge_match import SEARCH_LEVELS, Edges
from deepaction.phantom.spline import RIM, Spline, jacobian_range, unproven_cells, without_folds
from deepaction.phantom.spline_fit import SplineFit, Stiffness, SurfacePair, fit_affine
from deepaction.phantom.surface_points import SurfacePoints

TURN = Rotation.from_rotvec([0.2, -0.4, 0.3]).as_matrix()
TILTED = TURN @ [[1, 0, 0], [0, 1, 0.3], [0, 0, 1]]
ROOM = Volume(np.empty((40, 50, 60), np.uint8), affine(2 * np.eye(3), (-59, -49, -39)))


def random_spline(mm, axes=TURN, seed=0):
    coefficients = np.pad(np.random.default_rng(seed).normal(0, mm, (3, 3, 4, 5)), [(0, 0), *[(RIM, RIM)] * 3])
    return Spline(affine(1.1 * TURN.T, (3, -4, 5)), affine(10 * axes, axes @ (-50, -45, -40)), coefficients)


def jacobians(spline, points):
    columns = [spline(points + step) - spline(points - step) for step in 1e-3 * np.eye(3)]
    return np.linalg.det(np.stack(columns, -1) / 2e-3)


def ball(centre, radii):
    return np.square((voxel_centres(ROOM) - centre) / radii).sum(axis=-1) < 1


@pytest.mark.parametrize("axes", [TURN, TILTED])
def test_itk_carries_points_and_labels_as_the_spline_does(axes):
    rng, spline = np.random.default_rng(1), random_spline(3, axes)
    points, lps = rng.uniform(-70, 70, (300, 3)), np.array([-1, -1, 1])
    transform = spline.to_itk()
    assert np.allclose([transform.TransformPoint(point) for point in points * lps], spline(points) * lps)

    labels = Volume(rng.integers(1, 500, (9, 11, 13)).astype(np.uint16), affine(np.diag([-5, 6, 7]), (30, -30, -30)))
    grid = Volume(np.empty((20, 25, 30), np.uint8), affine(axes * (3, 3.5, -4), axes @ (-45, -40, 40)))
    expected = sitk.Resample(labels.to_image(), grid.to_image(), transform, sitk.sitkNearestNeighbor)
    pulled = spline.resample(labels, grid).array
    assert 0.2 < np.mean(pulled > 0) < 0.8 and np.mean(pulled != sitk.GetArrayFromImage(expected)) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_no_fold_escapes_the_proof_and_none_is_left(seed):
    spline, points = random_spline(11, seed=seed), np.random.default_rng(0).uniform(-32, 32, (8000, 3))
    folded = points[jacobians(spline, points) <= 0]
    cells = np.floor((folded - spline.knots_to_ras[:3, 3]) @ TURN / 10).astype(int) - 1
    assert len(folded) > 5 and unproven_cells(spline)[tuple(cells.T[::-1])].all() and jacobian_range(spline)[0] < 0
    mended = without_folds(spline)
    assert jacobians(mended, points).min() > 0 and jacobian_range(mended)[0] > 0
    assert np.abs(mended.coefficients).sum() > 0.3 * np.abs(spline.coefficients).sum()


def test_a_spline_without_folds_is_left_alone():
    spline = random_spline(2.5)
    assert np.array_equal(without_folds(spline).coefficients, spline.coefficients)
    assert jacobian_range(replace(spline, coefficients=0 * spline.coefficients)) == pytest.approx([1.1**3] * 2, 1e-3)


def test_a_masks_surface_faces_outwards_and_has_neither_cavities_nor_the_cut():
    inside = ball((0, 0, 30), 25) & ~ball((0, 0, 25), 8)
    surface = SurfacePoints.of_mask(Volume(inside.view(np.uint8), ROOM.ijk_to_ras))
    arms = surface.points - (0, 0, 30)
    assert np.abs(np.linalg.norm(arms, axis=1) - 25).max() < 1.2
    assert np.einsum("nx,nx->n", arms / 25, surface.normals).min() > 0.9


def test_a_mesh_is_laid_on_the_surface_and_untrusted_vertices_do_not_pull():
    sphere, radii = icosphere(3), np.array([36, 22, 26])
    target = Volume(ball(0, radii).view(np.uint8), ROOM.ijk_to_ras)
    trusted = sphere.vertices[:, 2] < 0.8
    vertices = 28 * sphere.vertices + np.outer(~trusted, (0, 0, 25)) + 100
    match = SurfacePair(
        Mesh(vertices, sphere.faces), SurfacePoints.of_mask(target), ROOM, 1.0 * trusted, 28 * sphere.vertices
    )
    spline = SplineFit([match], fit_affine([match]), TILTED, Stiffness()).run()
    reached = np.linalg.norm(spline(vertices) / radii, axis=1)
    assert np.abs(reached[trusted] - 1).mean() < 0.03 and reached[~trusted].min() > 1.3


@pytest.mark.parametrize("contrast", [120, -120])
def test_a_label_finds_its_edges_whether_it_is_bright_or_dark(contrast):
    drawn, true = ball((-5, 0, 0), (12, 14, 16)), ball((1, 4, -3), (12, 14, 16))
    image = np.random.default_rng(0).normal(50 + contrast * true, 15).astype(np.float32)
    edges, phantom = Edges(Volume(image, ROOM.ijk_to_ras), (-125, 275)), Volume(drawn * np.uint8(9), ROOM.ijk_to_ras)
    still = Spline(np.eye(4), affine(20 * np.eye(3), (-80, -80, -80)), np.zeros((3, 9, 9, 9)))
    springs = edges.springs(phantom, still, [], SEARCH_LEVELS[0])
    assert np.abs(np.mean(springs.points - springs.targets, axis=0) - (6, 4, -3)).max() < 2
    assert edges.springs(phantom, still, [9], SEARCH_LEVELS[0]) is None
    assert dice_of(9, still.resample(phantom, ROOM).array, phantom.array) == 100
