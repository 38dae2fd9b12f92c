import csv
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from engine.shapes import ellipsoid, on_grid

import deepaction
from deepaction import InputError, Volume
from deepaction.agent.block import CPU
from deepaction.agent.model import load_model
from deepaction.agent.networks import Value
from deepaction.agent.preprocessing import Greys
from deepaction.cli import main
from deepaction.files.images import write_image
from deepaction.files.model_file import read_model
from deepaction.geometry.icosphere import icosphere
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.geometry.transform import affine
from deepaction.schema import build
from deepaction.training import run
from deepaction.training.ddpg import Experience, value_loss
from deepaction.training.distortion import Distortion
from deepaction.training.hard_cases import FAULTS, HardCases
from deepaction.training.patient import Patient
from deepaction.training.recipe import load_recipe
from deepaction.training.segment_recipe import Augmentation, SegmentRecipe
from deepaction.training.segment_training import train_segmentation
from deepaction.training.shape_model import build_shape_model, fit_template
from deepaction.training.truth import truth_of
from experiments.agents import Laboratory, agent_dice

SHIPPED = ["ct_liver", "ct_spleen_kidneys", "multimodal"]
GRID = Volume(np.zeros((36, 44, 48)), affine(np.diag([3, 3, 4]), (-70, -65, -70)))
RECIPE = """
task = "segment"
organs = ["bean"]
window = [-125, 275]
validation = ["p3"]
template_rounds = 1
calibration_cases = 3
labels = { bean = [5] }
settings = { beta = 8, q_min = 0.02, t_max = 10 }
locator = { steps = 60, network = { width = 32, blocks = 1 } }
inspector = { steps = 10, scans = 4 }

[[levels]]
network = { subdivisions = 2, voxel_mm = 3, profile_mm = [-30, -15, -8, -4, 0, 4, 8, 15, 30], width = 24, blocks = 1, handover = 0.8 }
actor = { steps = 120, learning_rate = 0.01, correspondence = 0.1 }
value = { steps = 60 }

[[levels]]
network = { subdivisions = 3, voxel_mm = 3, profile_mm = [-8, -4, -2, 0, 2, 4, 8], width = 16, blocks = 1 }
actor = { steps = 30, batch = 2, episode_steps = 2 }
value = { steps = 30 }
"""  # noqa: E501


def bean(seed):
    """A scan of a bright ellipsoid, and its mask."""
    rng = np.random.default_rng(seed)
    mask = on_grid(rasterise(ellipsoid(rng.uniform(0.85, 1.15, 3) * (40, 30, 25), rng.normal(0, 5, 3)), GRID), GRID)
    return Volume(
        (mask.array * 200.0 - 80 + rng.normal(0, 8, mask.array.shape)).astype(np.int16), GRID.ijk_to_ras
    ), mask


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("beans")
    for seed in range(4):
        scan, mask = bean(seed)
        write_image(scan.to_image(), folder / "imagesTr" / f"p{seed}_0000.nii.gz")
        write_image((mask.to_image() * 5), folder / "labelsTr" / f"p{seed}.nii.gz")
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def shortened(recipe, steps):
    recipe.update(organs=["bean"], labels={"bean": [5]}, template_rounds=1, calibration_cases=2)
    recipe["inspector"] = {"steps": steps, "scans": 2, "removable": ["bean"]}
    for stage in (
        recipe["locator"],
        *(table for level in recipe["levels"] for name, table in level.items() if name != "network"),
    ):
        stage["steps"] = steps
    return build(SegmentRecipe, recipe)


def test_a_new_organ_is_learnt_from_a_recipe_and_labels(data, tmp_path):
    model = tmp_path / "bean.npz"
    assert main(["train", str(data / "recipe.toml"), "--data", str(data), "-o", str(model)]) == 0
    scan, mask = bean(99)
    episode = deepaction.segmentation_episode(scan, "bean", model=model)
    start = episode.place((-14, 12, -12)).mesh
    episode.run()
    result = deepaction.Segmentation.from_episodes([episode]).organs["bean"]
    assert dice(rasterise(start, scan), mask) < 70
    assert dice(result.mask, mask) > 90
    assert result.label == 5

    assert episode.agent.model.card["training_patients"] == ["p0", "p1", "p2"]
    with (tmp_path / "bean.checkpoints" / "curve.csv").open() as file:
        stages = [row["stage"] for row in csv.DictReader(file)]
    assert stages == ["level 1 actor", "level 1 value", "level 2 actor", "level 2 value", "locator", "inspector"]


