"""A real MRI, sweep and landmark file through the panel."""

import numpy as np
import pytest
from slicer_modules.brain import brain_scenes as brain

import deepaction
from deepaction.files.images import read_volume
from deepaction.files.landmarks import read_landmarks


def test_the_panel_gives_the_engines_answer_on_a_real_pair(user, logic, real_data):
    case = real_data / "brain" / "pairs" / "case23"
    mri, sweep = read_volume(case / "mri_t1.nii.gz"), read_volume(case / "us.nii.gz")
    given, truth = (read_landmarks(case / "landmarks.tag", second_volume=second).points for second in (False, True))
    brain.add_image(sweep, "Sweep")
    brain.add_image(mri, "T1")
    user.click("Shifts and errors")
    for role in "landmarks", "reference":
        user.click_for_file(f"Load {role}", case / "landmarks.tag")
    user.click("Correct brain shift")
    expected = deepaction.register(mri, sweep, given).points
    assert brain.gap(brain.world(logic.results.points), expected) < 0.1
    after = np.array(user.reads_table("Shifts")["Error after (mm)"], float)
    assert after == pytest.approx(np.linalg.norm(expected - truth, axis=1), abs=0.15)
