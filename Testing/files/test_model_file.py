import numpy as np
import pytest
import torch

from deepaction import InputError
from deepaction.files.model_file import DEFAULT_SEGMENTATION_MODEL, SHIPPED_MODELS, read_model, write_model
from deepaction.segmentation.model import load_model

CPU = torch.device("cpu")


def test_shipped_models_are_small_and_have_a_card():
    sizes = [path.stat().st_size for path in SHIPPED_MODELS.glob("*.npz")]
    assert max(sizes) <= 6e6
    assert sum(sizes) <= 40e6
    card = load_model("ct_liver", CPU).card
    assert all(card[key] for key in ("recipe", "training_patients", "data_sets", "validation_scores"))


def test_damaged_newer_and_mismatched_models_are_refused(tmp_path):
    header, arrays = read_model(DEFAULT_SEGMENTATION_MODEL, "segment")
    (tmp_path / "cut.npz").write_bytes(DEFAULT_SEGMENTATION_MODEL.read_bytes()[:100_000])
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    write_model(tmp_path / "newer.npz", "segment", {**header, "format_version": 99}, arrays)
    write_model(tmp_path / "hollow.npz", "segment", header, {})
    write_model(tmp_path / "nan.npz", "segment", header, {**arrays, "templates": arrays["templates"] * np.nan})
    write_model(tmp_path / "nan_limit.npz", "segment", {**header, "check_below_dice": np.nan}, arrays)
    write_model(tmp_path / "text.npz", "segment", header, {**arrays, "templates": np.array(["a"])})
    complaints = {"cut": "damaged", "pickled": "damaged", "newer": "update DeepAction", "hollow": "do not fit"}
    complaints |= {"nan": "NaN", "nan_limit": "NaN", "text": "damaged", "missing": "no such file"}
    for name, complaint in complaints.items():
        with pytest.raises(InputError, match=complaint):
            load_model(tmp_path / f"{name}.npz", CPU)
