"""The clinician's way through the panel, with real clicks."""

import threading
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_modules import scenes

import deepaction
from deepaction.segmentation import segment as engine


def test_one_click_shows_the_liver_and_its_volume(user, module, volume, engine_result):
    assert not any(user.find(name).isVisible() for name in ("Step", "Boundary", "beta", "Organs"))
    assert "Research use only" in user.reads("Notice")
    before = {view: user.look(view).copy() for view in ("Red", "3D")}
    user.click("Segment liver")
    assert scenes.rows(user)["Liver"]["Volume ml"] == f"{scenes.statistics_ml(module.logic.output):.0f}"
    assert user.reads("Device").startswith("Runs with torch, on ")
    for view in "Red", "Green", "Yellow", "3D":
        red, _, blue = np.moveaxis(user.look(view)[155:275, 160:280].astype(int), 2, 0)
        assert (red - blue > 20).mean() > 0.4, f"the liver is not in the middle of the {view} view"
    assert all((picture[..., 0] <= picture[..., 2] + 20).mean() > 0.9 for picture in before.values())


def test_the_panel_takes_up_the_volume_being_shown(user, module, volume, demo):
    user.click("Segment liver")
    loaded = scenes.add_volume(demo, "Loaded")
    user.settle()
    assert module.logic.volume is loaded and not scenes.rows(user)

    user.click("Segment liver")
    slicer.util.setSliceViewerLayers(background=volume)  # a look at the earlier scan
    user.settle()
    assert module.logic.volume is loaded and module.logic.history

    slicer.util.setSliceViewerLayers(background=loaded)
    user.settle()
    module.exit()
    slicer.util.setSliceViewerLayers(background=volume)
    module.enter()
    assert "Liver" in scenes.rows(user) and module.logic.volume is volume


def test_the_result_can_go_into_an_existing_segmentation(user, module, volume):
    node = scenes.add_segmentation(volume)
    user.choose("Output", "Mine")
    user.click("Segment liver")
    assert scenes.names(node) == ["Liver"]
    user.choose("Output", "A new one")
    user.click("Segment liver")
    assert module.logic.output not in (node, None)


@pytest.mark.parametrize(
    ("answer", "names", "kept"),
    [("Keep both", ["Liver", "Liver 2"], True), ("Cancel", ["Liver"], True), ("Replace", ["Liver"], False)],
)
def test_the_user_is_asked_before_painted_edits_are_lost(user, module, volume, answer, names, kept):
    user.click("Segment liver")
    node = module.logic.output
    scenes.paint(node, "Liver", volume)
    painted = scenes.voxels(node, volume)
    with user.answering(answer) as asked:
        user.click("Segment liver")
    assert len(asked) == 1
    assert scenes.names(node) == names
    assert np.array_equal(scenes.voxels(node, volume), painted) == kept


def test_a_scan_that_cannot_be_segmented_gets_one_message(user, module, demo):
    scenes.add_volume(deepaction.Volume(np.full((40, 50, 60), -1000, np.int16), demo.ijk_to_ras), "Air")
    with user.answering("OK") as messages:
        user.click("Segment liver")
    assert len(messages) == 1 and "unexpected" not in messages[0]
    assert module.logic.output is None


def test_a_volume_without_an_image_gets_a_message(user, module, volume):
    slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Empty")
    scenes.add_segmentation(volume)
    user.choose("Volume", "Empty")
    user.choose("Output", "Mine")
    with user.answering("OK") as messages:
        user.click("Segment liver")
    assert messages == ["Empty holds no grey-value image."]


