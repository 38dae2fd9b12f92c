from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

import deepaction
from deepaction import Volume
from deepaction.backend.on_torch import CPU
from deepaction.backend.roi import Roi
from deepaction.geometry.transform import affine
from deepaction.segmentation.observation import LevelSpec
from deepaction.segmentation.scan_agent import RoiCache

SPEC = LevelSpec(2, 1, (-10, 0, 10), 8, 1)


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("count", [500, 501])
@pytest.mark.parametrize("values", [noise(2, 3, 4), noise(7, 9, 11)[1:, 2:7, :-1], noise(300, 200, 3)])
def test_interpolation_is_trilinear_up_to_the_border_and_constant_beyond(values, count):
    ijk = np.random.default_rng(0).uniform(-2, np.add(values.shape[::-1], 1), (count, 3))
    expected = ndimage.map_coordinates(values.numpy(), ijk.T[::-1], order=1, mode="nearest")
    assert Roi(values, np.eye(4)).interpolate(torch.tensor(ijk).float()).numpy() == pytest.approx(expected, abs=0.02)


def test_the_gradient_of_a_sample_is_the_volumes_slope():
    roi = Roi(torch.empty(5, 6, 7), affine(np.diag([1, 2, 3])))
    slope, points = torch.tensor([1.0, -2, 3]), (5 + 0.3 * noise(20, 3)).clamp(max=5.9).requires_grad_()
    replace(roi, values=roi.positions() @ slope).interpolate(points).sum().backward()
    assert points.grad.numpy() == pytest.approx(np.tile(slope, (20, 1)), abs=1e-3)


def test_the_darkest_voxel_is_sought_beside_a_sample_but_not_across_thick_slices():
    roi = Roi(noise(5, 6, 7), affine(np.diag([1, 1, 8])))
    darkest = roi.sample_channels(roi.positions(), darkest=True)[1].numpy()
    expected = ndimage.minimum_filter(roi.values.numpy(), (1, 3, 3))
    assert darkest[:, 1:-1, 1:-1] == pytest.approx(expected[:, 1:-1, 1:-1], abs=1e-4)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_slices_are_read_no_finer_than_the_level_asks_however_the_scan_is_stored(axes):
    scan = Volume(np.zeros((16, 16, 16), np.int16), affine(0.5 * np.eye(3)[:, axes]))
    assert Roi.extract(scan, replace(SPEC, slice_mm=2).spacing_mm, (0, 1)).spacing.tolist() == [1, 1, 2]


def test_a_view_follows_a_mesh_that_leaves_its_block(demo):
    detected = deepaction.segmentation_episode(demo[0], device="cpu").agent.detected
    view, whole = (
        RoiCache(detected, detected.model.spec.window),
        detected.normaliser.extract(demo[0], SPEC.spacing_mm, None, CPU),
    )
    for centre in (60, 20, 40), (-70, -30, -40), (0, 0, 900):
        points = torch.tensor(centre) + 3 * noise(40, 3)
        seen = view.sample(points, points.numpy(), SPEC)[0].numpy()
        assert seen == pytest.approx(whole.sample(points).numpy(), abs=0.5, nan_ok=True)
    assert not detected.whole_rois


@pytest.mark.parametrize("slices", [2, 7, 14])
def test_the_darkest_voxel_is_sought_along_each_axis_except_from_its_faces(slices):
    roi = Roi(noise(slices, 4, 5).numpy(), np.eye(4))
    expected = roi.values.copy()
    for axis in range(3):
        along = np.moveaxis(expected, axis, 0)
        along[1:-1] = ndimage.minimum_filter1d(along, 3, 0)[1:-1]
    assert roi.sample_channels(roi.positions(), darkest=True)[1] == pytest.approx(expected, abs=1e-5)
