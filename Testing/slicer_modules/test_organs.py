"""Several organs, in CT and MRI."""

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, read_model, write_model
from deepaction.geometry.organ_masks import organ_masks
from deepaction.geometry.transform import transform_points
from deepaction.organs import ORGANS
from deepaction.segmentation.demo_scan import demo_scan
from deepaction.segmentation.detected_scan import DetectedScan
from deepaction.segmentation.detection import OrganDetection

FOUR = ["liver", "spleen", "right_kidney", "left_kidney"]  # those of the generated scan
TITLES = [ORGANS[organ].title for organ in FOUR]
NEIGHBOURS = ["liver", "right_kidney"]


@pytest.fixture(scope="session")
def four(demo):
    return deepaction.segment(demo, FOUR)


@pytest.fixture
def remove_organ(monkeypatch):
    """Makes the detector miss an organ, as after surgery."""
    real, absent, removed = DetectedScan.detection_of, OrganDetection(0.0, np.zeros(3)), []
    monkeypatch.setattr(DetectedScan, "detection_of", lambda self, x: absent if x in removed else real(self, x))
    return removed


def masks(logic):
    return {organ: scenes.voxels(logic.output, logic.volume, ORGANS[organ].title) for organ in logic.results}


def flags(user):
    return {name: row["Flags"] for name, row in scenes.rows(user).items()}


def set_quantity(volume, code):
    """As the DICOM import does."""
    quantity = slicer.vtkCodedEntry()
    quantity.SetValueSchemeMeaning(code, "DCM", "")
    volume.SetVoxelValueQuantity(quantity)


def inside(organ, towards):
    """A point well inside an organ, on the side of another."""
    vertices = organ.mesh.vertices
    nearest = vertices[np.linalg.norm(vertices - towards.mesh.vertices.mean(axis=0), axis=1).argmin()]
    return (nearest + vertices.mean(axis=0)) / 2


def test_ticked_organs_are_the_engines_and_share_one_detection(user, module, demo, four, monkeypatch):
    made, make = [], DetectedScan.__init__
    monkeypatch.setattr(DetectedScan, "__init__", lambda *arguments: made.append(make(*arguments)))
    user.settle()
    assert [name for name, organ in ORGANS.items() if user.find(organ.title).isChecked()] == ["liver"]
    assert not user.find("Organ").isVisible()
    user.click("Liver")
    assert not user.find("Segment").isEnabled()
    user.click("Left kidney")
    assert user.reads("Segment") == "Segment left kidney" and module.logic.organ == "left_kidney"
    for title in TITLES[:3]:
        user.click(title)
    user.click("Segment 4 organs")

    assert len(made) == 1 and scenes.names(module.logic.output) == TITLES
    for name, organ in four.organs.items():
        found = scenes.voxels(module.logic.output, module.logic.volume, ORGANS[name].title)
        assert np.array_equal(found, scenes.on_grid(organ.mask, demo))
    assert list(scenes.rows(user)) == TITLES and "taken for a CT" in user.reads("Made with")
    assert "Kidney~SCT^7771000^Left" in module.logic.results["left_kidney"].segment.GetTerminology()


def test_each_organ_keeps_its_steps_and_corrections_also_in_a_saved_scene(user, module, four, tmp_path):
    logic = module.logic
    logic.segment(organs=["liver", "spleen", "left_kidney"])
    before, point = masks(logic), scenes.beside_the_surface(four.organs["spleen"].mesh, (-1, 0, 0), 5)
    user.choose("Organ", "Spleen")
    for name in "Correct", "Boundary":
        user.click(name)
    user.click_at(point)
    assert logic.organ == "spleen" and logic.result.corrections
    assert scenes.gap_mm(logic, logic.corrections[0].points[0]) < 1
    assert np.array_equal(masks(logic)["liver"], before["liver"])

    user.choose("Organ", "Left kidney")
    for name in "Watch and step", "Reset", "Step":
        user.click(name)
    user.choose("Organ", "Liver")
    table = scenes.rows(user)
    scenes.save_and_reopen(tmp_path)
    assert scenes.rows(user) == table and logic.organs == ["liver", "spleen", "left_kidney"]
    assert user.reads("Count") == "No corrections"

    user.choose("Organ", "Left kidney")
    step, expected = logic.history.steps[-1], deepaction.segmentation_episode(four.scan, "left_kidney").step()
    assert len(logic.history) == 2 and not logic.history.end_reason
    assert list(step.q_values.items()) == list(expected.q_values.items())
    assert np.array_equal(step.mesh.vertices, expected.mesh.vertices)
    assert np.array_equal(step.mesh.faces, expected.mesh.faces)
    user.choose("Organ", "Liver")
    user.click("Segment 3 organs")
    user.choose("Organ", "Spleen")
    assert user.reads("Count") == "1 correction"
    user.click("Undo")
    assert np.array_equal(masks(logic)["spleen"], before["spleen"])

    slicer.mrmlScene.RemoveNode(logic.volume)
    user.settle()
    assert not [kind for kind in scenes.census() if "Sequence" in kind or "Markups" in kind]


