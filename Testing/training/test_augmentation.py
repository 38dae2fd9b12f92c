from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from geometry.shapes import bean, ellipsoid

from deepaction.backend.roi import Roi
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training.augmentation.appearance import vary_organ
from deepaction.training.augmentation.distortion import Distortion, tensor
from deepaction.training.augmentation.mri import cluster_centres, synthetic_mri
from deepaction.training.augmentation.reshaping import Reshaping
from deepaction.training.hard_cases import FAULTS, HardCases
from deepaction.training.patient import Patient
from deepaction.training.segment_recipe import Augmentation
from deepaction.training.shape_model import fit_template
from deepaction.training.truth import truth_of

WINDOW = -125.0, 275.0


@pytest.fixture(scope="module")
def patient():
    scan, mask = bean(0)
    scan.array[:, [0, -1]] = scan.array[:, :, [0, -1]] = 50  # a body wall
    truth = truth_of(mask, np.random.default_rng(1))
    return Patient("p", scan, IntensityNormaliser(WINDOW), {"bean": mask}, {"bean": truth})


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def roi_and_distance(patient):
    around = patient.organ_roi("bean", 3, 100)
    return Roi(around.values.float(), around.ijk_to_ras), around.distance.float()


@pytest.mark.parametrize("fault", FAULTS["CT"])
def test_a_hard_case_differs_from_its_scan_and_keeps_a_true_label(patient, fault):
    changed, label = HardCases(patient, "bean").make({fault}, np.random.default_rng(1))
    assert np.abs(changed.array - patient.scan.array).max() > 10
    growth = np.sign(int(label.array.sum()) - int(patient.masks["bean"].array.sum()))
    assert growth == {"bulging_tumours": 1, "resections": -1}.get(fault, 0)


@pytest.mark.parametrize(("hu", "left_out"), [(-850, {"unenhanced", "organ_contrast"}), (100, set())])
def test_a_lung_gets_no_fault_that_would_turn_it_into_soft_tissue(patient, monkeypatch, hu, left_out):
    scan = replace(patient.scan, array=np.where(patient.masks["bean"].array, hu, patient.scan.array))
    cases, rng, drawn = HardCases(replace(patient, scan=scan), "bean"), np.random.default_rng(0), set()
    monkeypatch.setattr(cases, "make", lambda faults, *_, **__: drawn.update(faults))
    for _ in range(50):
        cases.at_random(rng)
    assert drawn == set(FAULTS["CT"]) - left_out


@pytest.mark.parametrize("seed", range(4))
def test_a_distortion_and_its_inverse_agree(seed):
    rng, points = np.random.default_rng(seed), tensor(ellipsoid((100, 80, 70)).vertices)
    distortion = Distortion.random(rng, torch.tensor([5.0, 6, 7]), Augmentation()).with_lobe(points, rng)
    assert (distortion.to_scan(distortion.from_scan(points)) - points).abs().max() < 0.1


@pytest.mark.parametrize("kind", [Reshaping.bulging_tumour, Reshaping.resection])
def test_a_reshaped_organs_surface_points_distances_and_mesh_agree(patient, kind):
    before, rng = patient.truths["bean"], np.random.default_rng(2)
    fit = fit_template(tensor(ellipsoid(30).vertices), before, 3, polish_steps=20)
    for _ in range(4):
        change = kind(before, rng)
        after = change.truth(before, rng)
        assert after.distance.interpolate(after.surface).abs().quantile(0.99) < 1.5  # half a voxel
        assert after.distance.interpolate(change.moved(fit, after, 3)).abs().mean() < 1


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, -1, 0), (0, 0, -1)])
def test_a_mass_that_reaches_beyond_the_distance_map_has_true_distances(patient, direction):
    before, outward = patient.truths["bean"], tensor(direction)
    centre = before.surface[(before.surface @ outward).argmax()] + 30 * outward
    after = Reshaping(centre[None], tensor([55]), True).truth(before, np.random.default_rng(0))
    assert after.distance.interpolate(after.surface).abs().quantile(0.99) < 1.5
    assert after.distance.interpolate((centre + 70 * outward)[None]) > 0


def test_fluid_touches_the_organ_and_leaves_it_as_it_was(patient):
    (roi, distance), rng = roi_and_distance(patient), np.random.default_rng(0)
    amount = Augmentation(**{field.name: float(field.name == "fluid") for field in fields(Augmentation)})
    for _ in range(6):
        values = vary_organ(roi, distance, rng, amount).values
        assert (values - roi.values)[distance < -7].abs().max() < 2
        assert (values[(distance > 2) & (distance < 6)] > -25).float().mean() > 0.1


def test_clusters_find_the_tissues():
    values = np.random.default_rng(0).normal([40, 110, 200], 5, (500, 3)).ravel()
    assert cluster_centres(values, 3) == pytest.approx([40, 110, 200], abs=1)


def test_a_synthetic_mri_has_fat_brighter_or_darker_than_the_organ_and_at_times_a_dark_rim(patient):
    (roi, distance), rng = roi_and_distance(patient), np.random.default_rng(0)
    normaliser, none = IntensityNormaliser(WINDOW, WINDOW[0], 176.0), torch.zeros(distance.shape, dtype=torch.uint8)
    levels = []
    for _ in range(30):
        values = synthetic_mri(roi, distance, none, normaliser, rng).values
        assert values.min() >= WINDOW[0] and values.max() <= WINDOW[1]
        parts = distance < -8, distance.abs() < 2.5, (distance > 8) & (distance < 14)
        levels.append([values[part].mean() for part in parts])
    organ, rim, fat = np.transpose(levels)
    assert (fat > organ + 20).sum() > 5 and (fat < organ - 20).sum() > 5
    assert 0 < (rim < np.minimum(organ, fat) - 20).sum() < 20
