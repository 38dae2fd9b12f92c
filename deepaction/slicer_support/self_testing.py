"""What the modules' self-tests share."""

import tempfile
from pathlib import Path
from unittest import TestCase

import slicer


def save_and_reopen(test: TestCase) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scene_file = str(Path(folder) / "scene.mrb")
        test.assertTrue(slicer.mrmlScene.WriteToMRB(scene_file), "saving the scene")
        slicer.mrmlScene.Clear()
        test.assertTrue(slicer.mrmlScene.ReadFromMRB(scene_file), "opening the scene")
