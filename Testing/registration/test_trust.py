"""The error bound, the shrinkage of unsupported corrections, several MRIs, and models of format 1."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import deepaction
from deepaction import InputError, NoMatch, Volume
from deepaction.files.model_file import DEFAULT_REGISTRATION_MODEL
from deepaction.files.resect import find_pairs
from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.evidence import Evidence
from deepaction.registration.model import load_shift_model
from deepaction.training.registration.altered_sweeps import halved, mirrored
from deepaction.training.registration.calibration import real_error_scales
from deepaction.training.registration.evaluation import leaving_out, score_folder, score_pair
from deepaction.training.registration.sources import read_pair

CPU = torch.device("cpu")


def with_shift_of(mm, pair, result):
    """The sample, registered after its sweep is moved back to leave this shift."""
    back = affine(offset=(mm, 0, 0)) @ np.linalg.inv(result.rigid)
    sweep = Volume(pair.ultrasound.array, back @ pair.ultrasound.ijk_to_ras)
    return deepaction.register(pair.mri, sweep, pair.mri_points, device="cpu")


def test_a_shift_no_larger_than_its_error_is_not_applied(pair, result):
    found = with_shift_of(0.8, pair, result)
    assert found.applied_share == 0 and found.found_shift_mm > 0.5 and found.shift_mm.max() < 0.2
    assert "no larger than its own error" in found.summary()[1]
    np.testing.assert_allclose(transform_points(found.rigid, pair.mri_points), pair.mri_points, atol=0.2)


def test_a_shift_a_little_above_its_error_is_shrunk_and_a_large_one_is_not(pair, result):
    found = with_shift_of(3, pair, result)
    assert 0.3 < found.applied_share < 0.95 and result.applied_share > 0.98
    assert found.sweep_shift_mm == pytest.approx(found.applied_share * found.found_shift_mm, abs=0.1)
    assert f"{100 * found.applied_share:.0f} % of it is applied" in found.summary()[1]


def test_the_error_grows_when_the_kinds_of_score_disagree(pair, agent):
    learned, fine = agent.match.sources
    apart = replace(agent.match, sources=torch.stack([learned.roll(1, 3), fine.roll(-1, 3)]))
    errors = [each.expected_error_mm(pair.mri_points) for each in (agent.evidence, Evidence.of(agent.model, apart))]
    assert (errors[1] > 1.4 * errors[0]).all()


def test_the_error_grows_with_the_distance_from_the_sweep(agent):
    points = agent.match.anchors.mean(0) + np.outer([0, 45, 70, 120], (0.6, 0.8, 0))
    assert (np.diff(agent.evidence.expected_error_mm(points)) > 0.5).all()


@pytest.mark.parametrize(("confidence", "word"), [(1.0, "weak"), (2.5, "fair"), (5.8, "strong")])
def test_the_summary_leads_with_the_bound_and_gives_the_confidence_in_words(result, confidence, word):
    bound, _, match = replace(result, confidence=confidence).summary()
    assert bound.startswith(f"Error bound (95 %): mean {result.error_bound_mm.mean():.1f} mm")
    assert match.startswith(f"The match is {word}") and next(iter(result.columns())) == "error_bound_mm"


def test_two_mris_are_both_used_in_either_order(pair, result, flair):
    both, turned = (
        deepaction.register(mris, pair.ultrasound, pair.mri_points, device="cpu")
        for mris in ([pair.mri, flair], (flair, pair.mri))
    )
    np.testing.assert_allclose(both.points, turned.points, atol=0.01)
    assert np.abs(both.points - result.points).max() > 0.02 and pair.error_mm(both.points) < 1.2
    second, first = (Volume.from_image(image).array.astype(int) for image in (both.warped_mri(1), turned.warped_mri()))
    assert np.abs(second - first).max() <= 1
    with pytest.raises(InputError, match="no MRI of index 2"):
        both.warped_mri(2)


def test_an_mri_that_does_not_belong_with_the_others_is_refused(pair, flair):
    def shifted(mm):
        return Volume(flair.array, affine(offset=(0, mm, 0)) @ flair.ijk_to_ras)

    for second, cause in [
        (shifted(10), "disagree"),
        (mirrored(flair, 2), "disagree"),
        (shifted(400), "MRI 2: .*overlap"),
    ]:
        with pytest.raises(NoMatch, match=cause):
            deepaction.register([pair.mri, second], pair.ultrasound, device="cpu")
    with pytest.raises(InputError, match="at least one"):
        deepaction.register([], pair.ultrasound)


def test_a_model_of_format_1_gives_the_errors_of_real_patients(pair, result, tmp_path):
    arrays = dict(np.load(DEFAULT_REGISTRATION_MODEL))
    header = json.loads(arrays["header"].tobytes()) | {"format_version": 1, "card": {}}
    header["calibration"] = {"min_peak_margin": 5.07, "error_floor_mm": 0.005, "error_scale": 0.72}
    np.savez(tmp_path / "old.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    old = deepaction.register(pair.mri, pair.ultrasound, pair.mri_points, model=tmp_path / "old.npz", device="cpu")
    np.testing.assert_allclose(old.points, result.points, atol=0.2)
    assert (old.error_bound_mm > 0.9 * result.error_bound_mm).all() and old.expected_error_mm.min() > 1.3


def test_the_error_scale_is_set_without_each_patient_in_turn(pair, agent):
    def patient(mm):
        truth = agent.evidence.found(pair.mri_points) + np.array([mm, 0, 0])
        return [(replace(pair, ultrasound_points=truth), agent.match)]

    scale, without = real_error_scales(agent.model, {"a": patient(1.5), "b": patient(2.5), "c": patient(3.5)})
    assert without["c"] < scale < without["a"] and without["b"] == pytest.approx(scale, abs=0.02)
    evidence = replace(agent.evidence, calibration=replace(agent.model.spec.calibration, real_error_scale=scale))
    assert evidence.expected_error_mm(pair.mri_points).mean() == pytest.approx(2.5, abs=0.1)
    assert real_error_scales(agent.model, {"easy": patient(0.1)})[0] == agent.model.spec.calibration.real_error_scale


def test_the_errors_of_the_real_runs_are_honest(real_data):
    scores = list(score_folder(real_data / "brain" / "pairs", None, "cpu"))
    assert [score.refusal for score in scores] == [""] * 4
    assert np.mean([score.after for score in scores]) < 2.1
    assert 0.7 < sum(score.after for score in scores) / sum(score.expected for score in scores) < 1.4
    assert all(score.after < 2 * score.expected and score.after < score.before + 0.3 for score in scores)
    assert sum(score.within for score in scores) >= 0.9 * sum(score.landmarks for score in scores)
    assert np.mean([score.bound for score in scores]) < 5


def test_half_a_sweep_does_no_harm_to_a_brain_that_has_hardly_shifted(real_data):
    files = find_pairs(real_data / "brain" / "pairs")[-1]
    pair, model = read_pair(files), leaving_out(load_shift_model(None, CPU), files.patient)
    scores = [score_pair(replace(pair, ultrasound=half), model) for half in halved(pair.ultrasound)]
    assert max(score.after - score.before for score in scores) < 0.3 and not all(score.refusal for score in scores)