def test_only_the_points_of_the_organ_being_worked_on_are_drawn(user, module, four):
    logic, point = module.logic, scenes.beside_the_surface(four.organs["spleen"].mesh, (-1, 0, 0), 5)
    logic.segment(organs=["liver", "spleen"])
    logic.correct(point, "spleen")
    user.click("Correct")
    user.application.views["Red"]._node.JumpSliceByOffsetting(*point)
    assert user.sees(scenes.marks("correction").SetDisplayVisibility, "Red")
    user.choose("Organ", "Liver")
    assert not scenes.marks("correction").GetNumberOfControlPoints()


def test_neighbours_get_the_engines_border_whichever_is_segmented_first(logic, volume, demo, four):
    logic.segment(volume, organs=["right_kidney"])
    logic.segment(organs=["liver"])
    drawn = organ_masks([logic.results[organ].surface[0] for organ in NEIGHBOURS], demo)
    for organ, mask in zip(NEIGHBOURS, drawn, strict=True):
        assert np.array_equal(masks(logic)[organ], scenes.on_grid(mask, demo))


def test_an_include_takes_voxels_from_a_neighbour_but_its_own_includes_and_undo_gives_them_back(
    logic, volume, demo, four, tmp_path
):
    point = inside(four.organs["right_kidney"], four.organs["liver"])
    logic.segment(volume, organs=NEIGHBOURS)
    logic.include([claimed := np.add(point, (0, 0, demo.spacing[2]))], "right_kidney")
    before = masks(logic)
    logic.include([point], "liver")
    after = masks(logic)
    assert scenes.at(after["liver"], demo, point) and scenes.at(after["right_kidney"], demo, claimed)
    assert np.array_equal(after["right_kidney"], before["right_kidney"] & ~after["liver"])
    assert not (after["liver"] & after["right_kidney"]).any()
    assert not logic.results["right_kidney"].measure(logic.scan).edited

    scenes.save_and_reopen(tmp_path)
    for act, expected in (logic.undo, before), (logic.redo, after):
        act()
        assert all(np.array_equal(mask, expected[organ]) for organ, mask in masks(logic).items())
    logic.segment(organs=["right_kidney"])
    liver, kidney = (masks(logic)[organ] for organ in NEIGHBOURS)
    assert scenes.at(liver, demo, point) and scenes.at(kidney, demo, claimed) and not (liver & kidney).any()


def test_an_organ_edited_by_hand_gives_way_to_no_new_result(logic, volume, demo, four):
    node = logic.segment(volume, organs=["right_kidney"])
    painted = masks(logic)["right_kidney"] | np.roll(masks(logic)["right_kidney"], 12, axis=0)
    assert (painted & scenes.on_grid(four.organs["liver"].mask, demo)).any()
    slicer.util.updateSegmentBinaryLabelmapFromArray(painted.astype(np.uint8), node, logic.result.segment_id, volume)
    logic.segment(organs=["liver"])
    after = masks(logic)
    assert np.array_equal(after["right_kidney"], painted) and not (after["liver"] & painted).any()


def test_one_click_segments_an_organ_that_was_not_found_and_undo_removes_it(user, module, demo, four, remove_organ):
    logic, spleen = module.logic, four.organs["spleen"]
    remove_organ.append("spleen")
    logic.segment(organs=["liver", "spleen"])
    user.click_row("Organs", 1)
    user.click("Correct")
    assert "spleen is there" in user.reads("Hint")
    user.click("Include")
    user.click_at(spleen.mesh.centroid)
    found = masks(logic)["spleen"]
    assert scenes.dice(found, scenes.on_grid(spleen.mask, demo)) > 0.9 and logic.not_found == []
    assert len(logic.history) > 1 and scenes.seen(user, logic.result, "Red")
    assert logic.output.GetClosedSurfaceInternalRepresentation(logic.result.segment_id).GetNumberOfPoints()
    user.click("Undo")
    assert scenes.rows(user)["Spleen"]["Volume ml"] == "0"
    user.click("Redo")
    assert np.array_equal(masks(logic)["spleen"], found)
    logic.move_clicks({0: spleen.mesh.centroid + 4})
    assert scenes.dice(masks(logic)["spleen"], found) > 0.9 and scenes.names(logic.output) == ["Liver", "Spleen"]


def test_an_edited_mask_on_another_grid_is_resampled_to_the_organs_grid(application):
    from DeepActionSegLib.labelmaps import resampled

    grid = deepaction.Volume(np.zeros((4, 6, 8), np.uint8), np.eye(4))
    coarse = np.diag([2.0, 2, 2, 1])
    coarse[:3, 3] = 4.5, 0.5, 0.5
    mask = scenes.on_grid(resampled(deepaction.Volume(np.ones((2, 3, 2), np.uint8), coarse), np.eye(4)), grid)
    assert mask[..., 4:].all() and not mask[..., :4].any()


