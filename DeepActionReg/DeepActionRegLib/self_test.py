"""The checks behind the module's self-test. They need no download and no main window."""

from unittest import TestCase

import numpy as np
import slicer

from deepaction.slicer_support.sample_data import save_and_reopen
from DeepActionRegLib.landmark_nodes import GIVEN, fill, new_point_list
from DeepActionRegLib.logic import DeepActionRegLogic
from DeepActionRegLib.sample import load_sample


def one_click(test: TestCase) -> None:
    load_sample()
    logic = DeepActionRegLogic()
    errors = logic.inputs.errors_mm(logic.correct(), None)
    assert errors is not None
    test.assertLess(errors[1].mean(), errors[0].mean() / 2, "mm from the true places, after against before")


def dragging_applying_and_saving(test: TestCase) -> None:
    load_sample()
    logic = DeepActionRegLogic()
    estimate = logic.correct()
    plan = new_point_list("Plan", GIVEN)
    fill(plan, estimate.landmarks)
    logic.apply_to(plan)
    target = estimate.points[0] + (1.5, 0, 0)
    logic.move_landmark(0, target)
    save_and_reopen(test)
    logic.sync_with_scene()
    for node in logic.results.points, *logic.moved.nodes:
        gap = np.linalg.norm(slicer.util.arrayFromMarkupsControlPoints(node, world=True)[0] - target)
        test.assertLess(gap, 0.1, "mm from where the landmark was put")
    test.assertEqual([node.GetName() for node in logic.moved.nodes], ["Plan"])
