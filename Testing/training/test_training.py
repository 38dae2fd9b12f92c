import csv
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from geometry.shapes import bean
from scipy import ndimage

import deepaction
from deepaction import InputError, Volume
from deepaction.backend.layers import halved
from deepaction.backend.on_torch import CPU
from deepaction.cli import main
from deepaction.files.images import write_image
from deepaction.files.model_file import read_model
from deepaction.geometry.metrics import dice
from deepaction.geometry.rasterise import rasterise
from deepaction.schema import build
from deepaction.segmentation.model import load_model
from deepaction.segmentation.networks import Level
from deepaction.segmentation.observation import feature_count
from deepaction.segmentation.preprocessing import IntensityNormaliser
from deepaction.training import progress, run
from deepaction.training.detector.samples import DetectorSampleGenerator
from deepaction.training.patient import Patient
from deepaction.training.recipe import load_recipe
from deepaction.training.segment_recipe import SegmentRecipe
from deepaction.training.segment_training import train_segmentation
from experiments.agents import Laboratory, agent_dice

SHIPPED = ["ct_liver", "ct_spleen_kidneys", "ct_lungs", "multimodal"]
RECIPE = """
task = "segment"
organs = ["bean"]
window = [-125, 275]
validation = ["p3"]
template_rounds = 1
calibration_cases = 3
labels = { bean = [5] }
settings = { beta = 8, q_min = 0.02, t_max = 10 }
detector = { steps = 100, batch = 1, learning_rate = 0.01, calibration_samples = 20, network = { width = 8 } }

[[levels]]
network = { subdivisions = 2, voxel_mm = 3, profile_mm = [-30, -15, -8, -4, 0, 4, 8, 15, 30], width = 24, blocks = 1, handover = 0.8 }
actor = { steps = 120, learning_rate = 0.01, correspondence = 0.1 }
value = { steps = 60 }

[[levels]]
network = { subdivisions = 3, voxel_mm = 3, profile_mm = [-8, -4, -2, 0, 2, 4, 8], width = 16, blocks = 1 }
actor = { steps = 30, batch = 2, episode_steps = 2 }
value = { steps = 30 }
"""  # noqa: E501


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
    recipe["detector"] |= {"batch": 1, "removable": ["bean"], "with_masses": ["bean"], "calibration_samples": 3}
    for stage in (
        recipe["detector"],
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
    assert result.label == 7
    assert dice(deepaction.segment(scan, model=model).organs["bean"].mask, mask) > 90

    assert episode.agent.model.card["training_patients"] == ["p0", "p1", "p2"]
    with (tmp_path / "bean.checkpoints" / "curve.csv").open() as file:
        stages = [row["stage"] for row in csv.DictReader(file)]
    assert stages == ["level 1 actor", "level 1 value", "level 2 actor", "level 2 value", "detector"]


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
    assert len(calls) <= 5 * 6 + 2 * 3


def test_ctrl_c_says_how_to_resume(data, tmp_path, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "_descend", interrupt)
    assert main(["train", str(data / "recipe.toml"), "--data", str(data), "-o", str(tmp_path / "m.npz")]) == 130
    assert f"checkpoint in {tmp_path / 'm.checkpoints'}, run the same command" in capsys.readouterr().err


def test_progress_and_the_time_left_show_from_the_first_seconds(monkeypatch, caplog):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with caplog.at_level("INFO", "deepaction"):
        for _ in progress.Progress("detector", 1000).over(range(40)):
            now[0] += 1
    assert caplog.messages == ["detector: 2 of 1000; 17 min left", "detector: 32 of 1000; 16 min left"]


def test_a_model_of_format_1_gets_a_detector_from_its_old_recipe_and_keeps_its_agents(data, tmp_path):
    tables = 'locator = { steps = 2, network = { width = 32 } }\ninspector = { steps = 9, removable = ["bean"] }'
    (tmp_path / "old.toml").write_text(re.sub("detector = .*", tables, RECIPE))
    recipe = build(SegmentRecipe, load_recipe(tmp_path / "old.toml"))
    assert (recipe.detector.steps, recipe.detector.removable) == (2, ("bean",))

    old, recipe = Path(__file__).parents[1] / "format_1_bean.npz", replace(recipe, validation=("none",))
    train_segmentation(recipe, [data], tmp_path / "new.npz", "cpu", agents=old)
    before, after = (read_model(path, "segment")[1] for path in (old, tmp_path / "new.npz"))
    kept = [name for name in after if not name.startswith("detector.")]
    assert "templates" in kept and "detector.stem.weight" in after
    assert all(np.array_equal(before[name], after[name]) for name in kept)
    with pytest.raises(InputError, match="agents to keep differ"):
        train_segmentation(recipe, [data], tmp_path / "new.npz", "cpu", agents="ct_liver")


def test_only_scans_that_are_said_to_lack_an_organ_teach_its_absence(data, tmp_path):
    for name in "without", "unlabelled":
        write_image(bean(5)[0].to_image(), tmp_path / f"other/images/{name}.nii.gz")
        write_image(bean(5)[1].to_image() * 0, tmp_path / f"other/labels/{name}.nii.gz")
    (tmp_path / "other/dataset.json").write_text('{"labels": {"bean": 5}, "absent": {"without": ["bean"]}}')
    recipe = shortened(load_recipe(data / "recipe.toml"), 1)
    recipe = replace(recipe, detector=replace(recipe.detector, held_out=("p0",)))
    card = train_segmentation(recipe, [data, tmp_path / "other"], tmp_path / "m.npz", "cpu").card
    assert card["training_patients"] == ["p0", "p1", "p2"] and card["calibration_patients"] == ["p0"]
    assert card["detector"]["training_patients"] == ["p1", "p2", "without"]


def test_a_detector_sample_has_its_organ_and_axes_where_its_targets_say(data):
    scan, mask = bean(0)
    scan.array[:, :, -6:] = 275  # a wall on the patient's right
    patient, rng = Patient("p", scan, IntensityNormaliser((-125, 275)), {"bean": mask}), np.random.default_rng(0)
    recipe = shortened(load_recipe(data / "recipe.toml"), 1)
    samples = DetectorSampleGenerator(
        replace(recipe, detector=replace(recipe.detector, removable=(), with_masses=(), synthetic_mri=0)), [patient]
    )
    drawn = [samples.draw((56, 68, 88), rng) for _ in range(40)]
    usable = [one for one in drawn if one.organs.sum() > 20 and one.cut == 0]
    assert len(usable) > 20 and any(one.axes[0, 0] < -0.5 for one in usable)
    for one in usable:
        brightness, organ = halved(one.image[None])[0, ..., 0].numpy(), one.organs[..., 0].numpy()
        centre = np.array(ndimage.center_of_mass(organ))
        assert 512 * organ.sum() == pytest.approx(float(one.log_size.exp() ** 3), rel=0.5)
        assert one.to_centre[tuple((centre / 2).astype(int))].norm() < 25
        wall = np.array(ndimage.center_of_mass((brightness > 1) & ~ndimage.binary_dilation(organ > 0.01)))
        towards = (wall - centre)[::-1]
        assert towards @ one.axes[:, 0].numpy() > 0.6 * np.linalg.norm(towards)


@pytest.mark.parametrize("name", [*SHIPPED, "paper_ct_liver"])
def test_the_shipped_recipes_train(data, tmp_path, name):
    recipe = replace(shortened(load_recipe(name), 3), start_from=None)
    model = train_segmentation(recipe, [data], tmp_path / "model.npz", "cpu")
    assert all(level.actor.head.weight.abs().max() > 0 for level in model.levels)  # it starts at zero
    assert all(weights.isfinite().all() for weights in model.parameters())


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_carries_its_recipe_and_its_terms(name):
    card = load_model(name, CPU).card
    assert build(SegmentRecipe, card["recipe"]) == build(SegmentRecipe, load_recipe(name))
    assert ("CC BY-NC-SA" in " ".join(card["data_sets"])) == (name == "multimodal")


def test_a_network_that_gains_prompts_acts_as_before_until_it_is_trained():
    spec = load_model("ct_liver", CPU).spec.levels[1]
    earlier, network = (Level(replace(spec, prompts=prompts), 1).initialise() for prompts in (False, True))
    run.copy_matching_weights(network, earlier)
    features, organs = torch.randn(2562, 1, feature_count(network.spec)), torch.tensor([0])
    before = earlier.actor.trunk(features[..., : feature_count(earlier.spec)], organs)
    assert torch.allclose(network.actor.trunk(features, organs), before, atol=1e-4)


def test_an_mri_needs_a_recipe_that_normalises(data, tmp_path):
    scan, mask = bean(7)
    write_image(Volume(5 * (scan.array + 200), scan.ijk_to_ras).to_image(), tmp_path / "mr/images/m.nii.gz")
    write_image(mask.to_image() * 5, tmp_path / "mr/labels/m.nii.gz")
    recipe, folders = shortened(load_recipe(data / "recipe.toml"), 2), [data, tmp_path / "mr"]
    with pytest.raises(InputError, match="m is not a CT"):
        train_segmentation(recipe, folders, tmp_path / "m.npz")
    model = train_segmentation(replace(recipe, preprocessing="laplacian"), folders, tmp_path / "m.npz", "cpu")
    assert model.card["training_patients"] == ["p0", "p1", "p2", "m"]
    card = train_segmentation(replace(recipe, emphasis={"m": 0}), folders, tmp_path / "ct.npz", "cpu").card
    assert "m" in card["detector"]["training_patients"] and "m" not in card["training_patients"]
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
    assert 0.3 < np.corrcoef(heads)[0, 1] < 0.999  # the second process's samples count too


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