def test_a_missing_organ_is_reported_and_its_earlier_segment_flagged(user, module, remove_organ):
    logic = module.logic
    remove_organ.append("liver")
    logic.segment(organs=["liver", "spleen"])
    assert scenes.names(logic.output) == ["Spleen"] and (logic.not_found, logic.organ) == (["liver"], "spleen")
    assert flags(user) == {"Spleen": "", "Liver": "not found"}

    remove_organ[:] = ["spleen"]
    user.click("Segment 2 organs")
    assert user.reads_table("Organs")["Organ"] == ["Spleen\n(earlier result)", "Liver", "Spleen\n(not found)"]
    assert logic.results["spleen"].segment.GetName().endswith("earlier result)")

    remove_organ.append("liver")
    with user.answering("OK") as messages:
        user.click("Segment 2 organs")
    assert messages == ["No liver or spleen found in the scan."]
    assert "".join(user.reads_table("Organs")["Organ"]).count("earlier result") == 2

    remove_organ.clear()
    user.click("Segment 2 organs")
    assert flags(user) == {"Liver": "", "Spleen": ""} and "earlier" not in logic.result.segment.GetName()
    assert logic.not_found == []


def test_an_mri_gets_the_multi_modal_model_and_its_settings(user, module):
    mri = demo_scan(modality="MR")[0]
    volume, expected = scenes.add_volume(mri, "MRI"), deepaction.segment(mri)
    user.click("Segment liver")
    assert f"“{expected.model_name}”" in user.reads("Made with")
    found = scenes.voxels(module.logic.output, volume)
    assert np.array_equal(found, scenes.on_grid(expected.organs["liver"].mask, mri))
    assert module.logic.settings.current == expected.organs["liver"].model_settings

    set_quantity(volume, "110852")
    user.click("Segment liver")
    assert "an MRI" in user.reads("Made with")


@pytest.mark.parametrize(("code", "modality"), [("112031", "CT"), ("110852", "MR"), ("126400", "PT"), ("1", None)])
def test_the_voxels_quantity_tells_the_modality(logic, volume, code, modality):
    set_quantity(volume, code)
    logic.volume = volume
    assert logic.scan.volume.modality == modality


def test_an_own_model_brings_its_own_organs(user, module, engine_result, tmp_path):
    header, arrays = read_model(DEFAULT_SEGMENTATION_MODEL, "segment")
    header |= {"organs": ["large_gland"], "located": ["large_gland", *header["located"][1:]]}
    write_model(tmp_path / "own.npz", "segment", header, arrays)
    logic = module.logic
    user.click("Spleen")
    logic.set_model(tmp_path / "own.npz")
    user.click("Segment large gland")
    assert user.find("Large gland").isChecked() and scenes.names(logic.output) == ["Large gland"]
    point = scenes.beside_the_surface(engine_result.mesh)
    logic.correct(point)
    assert scenes.gap_mm(logic, point) < 1
    with pytest.raises(deepaction.InputError, match="it knows large_gland"):
        logic.segment(organs=["spleen"])
    logic.set_model(None)
    assert user.reads("Segment") == "Segment 2 organs"


def test_undo_leaves_the_voxels_that_a_neighbour_has_gained_until_that_is_undone_too(logic, volume, demo, four):
    point = inside(four.organs["liver"], four.organs["right_kidney"])
    logic.segment(volume, organs=NEIGHBOURS)
    before = masks(logic)
    logic.exclude([point], "liver")
    logic.include([point], "right_kidney")
    kidney = masks(logic)["right_kidney"]
    logic.organ = "liver"
    logic.undo()
    assert scenes.at(kidney & before["liver"], demo, point) and np.array_equal(masks(logic)["right_kidney"], kidney)
    assert np.array_equal(masks(logic)["liver"], before["liver"] & ~kidney)
    logic.organ = "right_kidney"
    logic.undo()
    assert all(np.array_equal(mask, before[organ]) for organ, mask in masks(logic).items())


def test_an_include_does_not_bring_back_an_organ_that_was_excluded_whole(logic, volume, demo):
    logic.segment(volume, organs=["right_kidney"])
    kidney = masks(logic)["right_kidney"]
    points = transform_points(demo.ijk_to_ras, np.argwhere(kidney)[:, ::-1])
    logic.exclude(points)
    assert logic.result.mask is None
    logic.include([elsewhere := points.mean(axis=0) - (120, 0, 0)])
    after = masks(logic)["right_kidney"]
    assert scenes.at(after, demo, elsewhere) and not (after & kidney).any()
    assert [each.kind for each in logic.corrections] == ["exclude", "include"]


def test_the_effect_takes_several_organs_and_one_undo(application, volume, demo, four, remove_organ):
    from host.user import User

    node, user = scenes.add_segmentation(volume), User(application)
    editor = scenes.segment_editor(node, volume)
    application.open_effect("DeepAction", editor)
    editor.SetCurrentSegmentID(node.GetSegmentation().AddEmptySegment())
    remove_organ.append("left_kidney")
    for name in "Spleen", "Left kidney", "Segment 3 organs":
        user.click(name)
    assert scenes.names(node) == ["Liver", "Spleen"] and flags(user)["Left kidney"] == "not found"
    assert np.array_equal(scenes.voxels(node, volume, "Spleen"), scenes.on_grid(four.organs["spleen"].mask, demo))
    editor.Undo()
    assert scenes.names(node) == ["Segment_1"]
