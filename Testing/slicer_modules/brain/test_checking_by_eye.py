"""The error spheres, the arrows, the views in which the match is judged, and a second MRI."""

import numpy as np
import pytest
import slicer
from scipy.spatial import KDTree
from slicer_modules import scenes
from slicer_modules.brain import brain_scenes as brain
from slicer_modules.brain.brain_scenes import gap, world

import deepaction
from deepaction.geometry.transform import affine

CORRECT = "Correct brain shift"


def test_spheres_have_the_radius_of_the_bound(user, logic, nodes, engine_result):
    user.click(CORRECT)
    surfaces = world(brain.named("DeepAction error bounds")).reshape(15, -1, 3)
    radii = np.linalg.norm(surfaces - world(logic.results.points)[:, None], axis=-1)
    assert np.abs(radii - engine_result.error_bound_mm[:, None]).max() < 0.02
    assert user.sees(brain.named("DeepAction error bounds").SetDisplayVisibility, "3D")
    user.click("Spheres")
    assert brain.named("DeepAction error bounds") is None


def test_a_click_on_a_row_centres_every_slice_and_draws_the_arrow_and_the_bound(user, logic, nodes):
    for name in CORRECT, "Shifts and errors":
        user.click(name)
    user.click_row("Shifts", 3)
    for view in "Red", "Green", "Yellow":
        centre = slicer.util.arrayFromVTKMatrix(user.application.views[view]._node.GetSliceToRAS())[:3, 3]
        assert gap(centre, world(logic.results.points)[3]) < 0.01
    for name in "DeepAction chosen shift", "DeepAction chosen bound":
        assert user.sees(brain.named(name).SetDisplayVisibility, "Red")


def test_the_3d_view_does_not_look_along_the_arrows(user, logic, nodes, pair, engine_result):
    shift = (engine_result.points - pair.mri_points).mean(axis=0)
    camera = slicer.util.getNodesByClass("vtkMRMLCameraNode")[0].GetCamera()
    camera.SetPosition(*np.add(camera.GetFocalPoint(), 50 * shift))
    user.click(CORRECT)
    assert abs(shift @ camera.GetDirectionOfProjection()) < 0.1 * np.linalg.norm(shift)


def test_edges_follow_the_mri_shown_and_leave_nothing_behind(user, module, logic, nodes, engine_result):
    user.click(CORRECT)
    counted, zoom = brain.census(), user.application.views["Red"]._node.GetFieldOfView()
    user.click("Edges")
    red, _, blue = np.moveaxis(user.look("Red").astype(int), 2, 0)
    assert 0.002 < (red - blue > 30).mean() < 0.05, "lines over grey"
    after = world(brain.named("DeepAction MRI edges"))
    user.click("Before")
    before = world(brain.named("DeepAction MRI edges"))
    misses = [np.median(KDTree(before).query(points)[0]) for points in (engine_result.warp.to_mri(after[::7]), after)]
    assert misses[0] < 0.5 < misses[1] and user.application.views["Red"]._node.GetFieldOfView() == zoom
    for name in "After", "Colour":
        user.click(name)
    assert brain.layers() == (logic.results.volume, nodes["Ultrasound"]) and brain.census() == counted
    user.click("Edges")
    module.exit()
    assert brain.layers() == (logic.results.volume, nodes["Ultrasound"]) and not brain.named("DeepAction MRI edges")


def test_edges_lie_on_a_step_in_brightness(logic):
    from DeepActionRegLib.match_view import edge_surface

    array = np.full((20, 24, 28), 50, np.uint8)
    array[:, :, 12:] = 200
    mri, sweep = (deepaction.Volume(values, affine(offset=(5, 6, 7))) for values in (array, np.ones_like(array)))
    assert edge_surface(mri, sweep).GetBounds()[:2] == pytest.approx((16.5, 16.5), abs=0.05)


def test_the_checkerboard_shows_half_of_each_image_and_is_not_saved(user, logic, nodes, pair, tmp_path):
    inputs = brain.contents(nodes)
    for name in CORRECT, "Checkerboard":
        user.click(name)
    mri, squares = brain.layers()
    assert mri is logic.results.volume and brain.contents(nodes) == inputs
    assert (slicer.util.arrayFromVolume(squares) > 0).sum() / (pair.ultrasound.array > 0).sum() == pytest.approx(
        0.5, abs=0.05
    )
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert not scenes.open_without_the_extension(tmp_path / "scene.mrb").GetFirstNodeByName(squares.GetName())
    for name in "Advanced", "Remove correction":
        user.click(name)
    assert brain.layers() == (nodes["MRI"], nodes["Ultrasound"]) and squares.GetScene() is None


def test_a_second_mri_is_used_where_its_transform_puts_it(user, logic, nodes, pair, engine_result):
    """The second MRI is the first with thicker slices and another grey curve, which is quicker than simulating one."""
    values = np.sqrt(pair.mri.array[::2], dtype=np.float32)
    second_mri = deepaction.Volume(values, pair.mri.ijk_to_ras @ np.diag([1, 1, 2, 1]))
    node = brain.add_image(second_mri, "FLAIR")
    brain.store_under(node, brain.linear(20, (30, 0, 0)))
    user.click(CORRECT)
    user.choose("Second MRI", "FLAIR")
    assert "not for the chosen images" in user.reads("Remark")
    user.click(CORRECT)
    both = deepaction.register([pair.mri, second_mri], pair.ultrasound, pair.mri_points)
    assert gap(both.points, engine_result.points) > 0.04
    assert gap(world(logic.results.points), both.points) < 0.02 and user.reads("Remark") == ""
    assert logic.correction.estimate.error_bound_mm == pytest.approx(both.error_bound_mm, abs=0.02)
