from dataclasses import replace

import numpy as np
import pytest

import deepaction
from deepaction import Volume
from deepaction.files.resect import find_pairs
from deepaction.geometry.transform import affine, transform_points
from deepaction.registration.actor import Actor, Votes
from deepaction.registration.evidence import RATER_MM, Evidence, mean_error_mm
from deepaction.registration.model import load_shift_model
from deepaction.training.registration.altered_sweeps import halved
from deepaction.training.registration.evaluation import leaving_out, score_folder, score_pair
from deepaction.training.registration.sources import read_pair


def with_shift_of(mm, pair, registration):
    """The sample, registered after its sweep is moved back to leave this shift."""
    back = affine(offset=(mm, 0, 0)) @ np.linalg.inv(registration.rigid)
    sweep = Volume(pair.ultrasound.array, back @ pair.ultrasound.ijk_to_ras)
    return deepaction.register(pair.mri, sweep, pair.mri_points, device="cpu")


def test_a_shift_no_larger_than_its_error_is_not_applied(pair, registration):
    found = with_shift_of(0.8, pair, registration)
    assert found.applied_share == 0 and found.found_shift_mm > 0.5 and found.shift_mm.max() < 0.2
    assert "no larger than its own error" in found.summary()[1]
    np.testing.assert_allclose(transform_points(found.rigid, pair.mri_points), pair.mri_points, atol=0.2)


def test_a_shift_a_little_above_its_error_is_shrunk_and_a_large_one_is_not(pair, registration):
    found = with_shift_of(3, pair, registration)
    assert 0.3 < found.applied_share < 0.95 and registration.applied_share > 0.98
    assert found.sweep_shift_mm == pytest.approx(found.applied_share * found.found_shift_mm, abs=0.1)
    assert f"{100 * found.applied_share:.0f} % of it is applied" in found.summary()[1]


def test_the_error_grows_when_the_kinds_of_score_disagree(pair, pair_agent):
    learned, fine = pair_agent.match.sources
    apart = replace(pair_agent.match, sources=np.stack([np.roll(learned, 1, 3), np.roll(fine, -1, 3)]))
    errors = [
        each.expected_error_mm(pair.mri_points) for each in (pair_agent.evidence, Evidence.of(pair_agent.model, apart))
    ]
    assert (errors[1] > 1.4 * errors[0]).all()


def test_the_error_grows_with_the_distance_from_the_sweep(pair_agent):
    points = pair_agent.match.anchors.mean(0) + np.outer([0, 45, 70, 120], (0.6, 0.8, 0))
    assert (np.diff(pair_agent.evidence.expected_error_mm(points)) > 0.5).all()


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
    pair, model = read_pair(files), leaving_out(load_shift_model(None, "cpu"), files.patient)
    scores = [score_pair(replace(pair, ultrasound=half), model) for half in halved(pair.ultrasound)]
    assert max(score.after - score.before for score in scores) < 0.3 and not all(score.refusal for score in scores)


def test_the_error_grows_when_parts_of_the_sweep_disagree(pair_agent, monkeypatch):
    def spread_mm(disagreement_mm):
        points = pair_agent.match.placed
        offsets = np.sign(points - points.mean(0)) * disagreement_mm
        votes = Votes(np.tile(np.eye(3), (len(points), 1, 1)), offsets)
        monkeypatch.setattr(Actor, "__call__", lambda *observation: votes)
        return Evidence.of(pair_agent.model, pair_agent.match).spread_mm(pair_agent.match.anchors).mean()

    assert spread_mm(3) > 2 * spread_mm(0)


def test_the_mean_error_is_that_of_a_gaussian_estimate_and_a_gaussian_rater():
    estimates, raters = np.random.default_rng(0).normal(size=(2, 100_000, 3))
    distances = np.linalg.norm(1.2 * estimates - RATER_MM * raters, axis=1)
    assert mean_error_mm(np.array(3 * 1.2**2)) == pytest.approx(distances.mean(), rel=0.01)


@pytest.mark.parametrize(("times_its_error", "share"), [(0.9, 0), (2, 15 / 16)])
def test_the_share_applied_follows_from_the_shift_over_its_error(pair_agent, monkeypatch, times_its_error, share):
    evidence = replace(pair_agent.evidence)
    error = np.linalg.norm(evidence.shift, axis=1) / times_its_error
    monkeypatch.setattr(Evidence, "spread_mm", lambda self, points: error / self.calibration.real_error_scale)
    assert evidence.share == pytest.approx(share)
