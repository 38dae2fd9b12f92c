"""The refiner's simulated user, its samples and its training."""

import numpy as np
import pytest
from geometry.shapes import bean

from deepaction import Volume
from deepaction.backend import NUMPY
from deepaction.cli import main
from deepaction.files.images import write_image
from deepaction.geometry.transform import affine
from deepaction.schema import build
from deepaction.segmentation.corrections.patch import Patch
from deepaction.segmentation.corrections.refiner import load_refiner
from deepaction.training.corrections.examples import examples_of
from deepaction.training.corrections.samples import Sampler
from deepaction.training.corrections.simulated_user import deepest_errors
from deepaction.training.corrections.training import RefinerRecipe
from deepaction.training.recipe import load_recipe

RECIPE = """
task = "correct"
labels = { bean = [1] }
scans = { "p*" = ["bean"] }
variants = 4
steps = 40
batch = 2
learning_rate = 0.02
network = { width = 8 }
"""


def test_the_user_clicks_the_deepest_error_first_in_millimetres():
    truth = Volume(np.zeros((12, 30, 50), np.uint8), affine(np.diag([1.0, 1.0, 4.0])))
    mask = Volume(truth.array.copy(), truth.ijk_to_ras)
    truth.array[2:5, 2:13, 2:13] = 1  # 11 x 11 x 12 mm is missing
    mask.array[2:9, 20:27, 40:47] = 1  # 7 x 7 x 28 mm is too much
    first, second = deepest_errors(mask, truth, 2)
    assert (first.position.tolist(), first.inside, first.depth_mm) == ([7, 7, 12], True, 6)
    assert (second.inside, second.depth_mm) == (False, 4) and deepest_errors(truth, truth) == []


def test_a_patch_reads_and_returns_a_ramp_in_place():
    k, j, i = np.indices((20, 90, 110), np.float32)
    scan = Volume(i + 2 * j + 5 * k, affine(np.diag([0.7, -0.8, 5.0]), (3, 4, 5)))
    point = np.array([[40.0, -30.0, 50.0]])
    patch, crop = Patch.around(point, scan, 2.0, 16), scan.crop(np.array([45, 35, 8]), np.array([60, 50, 11]))
    assert np.allclose(patch.interpolated(patch.read(scan), crop), crop.in_usual_order().array, atol=0.3)
    assert patch.distances_mm(point)[7:9, 7:9, 7:9] == pytest.approx(3**0.5)


def test_training_teaches_the_refiner_that_a_clicked_voxel_is_wrong(tmp_path):
    scan, mask = bean(0)
    write_image(scan.to_image(), tmp_path / "images" / "p0.nii")
    write_image(mask.to_image(), tmp_path / "labels" / "p0.nii")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    assert main(["train", str(tmp_path / "recipe.toml"), "--data", str(tmp_path), "-o", str(tmp_path / "m.npz")]) == 0
    refiner = load_refiner(NUMPY, tmp_path / "m.npz")
    assert refiner.card["training_patients"] == ["p0"]
    rng = np.random.default_rng(1)
    sampler = Sampler([*examples_of(scan, {"bean": mask}, "CT", 1, rng)], [1])
    samples = [sampler.draw(rng) for _ in range(6)]
    logits = refiner(*(np.stack(part) for part in [*zip(*samples, strict=True)][:2]))
    wrong, changeable = (np.stack([getattr(one, name) for one in samples]) for name in ("wrong", "changeable"))
    assert np.average(logits, weights=wrong) > np.average(logits, weights=changeable - wrong + 1e-6) + 1


def test_the_shipped_refiner_carries_its_recipe_and_its_terms():
    card = load_refiner(NUMPY).card
    assert build(RefinerRecipe, card["recipe"]) == build(RefinerRecipe, load_recipe("refiner"))
    assert "CC BY-NC-SA" in card["chaos"] and not set(card["training_patients"]) & set(card["validation_patients"])
