import json
from pathlib import Path

import numpy as np
import pytest

import deepaction
from deepaction import Settings
from deepaction.files.model_file import DEFAULT_REGISTRATION_MODEL
from deepaction.registration.model import ShiftCalibration, load_shift_model
from deepaction.training.recipe import load_recipe


def test_the_shipped_model_is_small_and_was_made_by_the_shipped_recipe():
    card, recipe = load_shift_model(None, "cpu").card, load_recipe("brain_shift")
    assert DEFAULT_REGISTRATION_MODEL.stat().st_size < 6e6
    assert {key: card["recipe"][key] for key in recipe} == recipe
    assert card["real_patients"] == [] and list(card["error_scale_without"]) == ["case02", "case23", "case24"]
    assert not set(recipe["unused_maps"]) & {*card["training_label_maps"], *card["validation_label_maps"]}


@pytest.mark.usefixtures("reused_match")
def test_a_model_of_format_1_gives_the_errors_of_real_patients(pair, registration, tmp_path):
    arrays = dict(np.load(DEFAULT_REGISTRATION_MODEL))
    header = json.loads(arrays["header"].tobytes()) | {"format_version": 1, "card": {}}
    header["calibration"] = {"min_peak_margin": 5.07, "error_floor_mm": 0.005, "error_scale": 0.72}
    np.savez(tmp_path / "old.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    old = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, model=tmp_path / "old.npz", device="cpu")
    np.testing.assert_allclose(old.points, registration.points, atol=0.2)
    assert (old.error_bound_mm > 0.9 * registration.error_bound_mm).all() and old.expected_error_mm.min() > 1.3


def test_a_file_that_version_0_1_wrote_opens_whole_and_is_saved_again(tmp_path):
    path = Path(__file__).with_name("format_1.npz")  # untrained, and two channels wide
    load_shift_model(path, "cpu").save(tmp_path / "again.npz")
    for model in load_shift_model(path, "cpu"), load_shift_model(tmp_path / "again.npz", "cpu"):
        assert model.spec.calibration == ShiftCalibration(5.07, 0.005, 0.72, real_error_scale=2.0)
        assert (model.spec.settings, model.card) == (Settings(0.8, 0.03, 9), {"name": "Untrained"})
        with np.load(path) as stored:
            assert all(np.array_equal(stored[name], weights) for name, weights in model.arrays().items())


def test_a_shipped_model_may_be_given_by_its_name():
    assert load_shift_model("brain_shift", "cpu") is load_shift_model(None, "cpu")
    with pytest.raises(deepaction.InputError, match="made to segment"):
        load_shift_model("ct_liver", "cpu")
