"""Times the modules' panels: from a click until the scene and panel are up to date. Rendering is left out.

DeepActionSeg gets the reference scan, DeepActionReg the generated pair.
Run from Testing/ as `python -m benchmarks.module_speed [segment] [register]`, on idle cores.
"""

import sys
import time

import host
import numpy as np
import slicer
from benchmarks.reference_scan import reference_scan

import deepaction
from deepaction.organs import ORGANS

REPEATS = 7


def timed(act):
    """Wall and CPU time in ms."""
    wall, cpu = time.perf_counter(), time.process_time()
    act()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def timed_steps(user, logic):
    steps = []
    while logic.can_step:
        steps.append(timed(lambda: user.click("Step")))
    return steps


def segment():
    application = host.start_with("DeepActionSeg")
    from host.user import User
    from slicer_modules import scenes

    scan = deepaction.Volume.from_image(reference_scan())
    scenes.add_volume(scan)
    module, user = application.open_module("DeepActionSeg"), User(application)
    logic = module.logic
    times = {"First click, loading torch": [timed(lambda: user.click("Segment liver"))]}

    def one_click():
        logic.parameters.remove("Output")
        logic.discard_episode()
        user.settle()
        return timed(lambda: user.click("Segment"))

    def python_call():
        organs = logic.organs
        return timed(lambda: deepaction.segment(scan, organs).labelmap)

    for what, organs in ("liver", ["liver"]), ("four organs", list(ORGANS)):
        logic.organs = organs
        python_call()  # reads the models
        # In turns, so that a busy spell of the machine hits both alike.
        python, click = zip(*((python_call(), one_click()) for _ in range(REPEATS)), strict=True)
        times[f"deepaction.segment, {what}"], times[f"Click to segment, {what}"] = python, click
        wall, cpu = np.median(click, axis=0) / np.median(python, axis=0)
        print(f"Click over Python call, {what}: {wall:.2f} x, in CPU time {cpu:.2f} x")
    times["Working on another organ"] = [
        timed(lambda organ=organ: user.choose("Organ", organ.title)) for organ in reversed(ORGANS.values())
    ]
    times["Showing the uncertainty"] = [timed(lambda: user.click("Show uncertainty"))]
    user.click("Show uncertainty")

    def correction(direction):
        point = scenes.beside_the_surface(logic.history.steps[-1].mesh, direction)
        return timed(lambda: (logic.points_to_edit().AddControlPoint(*point), user.settle()))

    times["Correction"] = [correction(direction) for direction in (*np.eye(3), *-np.eye(3))]
    user.click("Correct")
    times["Removing a correction"] = [timed(lambda: user.click("Remove last")) for _ in times["Correction"]]

    for name in "Watch and step", "Reset":
        user.click(name)
    steps = timed_steps(user, logic)
    times["Step"], times["Last step, with the segment"] = steps[:-1], steps[-1:]
    application.close_module(module)
    return times


def register():
    application = host.start_with("DeepActionReg")
    from DeepActionRegLib.sample import load_sample
    from host.user import User

    nodes, pair = load_sample(), deepaction.sample_pair()
    module, user = application.open_module("DeepActionReg"), User(application)
    logic = module.logic

    def one_click():
        logic.remove_correction()
        user.settle()
        return timed(lambda: user.click("Correct brain shift"))

    def drag(index):
        point = logic.correction.estimate.points[index] + 0.5
        return timed(lambda: (logic.results.points.SetNthControlPointPosition(index, *point), user.settle()))

    def engine():
        return deepaction.register(pair.mri, pair.ultrasound, pair.mri_points).warped_mri()

    times = {"deepaction.register, warped MRI": [timed(engine) for _ in range(REPEATS)]}
    times["Click to correct brain shift"] = [one_click() for _ in range(REPEATS)]
    times["Dragged landmark"] = [drag(index) for index in range(3)]
    times["Added landmark"] = [
        timed(lambda point=point: (nodes["Landmarks"].AddControlPoint(*point + 3), user.settle()))
        for point in pair.mri_points[:3]
    ]
    for name in "Watch and step", "Reset":
        user.click(name)
    steps = timed_steps(user, logic)
    times["Step of the landmarks"], times["Last step, with the warp"] = steps[:-1], steps[-1:]
    application.close_module(module)
    return times


def main(names):
    for module in segment, register:
        if module.__name__ in names or not names:
            times = module()
            print(f"{'ms':34}{'median':>8}{'longest':>9}{'CPU':>8}")
            for name, runs in times.items():
                wall, cpu = np.transpose(runs)
                print(f"{name:34}{np.median(wall):8.0f}{wall.max():9.0f}{np.median(cpu):8.0f}")
            slicer.mrmlScene.Clear()


if __name__ == "__main__":
    main(sys.argv[1:])