def test_an_interrupted_run_resumes_to_the_very_same_model(data, tmp_path, monkeypatch):
    recipe = shortened(load_recipe(data / "recipe.toml"), 6)
    monkeypatch.setattr(run, "_STEPS_PER_CHECKPOINT", 3)
    train_segmentation(recipe, [data], tmp_path / "whole.npz", "cpu")

    descend, calls = run._descend, []

    def interrupted_twice(*arguments):
        calls.append(None)
        if len(calls) in (5, 19):
            raise KeyboardInterrupt
        return descend(*arguments)

    monkeypatch.setattr(run, "_descend", interrupted_twice)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train_segmentation(recipe, [data], tmp_path / "resumed.npz", "cpu")
    train_segmentation(recipe, [data], tmp_path / "resumed.npz", "cpu")
    whole, resumed = (read_model(tmp_path / name, "segment")[1] for name in ("whole.npz", "resumed.npz"))
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)
    assert len(calls) <= 6 * 6 + 2 * 3


@pytest.mark.parametrize("name", [*SHIPPED, "paper_ct_liver"])
def test_the_shipped_recipes_train(data, tmp_path, name):
    model = train_segmentation(shortened(load_recipe(name), 3), [data], tmp_path / "model.npz", "cpu")
    assert all(level.actor.head.weight.abs().max() > 0 for level in model.levels)  # it starts at zero
    assert all(weights.isfinite().all() for weights in model.parameters())


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_carries_its_recipe_and_its_terms(name):
    card = load_model(name, CPU).card
    assert build(SegmentRecipe, card["recipe"]) == build(SegmentRecipe, load_recipe(name))
    assert ("CC BY-NC-SA" in " ".join(card["data_sets"])) == (name == "multimodal")


def test_an_mri_needs_a_recipe_that_normalises(data, tmp_path):
    scan, mask = bean(7)
    write_image(Volume(5 * (scan.array + 200), scan.ijk_to_ras).to_image(), tmp_path / "mr/images/m.nii.gz")
    write_image(mask.to_image() * 5, tmp_path / "mr/labels/m.nii.gz")
    recipe, folders = shortened(load_recipe(data / "recipe.toml"), 2), [data, tmp_path / "mr"]
    with pytest.raises(InputError, match="m is not a CT"):
        train_segmentation(recipe, folders, tmp_path / "m.npz")
    model = train_segmentation(replace(recipe, preprocessing="laplacian"), folders, tmp_path / "m.npz", "cpu")
    assert model.card["training_patients"] == ["p0", "p1", "p2", "m"]
    assert load_model(tmp_path / "m.npz", CPU).spec.modalities == ("CT", "MR")


