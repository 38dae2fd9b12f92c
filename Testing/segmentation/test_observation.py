import numpy as np
import pytest
import torch
from geometry.shapes import ellipsoid, oblique_grid, voxel_centres
from scipy.spatial.transform import Rotation

from deepaction import Volume
from deepaction.actions import limit_length, rigid_moves
from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.segmentation.observation import Clicks, LevelSpec, feature_count, observe
from deepaction.segmentation.surface import topology

WIDE = (-1000, 1000)
SLOPE = np.array([1.0, -2.0, 3.0])


def vertices_of(mesh):
    return torch.tensor(mesh.vertices, dtype=torch.float32)


@pytest.mark.parametrize("voxel_mm", [1, 4, 7])
@pytest.mark.parametrize("box", [None, np.array([[-9, -9, -9], [9, 9, 9]])])
def test_samples_are_in_millimetres_whatever_the_grid(voxel_mm, box):
    grid = oblique_grid(3)
    roi = Roi.extract(Volume(voxel_centres(grid) @ SLOPE, grid.ijk_to_ras), voxel_mm, WIDE, box, CPU)
    points = np.random.default_rng(0).uniform(-8, 8, (50, 3))
    assert roi.sample(torch.tensor(points).float()).numpy() == pytest.approx(points @ SLOPE, abs=1e-3)
    assert roi.sample(torch.tensor([[0.0, 0, 400]])).isnan().all()


def test_padding_and_nan_become_the_windows_floor_and_the_scan_is_untouched():
    array = np.array([-3024, np.nan, 50, np.inf], np.float32) * np.ones((2, 3, 1), np.float32)
    roi = Roi.extract(Volume(array, np.eye(4)), 1, (-125, 275))
    assert roi.values[0, 0].tolist() == [275, 50, -125, -125]
    assert array[0, 0, 0] == -3024


def test_profiles_run_outwards_along_the_normals():
    spec = LevelSpec(2, 1, (-10, -5, 0, 5, 10), 8, 1, offsets_mm=(3,), ring_mm=(0,))
    vertices = vertices_of(ellipsoid(50, subdivisions=2))
    seen = observe([lambda points: points.norm(dim=-1)[None]], vertices[None], [Clicks()], spec, (0, 100))
    assert seen.features.shape == (1, 162, feature_count(spec))
    assert (seen.features[0, :, :5] * 50 + 50).numpy() == pytest.approx(
        np.tile([40, 45, 50, 55, 60], (162, 1)), abs=0.02
    )


def test_short_moves_pass_and_long_ones_are_cut_to_beta():
    limited = limit_length(torch.tensor([[0.5, 0, 0], [0, 300.0, 400.0]]), 8)
    assert limited.numpy() == pytest.approx(np.array([[0.5, 0, 0], [0, 4.8, 6.4]]), abs=1e-3)


def test_each_rigid_action_recovers_a_move_of_its_kind():
    mesh = ellipsoid((30, 50, 70))
    turned = Rotation.from_rotvec((0.02, -0.03, 0.01)).apply(mesh.vertices) - mesh.vertices
    fields = [np.ones_like(turned) * (3, -2, 1), mesh.vertices * (0.02, -0.03, 0), turned]
    for number, field in enumerate(fields):
        moves = rigid_moves(vertices_of(mesh) + 100, torch.tensor(field).float(), 8)
        assert moves[number].numpy() == pytest.approx(field, abs=0.05)
        assert np.abs(np.delete(moves.numpy(), number, axis=0)).max() < 0.05


def test_the_neighbour_means_shortcut_gradient_is_the_true_one():
    neighbours = topology(1, CPU).neighbours
    features = torch.randn(42, 2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: CPU.neighbour_mean(x, neighbours, symmetric=True), features)


def test_a_vertex_normal_is_the_sum_of_its_faces_normals():
    mesh, vertices = topology(2, CPU), vertices_of(ellipsoid((30, 50, 70), subdivisions=2))
    vertices += torch.randn(162, 3, generator=torch.Generator().manual_seed(0))
    sums = torch.zeros(162, 3).index_add(0, mesh.faces.ravel(), mesh.face_normals(vertices).repeat_interleave(3, 0))
    assert mesh.normals(vertices).numpy() == pytest.approx((sums / sums.norm(dim=1, keepdim=True)).numpy(), abs=1e-5)
