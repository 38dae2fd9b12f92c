from dataclasses import replace

import numpy as np
import pytest

from deepaction.training.registration.calibration import real_error_scales


def test_the_error_scale_is_set_without_each_patient_in_turn(pair, pair_agent):
    def patient(mm):
        truth = pair_agent.evidence.found(pair.mri_points) + np.array([mm, 0, 0])
        return [(replace(pair, ultrasound_points=truth), pair_agent.match)]

    scale, without = real_error_scales(pair_agent.model, {"a": patient(1.5), "b": patient(2.5), "c": patient(3.5)})
    assert without["c"] < scale < without["a"] and without["b"] == pytest.approx(scale, abs=0.02)
    evidence = replace(
        pair_agent.evidence, calibration=replace(pair_agent.model.spec.calibration, real_error_scale=scale)
    )
    assert evidence.expected_error_mm(pair.mri_points).mean() == pytest.approx(2.5, abs=0.1)
    assert (
        real_error_scales(pair_agent.model, {"easy": patient(0.1)})[0]
        == pair_agent.model.spec.calibration.real_error_scale
    )
