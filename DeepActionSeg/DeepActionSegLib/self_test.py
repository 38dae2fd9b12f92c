"""The checks behind the module's self-test. They need no download and no main window."""

from unittest import TestCase

import numpy as np
import slicer

from deepaction.geometry.transform import transform_points
from deepaction.segmentation.demo_scan import demo_scan
from deepaction.slicer_support.nodes import Node
from deepaction.slicer_support.sample_data import save_and_reopen
from DeepActionSegLib.logic import DeepActionSegLogic
from DeepActionSegLib.sample import load_sample


def one_click(test: TestCase) -> None:
    volume = load_sample()
    found = _voxels(DeepActionSegLogic().segment(volume), volume)
    test.assertGreater(_dice(found, demo_scan()[1].array > 0), 0.9, "Dice against the drawn liver")


def steps_corrections_and_saving(test: TestCase) -> None:
    logic = DeepActionSegLogic()
    logic.segment(load_sample())
    one_click_result = _voxels(logic.output, logic.volume)

    logic.reset()
    logic.output = None  # or the first result would be compared with itself if stepping wrote none
    while logic.can_step:
        logic.step()
    # A GPU rounds differently in each run, and that can change which of two close actions is taken.
    test.assertGreater(_dice(_voxels(logic.output, logic.volume), one_click_result), 0.98, "Dice against one click")

    vertices = logic.history.steps[-1].state.points
    point, before = vertices[vertices[:, 0].argmax()] + (6, 0, 0), _voxels(logic.output, logic.volume)
    logic.include([point])
    save_and_reopen(test)
    logic.sync_with_scene()
    i, j, k = np.rint(transform_points(logic.scan.volume.ras_to_ijk, point)).astype(int)
    test.assertTrue(_voxels(logic.output, logic.volume)[k, j, i], "the included point is in the segment")
    logic.undo()
    test.assertTrue(np.array_equal(_voxels(logic.output, logic.volume), before), "Undo restores the segment")


def _voxels(segmentation: Node, volume: Node) -> np.ndarray:
    segment_id = segmentation.GetSegmentation().GetNthSegmentID(0)
    return slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, segment_id, volume) > 0


def _dice(a: np.ndarray, b: np.ndarray) -> float:
    return float(2 * (a & b).sum() / (a.sum() + b.sum()))