def test_two_processes_train_one_model(data, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # rounding depends on it
    (tmp_path / "recipe.toml").write_text(re.sub(r"\bsteps = \d+", "steps = 4", RECIPE))
    arguments = ["train", str(tmp_path / "recipe.toml"), "--data", str(data), "--device", "cpu", "-o"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    subprocess.run([*torchrun, "-m", "deepaction", *arguments, tmp_path / "two.npz"], check=True)
    subprocess.run([sys.executable, "-m", "deepaction", *arguments, tmp_path / "one.npz"], check=True)
    one, two = (read_model(tmp_path / name, "segment")[1] for name in ("one.npz", "two.npz"))
    assert np.array_equal(one["templates"], two["templates"])
    heads = [arrays["levels.0.actor.head.weight"].ravel().astype(float) for arrays in (one, two)]
    assert 0.3 < np.corrcoef(heads)[0, 1] < 0.999  # the second process's lessons count too


@pytest.mark.parametrize("fault", FAULTS["CT"])
def test_a_hard_case_differs_from_its_scan_and_keeps_a_true_label(fault):
    (scan, mask), rng = bean(0), np.random.default_rng(1)
    patient = Patient("p", scan, Greys((-125, 275)), {"bean": mask}, {"bean": truth_of(mask, rng)})
    changed, label = HardCases(patient, "bean").make({fault}, rng)
    assert np.abs(changed.array - scan.array).max() > 10
    growth = np.sign(int(label.array.sum()) - int(mask.array.sum()))
    assert growth == {"bulging_tumours": 1, "resections": -1}.get(fault, 0)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("template_rounds", "template_round", "unknown entry 'template_round'"),
        ("steps = 120", 'steps = "many"', "levels 1, actor, steps: expected a whole number, got 'many'"),
        ("steps = 120, ", "", "'steps' is missing"),
        ("[-125, 275]", "[275, -125]", "low to high"),
        ("batch = 2", "batch = 0", "must be above 0"),
        ("[5]", "[6]", "No training scan"),
        ('task = "segment"', "task = ", "Cannot read the recipe"),
    ],
)
def test_a_faulty_recipe_is_refused_by_name(data, tmp_path, capsys, old, new, complaint):
    (tmp_path / "recipe.toml").write_text(RECIPE.replace(old, new))
    assert main(["train", str(tmp_path / "recipe.toml"), "--data", str(data), "-o", str(tmp_path / "m.npz")]) == 2
    assert complaint in capsys.readouterr().err


def test_labels_on_another_grid_are_refused(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    write_image(bean(0)[1].to_image()[:, ::-1], tmp_path / "data/labelsTr/p0.nii.gz")
    with pytest.raises(InputError, match="not on the same grid"):
        train_segmentation(shortened(load_recipe("ct_liver"), 1), [tmp_path / "data"], tmp_path / "m.npz")


def test_the_template_is_the_mean_shape_and_fits_a_new_one():
    truths = [truth_of(bean(seed)[1], np.random.default_rng(0)) for seed in range(5)]
    shape = build_shape_model(truths[:4], 3, rounds=2, most=4)
    assert shape.template.amax(0).numpy() == pytest.approx((40, 30, 25), rel=0.15)
    fit = Mesh(fit_template(shape.template, truths[4], 3).numpy(), icosphere(3).faces)
    assert dice(rasterise(fit, GRID), bean(4)[1]) > 97


def test_the_edge_of_a_scan_is_no_boundary():
    mask = bean(0)[1]
    half = mask.crop(np.zeros(3, int), np.array([48, 44, 19]))
    truth = truth_of(half, np.random.default_rng(0))
    assert truth.is_cut
    assert truth.distance.interpolate(torch.tensor([0.0, 0, 3])) < -10


@pytest.mark.parametrize("seed", range(4))
def test_a_distortion_and_its_inverse_agree(seed):
    rng, points = np.random.default_rng(seed), torch.tensor(ellipsoid((100, 80, 70)).vertices).float()
    distortion = Distortion.random(rng, torch.tensor([5.0, 6, 7]), Augmentation()).with_lobe(points, rng)
    assert (distortion.to_scan(distortion.from_scan(points)) - points).abs().max() < 0.1


def test_the_q_target_is_bounded_by_the_distance_left():
    value, taken, following = Value(), torch.rand(1, 10, 12), torch.rand(1, 4, 10, 12)

    def loss(reward):
        return value_loss(
            value, value, Experience(taken, torch.tensor([reward]), following, *torch.tensor([[30], [5]])), 0.4
        )

    assert loss(1.0) < loss(20.0) == loss(25.0)


def test_an_experiment_scores_on_patients_that_it_did_not_learn_from_and_trains_once(data, tmp_path):
    laboratory = Laboratory(data, tmp_path)
    assert sorted(name for fold in laboratory.folds for name in fold) == ["p0", "p1", "p2", "p3"]
    recipe = replace(
        shortened(load_recipe("ct_liver_quick"), 2), organs=("liver",), labels={"liver": (5,), "bean": (5,)}
    )
    first, again = (laboratory.train(recipe, laboratory.folds[0]) for _ in range(2))
    assert [[one.name for one in group] for group in (first.patients, first.held_out)] == [["p1", "p2"], ["p0", "p3"]]
    assert again.minutes == first.minutes > 0
    assert agent_dice(again).tolist() == agent_dice(first).tolist()
