"""The module's logic on the test patients. `pytest -s` prints each scan's score."""

import shutil

import numpy as np
import slicer
from slicer_modules import scenes

from deepaction.files.images import read_volume


def test_the_module_segments_the_test_patients(logic, real_data, tmp_path):
    scores, volume_errors = {}, []
    for label_file in sorted((real_data / "ct/test/labels").iterdir()):
        name, image_file = label_file.name.partition(".")[0], real_data / "ct/test/images" / label_file.name
        if not image_file.exists():
            image_file = tmp_path / name
            shutil.unpack_archive(real_data / f"dicom/{name}.zip", image_file)
        volume = scenes.add_volume(read_volume(image_file))
        label = read_volume(label_file)
        truth = label.array == 1
        found = scenes.voxels(logic.segment(volume), scenes.add_volume(label))
        scores[name] = 100 * scenes.dice(found, truth)
        volume_errors.append(100 * abs(logic.result.measure(logic.scan).volume_ml / (truth.sum() * label.voxel_ml) - 1))
        print(f"{name}: Dice {scores[name]:.1f}, volume error {volume_errors[-1]:.1f} %")
        slicer.mrmlScene.Clear()
    print(f"Mean Dice {np.mean(list(scores.values())):.2f}, mean absolute volume error {np.mean(volume_errors):.2f} %")
    # Floors that catch a broken path through the module. The engine's own tests hold the model to its figures.
    assert len(scores) == 10 and np.mean(list(scores.values())) > 95 and min(scores.values()) > 92
