"""The checks behind the module's self-test. They need no download and no main window."""

from unittest import TestCase

import numpy as np
import slicer

from deepaction.slicer_support.self_testing import save_and_reopen
from deepaction.tasks.demo_scan import demo_scan
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.sample import load_sample


def one_click(test: TestCase) -> None:
    volume = load_sample()
    node = DeepActionSegLogic().segment(volume)
    found = slicer.util.arrayFromSegmentBinaryLabelmap(node, node.GetSegmentation().GetNthSegmentID(0), volume) > 0
    truth = demo_scan()[1].array > 0
    test.assertGreater(2 * (found & truth).sum() / (found.sum() + truth.sum()), 0.9, "Dice against the drawn liver")


def steps_corrections_and_saving(test: TestCase) -> None:
    logic = DeepActionSegLogic()
    logic.segment(load_sample())
    one_click_result = logic.history.steps[-1].state.points

    logic.reset()
    while logic.can_step:
        logic.step()
    test.assertTrue(np.array_equal(logic.history.steps[-1].state.points, one_click_result), "stepping to the end")

    point = one_click_result[one_click_result[:, 0].argmax()] + (6, 0, 0)
    logic.correct(point)
    save_and_reopen(test)
    logic.tidy()
    gap = np.linalg.norm(logic.history.steps[-1].state.points - point, axis=1).min()
    test.assertLess(gap, 1, "mm from the correction point to the surface")
