"""Include, Exclude and boundary points, on an organ's episode and on a segment that is taken up."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import deepaction
from deepaction import InputError, Volume
from deepaction.episode import ReplayEntry
from deepaction.geometry.crops import holds
from deepaction.geometry.masks import uncropped
from deepaction.geometry.metrics import border_points, dice
from deepaction.geometry.transform import affine, transform_points
from deepaction.segmentation.corrections.episodes import ScanEpisode
from deepaction.training.corrections.simulated_user import deepest_errors


@pytest.fixture(scope="module")
def finished(demo):
    episode = deepaction.segmentation_episode(demo[0], device="cpu")
    episode.run()
    return episode


@pytest.fixture
def episode(finished):
    episode = ScanEpisode(finished.agent)
    episode.steps = list(finished.steps)
    return episode


def voxels(episode):
    return uncropped(episode.mask, episode.corrector.scan).array


def places(array, grid):
    return transform_points(grid.ijk_to_ras, np.argwhere(array)[:, ::-1])


def beside(episode, vertex, mm):
    """A point so far out from a vertex, or in from it."""
    arm = episode.state.points[vertex] - episode.state.points.mean(axis=0)
    return episode.state.points[vertex] + mm * arm / np.linalg.norm(arm)


def ball(grid, centre, radius_mm):
    middle, indices = transform_points(grid.ras_to_ijk, centre)[::-1], np.indices(grid.array.shape, sparse=True)
    return (
        sum(((n - at) * mm) ** 2 for n, at, mm in zip(indices, middle, grid.spacing[::-1], strict=True)) < radius_mm**2
    )


def rightmost(mask):
    border = border_points(mask)
    return border[border[:, 0].argmax()]


def test_each_prompt_is_one_step_that_holds_stays_near_and_can_be_undone_and_redone(episode, demo):
    prompts = [(beside(episode, vertex, mm), mm > 0) for vertex, mm in ((3, 5), (40, -5), (100, 8), (200, -12))]
    history, count, t = [voxels(episode)], len(episode.steps), episode.t
    for number, (point, inside) in enumerate(prompts, 1):
        step = (episode.include if inside else episode.exclude)([point])
        history.append(voxels(episode))
        changed = history[-1] != history[-2]
        assert changed.any() and np.array_equal(changed, uncropped(step.edit.voxels, demo[0]).array)
        assert (history[-1][changed] == inside).all()
        assert np.linalg.norm(places(changed, demo[0]) - point, axis=1).max() < 30
        assert all(holds(episode.mask, earlier[None])[0] == wanted for earlier, wanted in prompts[:number])
    assert (len(episode.steps), episode.t) == (count + 4, t)
    labelmap = deepaction.Segmentation.from_episodes([episode]).labelmap
    assert np.array_equal(sitk.GetArrayViewFromImage(labelmap), history[-1])

    for before in history[-2::-1]:
        episode.back()
        assert np.array_equal(voxels(episode), before)
    episode.redo(), episode.redo()
    assert np.array_equal(voxels(episode), history[2])
    episode.include(beside(episode, 300, 5))
    assert episode.redo() is None


def test_the_mesh_responds_only_near_a_prompt_and_only_its_way(episode):
    before, point = episode.state.mesh, beside(episode, 3, 6)
    step = episode.include(point)
    assert step.mesh.volume_ml > before.volume_ml
    assert np.linalg.norm(before.vertices[step.moved_mm > 0] - point, axis=1).max() < 40


def test_a_stroke_opens_a_tunnel_and_a_click_makes_a_separate_piece(episode, demo):
    centre = episode.state.mesh.centroid
    stroke, far = (
        centre + np.outer(np.arange(-400, 400, 0.5), (0, 0, 1)),
        episode.agent.detected.detection_of("left_kidney").centre,
    )
    episode.exclude(stroke)  # it begins and ends beyond the scan
    assert dice(episode.mask, demo[1]) > 90
    episode.include(far)
    assert not holds(episode.mask, stroke).any() and holds(episode.mask, far[None])[0]
    assert ndimage.label(episode.mask.array)[1] == 2
    result = deepaction.Segmentation.from_episodes([episode]).organs["liver"]
    assert result.corrected and result.surface.volume_ml == pytest.approx(result.volume_ml, rel=0.03)
    assert np.linalg.norm(result.surface.vertices - far, axis=1).min() < 20


def test_a_later_prompt_overrules_only_the_points_that_it_marks(episode):
    start = beside(episode, 3, 4)
    stroke = start + np.outer(np.arange(0, 12, 4), (0, 1, 0))
    episode.include(stroke)
    episode.exclude(stroke[1])
    assert holds(episode.mask, stroke).tolist() == [True, False, True]
    episode.step("non_rigid")
    assert holds(episode.mask, stroke).tolist() == [True, False, True]


@pytest.mark.parametrize("mm", [9, -9])
def test_the_boundary_passes_through_a_point_and_stays_there(episode, demo, mm):
    before, point = voxels(episode), beside(episode, 40, mm)
    episode.pin(point)
    assert np.linalg.norm(places(voxels(episode) != before, demo[0]) - point, axis=1).max() < 30
    for prompt in episode.include, episode.exclude:
        assert np.linalg.norm(border_points(episode.mask) - point, axis=1).min() < 1.5 * demo[0].spacing.max()
        prompt(np.add(point, (0, 0, 8 if prompt == episode.include else -8)))
    assert np.linalg.norm(border_points(episode.mask) - point, axis=1).min() < 1.5 * demo[0].spacing.max()


@pytest.mark.parametrize("mm", [15, 25, 50])
def test_a_boundary_point_where_the_image_shows_no_edge_makes_a_bulge_and_no_needle(episode, demo, mm):
    point = rightmost(episode.mask) + np.array([mm, 0, 0])
    changed = episode.pin(point).edit.voxels
    assert changed.array.sum() * changed.voxel_ml > mm**3 / 4000 and ndimage.label(episode.mask.array)[1] == 1
    assert np.linalg.norm(border_points(episode.mask) - point, axis=1).min() < 1.5 * demo[0].spacing.max()


def test_a_boundary_point_on_a_separate_piece_leaves_the_mesh_alone_and_outlasts_its_steps(episode, demo):
    piece = episode.include(episode.agent.detected.detection_of("left_kidney").centre).edit.voxels
    point = rightmost(piece) + np.array([5, 0, 0])
    assert not episode.pin(point).moved_mm.any()
    episode.step("non_rigid")
    assert np.linalg.norm(border_points(episode.mask) - point, axis=1).min() < 1.5 * demo[0].spacing.max()


def test_a_lasso_over_a_boundary_point_overrules_it_and_leaves_no_speck(episode):
    point = beside(episode, 40, 3)
    episode.pin(point)
    episode.exclude(point + (np.indices((41, 41, 1)).reshape(3, -1).T - (20, 20, 0)) / 2)
    assert not episode.state.pins and ndimage.label(episode.mask.array)[1] == 1


def test_a_click_does_not_bring_back_a_false_organ(demo):
    belly = demo[0].crop(np.zeros(3, int), np.array([256, 216, 25]))
    with pytest.raises(deepaction.OrganNotFound):
        deepaction.segment(belly, ["right_lung"], device="cpu")
    episode = deepaction.segmentation_episode(belly, "right_lung", device="cpu")
    episode.include(belly.corners.mean(axis=0))
    result = deepaction.Segmentation.from_episodes([episode]).organs["right_lung"]
    assert "check this" in result.flags and episode.steps[0].segment


def test_prompts_are_replayed_and_outlast_the_removal_of_a_boundary_point(episode):
    point = beside(episode, 3, 6)
    episode.pin(beside(episode, 200, 5))
    episode.include(point)
    corrected, start, log = episode.mask, episode.steps[-3].state, [*map(ReplayEntry.of, episode.steps[-2:])]
    episode.unpin(0)
    assert not episode.state.pins and holds(episode.mask, point[None])[0]
    episode.start_from(start)
    episode.replay(log)
    assert dice(episode.mask, corrected) > 99.9


def test_an_include_takes_voxels_from_a_neighbour_except_those_included_there(episode, demo):
    kidney = deepaction.segmentation_episode(demo[0], "right_kidney", device="cpu")
    taken = kidney.run().mesh.centroid + np.array([8.0, 0, 0])
    kept = taken + np.array([4.0, 0, 0])
    kidney.include(kept)
    episode.include(taken)
    labelmap = Volume.from_image(deepaction.Segmentation.from_episodes([kidney, episode]).labelmap)
    assert set(np.unique(labelmap.array)) == {0, 1, 3}
    for label, point in (1, taken), (3, kept):
        assert holds(_only(labelmap, label), point[None])[0]


def _only(labelmap, label):
    return Volume((labelmap.array == label).view(np.uint8), labelmap.ijk_to_ras)


def test_one_click_segments_an_organ_that_was_not_found(demo, monkeypatch):
    episode = deepaction.segmentation_episode(demo[0], device="cpu")
    organs = episode.agent.detected.detections.organs
    monkeypatch.setitem(organs, "liver", replace(organs["liver"], probability=0.0))
    with pytest.raises(deepaction.OrganNotFound):
        episode.run()
    episode.include(places(demo[1].array, demo[1]).mean(axis=0) + 10)
    result = deepaction.Segmentation.from_episodes([episode]).organs["liver"]
    assert dice(result.mask, demo[1]) > 95 and "check this" in result.flags


@pytest.mark.parametrize("inside", [True, False])
def test_three_clicks_mend_a_large_error_of_any_segment(demo, inside):
    scan, truth = demo[0], uncropped(demo[1], demo[0])
    spot = rightmost(truth)
    error = ball(scan, spot, 55) & (truth.array == inside) & (scan.array > -200)
    episode = deepaction.correction_episode(scan, replace(truth, array=truth.array ^ error), device="cpu")
    for _ in range(3):
        (click,) = deepest_errors(episode.mask, demo[1])
        (episode.include if click.inside else episode.exclude)(click.position)
    assert (voxels(episode) != truth.array).sum() < 0.25 * error.sum()


def test_a_prompt_does_the_same_however_the_scan_is_stored_and_on_numpy(demo):
    scan, truth = demo[0], uncropped(demo[1], demo[0])
    spot, changes = rightmost(truth) - (4, 0, 0), []
    wrong = replace(truth, array=truth.array & ~ball(scan, spot, 15))
    reorder = affine(np.array([[0, 0, 1], [-1, 0, 0], [0, 1, 0]]), (0, scan.size[1] - 1, 0))
    turned = Volume(np.ascontiguousarray(scan.array[:, ::-1].transpose(2, 0, 1)), scan.ijk_to_ras @ reorder)
    for stored, device in (scan, "cpu"), (turned, "cpu"), (scan, "numpy"):
        changes.append(deepaction.correction_episode(stored, wrong, device=device).include(spot).edit.voxels)
    assert changes[0].array.sum() * scan.voxel_ml > 4
    assert all(dice(changes[0].in_usual_order(), other.in_usual_order()) > 98 for other in changes[1:])


def test_a_segment_is_taken_up_voxel_for_voxel_by_its_label(demo):
    labels = np.random.default_rng(0).integers(0, 3, demo[0].array.shape, np.uint8)
    labelmap = replace(demo[0], array=labels).to_image()
    with pytest.raises(InputError, match="several segments"):
        deepaction.correction_episode(demo[0], labelmap)
    episode = deepaction.correction_episode(demo[0], labelmap, 2, device="cpu")
    episode.run()
    assert np.array_equal(voxels(episode), labels == 2)
    with pytest.raises(InputError, match="not on the scan's grid"):
        episode.take_up(demo[1].transformed(affine(offset=demo[0].spacing / 2)))


@pytest.mark.parametrize(
    ("points", "message"),
    [([], "three finite"), ([(0, 0)], "three finite"), ((0, np.nan, 0), "three finite"), ("liver", "three RAS"),
     ((0, 1e300, 0), "outside the scan")],
)  # fmt: skip
def test_bad_points_are_refused_and_change_nothing(episode, points, message):
    count = len(episode.steps)
    with pytest.raises(InputError, match=message):
        episode.exclude(points)
    assert len(episode.steps) == count
