"""The modules' times, from a click until the scene and the panel are up to date. Rendering is left out.

Each is taken in a process of its own: the modules run torch on a thread of theirs, and once two threads of one
process have run it, both are slower.
"""

import multiprocessing
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

import host
import numpy as np

from benchmarks.speed.timing import in_turns, once, seconds
from deepaction import Volume


def in_module(measure, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def segment_clicks(scan, choices):
    """For each choice of organs."""
    with _opened("DeepActionSeg", lambda scenes: scenes.add_volume(Volume.from_image(scan))) as (logic, user, _):
        return in_turns([partial(_segment_click, logic, user, organs) for organs in choices], 5)


def first_click(scan):
    """Without torch: the first click of the process, and a warm one."""
    sys.modules["torch"] = None
    with _opened("DeepActionSeg", lambda scenes: scenes.add_volume(Volume.from_image(scan))) as (logic, user, _):
        first, *warm = (_segment_click(logic, user, ["liver"]) for _ in range(6))
        return first, np.median(warm)


def _segment_click(logic, user, organs):
    logic.organs = organs
    logic.parameters.remove("Output")
    logic.discard_episode()
    user.settle()
    return once(lambda: user.click("Segment"))


def segment_steps(scan, points):
    """A step, the last step, and a correction."""
    with _opened("DeepActionSeg", lambda scenes: scenes.add_volume(Volume.from_image(scan))) as (logic, user, _):

        def correct(point):
            logic.correct(point)
            user.settle()

        user.click("Segment liver")
        user.click("Watch and step")
        episodes = np.array([_steps(user, logic) for _ in range(5)])
        user.click("Correct")
        user.click("Boundary")
        corrections = [once(partial(correct, point)) for point in points]
        return np.median(episodes[:, :-1]), np.median(episodes[:, -1]), np.median(corrections)


def segment_prompts(scan, organs, clock=time.perf_counter):
    """By tool, the times from letting go of the mouse button 7 mm from the liver's surface. Also those of Undo."""
    with _opened("DeepActionSeg", lambda scenes: scenes.add_volume(Volume.from_image(scan))) as (logic, user, _):
        logic.segment(organs=organs)
        user.click("Correct")
        vertices, times = logic.result.start.points, defaultdict(list)
        for tool, beyond_mm in ("Include", 7), ("Exclude", -7), ("Boundary", 7):
            user.click(tool)
            for way in *np.eye(3), *-np.eye(3):
                point = vertices[np.argmax(vertices @ way)] + beyond_mm * way
                if logic.scan.volume.mm_outside(point) < 0:
                    user.draw([point], before_release=partial(lambda tool: times[tool].append(-clock()), tool))
                    times[tool][-1] += clock()
            while logic.corrections:
                start = clock()
                user.click("Undo")
                times["Undo"].append(clock() - start)
        return dict(times)


def register_clicks(pair):
    """The one click, a step, and a dragged landmark."""

    def load(scenes):
        scenes.add_volume(pair.mri, "MRI")
        scenes.add_volume(pair.ultrasound, "Ultrasound")
        points = scenes.slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "Landmarks")
        scenes.slicer.util.updateMarkupsControlPointsFromArray(points, pair.mri_points)

    with _opened("DeepActionReg", load) as (logic, user, _):
        for name in "MRI", "Ultrasound", "Landmarks":
            user.choose(name, name)

        def click():
            logic.remove_correction()
            user.settle()
            return once(lambda: user.click("Correct brain shift"))

        def drag(index):
            logic.results.points.SetNthControlPointPosition(index, *logic.correction.estimate.points[index] + 0.5)
            user.settle()

        (clicked,) = in_turns([click], 2)
        drags = [once(partial(drag, index)) for index in range(3)]
        user.click("Watch and step")
        return clicked, np.median(_steps(user, logic)), np.median(drags)


def warp_click(phantom, structures, scan):
    phantom, scan = Volume.from_image(phantom), Volume.from_image(scan)

    def load(scenes):
        masks = {name: phantom.array == value for name, value in structures.items()}
        return scenes.add_segmentation(scenes.add_volume(phantom, "Grid"), **masks), scenes.add_volume(scan)

    with _opened("DeepActionReg", load) as (logic, _, nodes):
        return seconds(partial(logic.phantom.warp, *nodes), 1)


@contextmanager
def _opened(name, load):
    application = host.start_with(name)
    from host.user import User
    from slicer_modules import scenes

    nodes = load(scenes)
    module = application.open_module(name)
    yield module.logic, User(application), nodes
    application.close_module(module)


def _steps(user, logic):
    user.click("Reset")
    times = []
    while logic.can_step:
        times.append(once(lambda: user.click("Step")))
    return times
