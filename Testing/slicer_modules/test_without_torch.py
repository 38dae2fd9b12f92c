"""Both modules in a Slicer that has only what it bundles."""

import pickle
import subprocess

from host import REPOSITORY
from phantom.generated import phantom

SESSION = """
import importlib.util, pickle, sys
from pathlib import Path
assert importlib.util.find_spec("torch") is None
sys.path.insert(0, sys.argv[1])
import host
application = host.start_with("DeepActionSeg")
host.start_with("DeepActionReg")
import numpy as np, slicer, deepaction
from host.user import User
from phantom import scene
from slicer_modules import scenes

demo, pair, phantom, liver_ml = pickle.loads(Path("inputs.pickle").read_bytes())
scene.phantom = lambda: phantom
volume, user = scenes.add_volume(demo), User(application)
with user.answering("Cancel") as questions:
    module = application.open_module("DeepActionSeg")
    logic = module.logic
    user.click("Segment liver")
    assert abs(float(scenes.rows(user)["Liver"]["Volume ml"]) / liver_ml - 1) < 0.005
    assert user.reads("Device") == "Runs with numpy, on the CPU."

    user.click("Watch and step")
    user.click("Reset")
    user.click("Step")
    assert len(logic.history) == 2
    user.click("Run to end")

    points = logic.history.steps[-1].state.points
    beside = points[points[:, 0].argmax()] + (7, 0, 0)
    assert not scenes.at(scenes.voxels(logic.output, volume), demo, beside).any()
    user.click("Correct")
    user.click("Include")
    user.click_at(beside)
    assert scenes.at(scenes.voxels(logic.output, volume), demo, logic.corrections[0].points).all()
    application.close_module(module)

    from slicer_modules.brain.brain_scenes import add_pair
    slicer.mrmlScene.Clear()
    logic = application.open_module("DeepActionReg").logic
    for role, node in add_pair(pair).items():
        logic.inputs.choose(role, node)
    user.click("Correct brain shift")
    assert pair.error_mm(logic.correction.estimate.points) < 1
    assert user.reads("Device") == "Runs with numpy, on the CPU."

    scene.add_phantom(), scenes.add_volume(demo)
    user.click("Warp a phantom")
    user.choose("Phantom", "Phantom")
    user.choose("Patient", "CT")
    user.click("Warp phantom")
    assert "liver: agreement 9" in user.reads("Phantom result")
assert questions == [], questions
"""


def test_the_modules_segment_step_correct_register_and_warp_and_ask_nothing(
    started_application, python_without_torch, demo, pair, engine_result, tmp_path
):
    inputs = demo, pair, phantom(), engine_result.volume_ml
    (tmp_path / "inputs.pickle").write_bytes(pickle.dumps(inputs))
    subprocess.run([python_without_torch, "-c", SESSION, REPOSITORY / "Testing"], cwd=tmp_path, check=True, timeout=600)