def test_the_frame_shown_is_segmented_and_corrections_stay_with_it(user, module, demo, engine_result, tmp_path):
    shifted = deepaction.Volume(np.roll(demo.array, -4, axis=0), demo.ijk_to_ras)
    browser, proxy = scenes.add_phases(shifted, demo)
    browser.SetSelectedItemNumber(1)
    user.click("Segment liver")
    logic, node = module.logic, module.logic.output
    assert np.array_equal(scenes.voxels(node, proxy, "Liver, time 30 s"), scenes.on_grid(engine_result.mask, demo))

    point = scenes.beside_the_surface(engine_result.mesh)
    logic.correct(point)
    on_its_frame = scenes.on_volume(logic.result, proxy)
    user.click("Correct")
    assert scenes.marks("correction")
    browser.SetSelectedItemNumber(0)
    assert "time 30 s" in user.reads("Remark") and not scenes.marks("correction")
    logic.undo()
    logic.correct(point)
    assert np.array_equal(scenes.on_volume(logic.result, proxy), on_its_frame)

    scenes.save_and_reopen(tmp_path)
    user.click("Boundary")
    browser = logic.scan.browser
    assert browser.GetSelectedItemNumber() == 1 and user.reads("Count") == "1 correction"

    browser.SetSelectedItemNumber(0)
    user.click("Segment liver")
    assert scenes.names(logic.output) == ["Liver, time 30 s", "Liver, time 0 s"]
    assert user.reads("Count") == "No corrections"


@pytest.fixture
def slow_engine(monkeypatch):
    """Holds the work up until the returned event is set."""
    go_on, make = threading.Event(), engine.agents_for
    monkeypatch.setattr(engine, "agents_for", lambda *arguments: go_on.wait(120) and make(*arguments))
    yield go_on
    go_on.set()


def test_long_work_shows_progress_and_can_be_cancelled(user, module, slow_engine):
    before, locked = scenes.census(), []
    user.once(user.find("Cancel").isVisible, lambda: locked.append(not user.find("Segment liver").isEnabled()))
    user.once(lambda: locked, lambda: user.click("Cancel"))
    user.click("Segment liver")
    assert locked == [True] and not user.find("Cancel").isVisible()
    assert scenes.census() == before
    slow_engine.set()
    user.click("Segment liver")
    assert "Liver" in scenes.rows(user)


@pytest.mark.parametrize("closing", [True, False])
def test_taking_the_volume_away_during_the_work_leaves_nothing(user, module, volume, slow_engine, closing):
    take_away = slicer.mrmlScene.Clear if closing else lambda: slicer.mrmlScene.RemoveNode(volume)
    user.once(user.find("Cancel").isVisible, lambda: (take_away(), slow_engine.set()))
    user.click("Segment liver")
    assert not {"vtkMRMLSegmentationNode", "vtkMRMLSequenceNode"} & set(scenes.census())
    assert not user.find("Segment liver").isEnabled()


def test_when_the_gpu_fails_the_cpu_goes_on_and_the_panel_says_so(user, module, monkeypatch):
    import torch

    make = engine.agents_for

    def fail_on_gpu(scan, organs, model, device, modality):
        if "cuda" in str(device):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return make(scan, organs, model, device, modality)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _device: "Test GPU")
    monkeypatch.setattr(engine, "agents_for", fail_on_gpu)
    user.click("Segment liver")
    assert user.reads("Device") == "Runs with torch, on the CPU. The GPU failed: CUDA out of memory"
    assert "Liver" in scenes.rows(user)


def test_the_demo_scan_is_in_sample_data(user, module, demo):
    import SampleData

    source = SampleData.SampleDataLogic.sources["DeepActionDemoCT"]
    assert Path(source.thumbnail).is_file()
    source.download(source)
    user.click("Segment liver")
    assert np.array_equal(slicer.util.arrayFromVolume(module.logic.volume), demo.array)
    assert "Mean HU" in scenes.rows(user)["Liver"]


def test_a_script_gets_the_demo_scan_from_sample_data(application, demo):
    import SampleData

    assert np.array_equal(slicer.util.arrayFromVolume(SampleData.downloadSample("DeepActionDemoCT")), demo.array)


def test_the_self_test_allows_for_the_rounding_of_a_gpu(application, monkeypatch):
    """A GPU adds in another order each time, so two runs agree only nearly."""
    from deepaction.episode import Episode

    real, rng = Episode.step, np.random.default_rng(0)

    def step_inexactly(episode, *arguments):
        if step := real(episode, *arguments):
            points = episode.state.points
            points += rng.normal(0, 0.01, points.shape)
        return step

    monkeypatch.setattr(Episode, "step", step_inexactly)
    case = application.modules["DeepActionSeg"].DeepActionSegTest("test_steps_corrections_and_saving")
    case.debug()  # raises what the self-test would report
    assert slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSegmentationNode")
