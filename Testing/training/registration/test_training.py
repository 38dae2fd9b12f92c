import os
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

import deepaction
from deepaction.cli import main
from deepaction.files.resect import find_pairs
from deepaction.geometry.transform import transform_points
from deepaction.registration.model import load_shift_model
from deepaction.registration.simulation.anatomy import generated_head
from deepaction.registration.simulation.rng import Rng
from deepaction.training.recipe import load_recipe
from deepaction.training.registration.descriptors import align_real, augmented

RECIPE = """task = "register"
validation_pairs = 2
{}
settings = {{beta = 1, q_min = 0.05, t_max = 3}}
descriptors = {{steps = 3, learning_rate = 0.0001, pairs = 2}}
actor = {{steps = 3, learning_rate = 0.0001, pairs = 1}}
"""


@pytest.fixture(scope="module")
def resect(tmp_path_factory, pair):
    """The sample's surroundings as four patients in RESECT's layout; two are its mirror image."""
    folder = tmp_path_factory.mktemp("RESECT")
    middle = transform_points(pair.mri.ras_to_ijk, pair.mri_points.mean(0)).astype(int)
    mri = pair.mri.crop(np.maximum(middle - 28, 0), middle + 28)
    middle = transform_points(pair.ultrasound.ras_to_ijk, pair.ultrasound_points.mean(0)).astype(int)
    sweep = pair.ultrasound.crop(np.maximum(middle - 22, 0), middle + 22)
    for case, front in (("Case1", 1), ("Case2", 1), ("Case12", -1), ("Case13", -1)):
        flip = np.diag([1.0, front, 1, 1])
        points = [transform_points(flip, side) for side in (pair.mri_points, pair.ultrasound_points)]
        rows = "\n".join(" ".join(map(str, row)) + ' ""' for row in np.hstack(points))
        for part in ("MRI", "US", "Landmarks"):
            (folder / "NIFTI" / case / part).mkdir(parents=True)
        for image, name in ((mri, f"MRI/{case}-T1"), (sweep, f"US/{case}-US-before")):
            flipped = deepaction.Volume(image.array, flip @ image.ijk_to_ras)
            sitk.WriteImage(flipped.to_image(), folder / f"NIFTI/{case}/{name}.nii.gz")
        (folder / f"NIFTI/{case}/US/{case}-US-after.nii.gz").touch()
        tag = f"MNI Tag Point File\nVolumes = 2;\nPoints =\n{rows};\n"
        (folder / f"NIFTI/{case}/Landmarks/{case}-MRI-beforeUS.tag").write_text(tag)
    return folder


@pytest.fixture
def fine_tuning(tmp_path):
    sizes = ", ".join(f"{name} = {value}" for name, value in load_recipe("brain_shift_resect")["sizes"].items())
    (tmp_path / "r.toml").write_text(RECIPE.format(f'start_from = "shipped"\nreal_share = 1\nsizes = {{{sizes}}}'))
    return str(tmp_path / "r.toml")


def test_resects_layout_is_found(resect):
    pairs = find_pairs(resect)
    assert [files.name for files in pairs] == ["case01 t1", "case02 t1", "case12 t1", "case13 t1"]
    assert pairs[2].ultrasound.name == "Case12-US-before.nii.gz"


def test_two_processes_under_torchrun_train_one_model_together(resect, fine_tuning, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    train = ["-m", "deepaction", "train", fine_tuning, "--data", resect, "-o", tmp_path / "m.npz", "--device", "cpu"]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    run = subprocess.run([*torchrun, "--nproc-per-node", "2", *train], env=environment, capture_output=True, text=True)
    assert run.returncode == 0 and run.stderr.count("actor: 3 of 3, loss") == 1, run.stderr
    assert len(load_shift_model(tmp_path / "m.npz", "cpu").card["real_patients"]) == 4


def test_cross_validation_scores_each_patient_with_a_model_that_never_saw_them(resect, fine_tuning, tmp_path, capsys):
    options = ["--folds", "2", "--recipe", fine_tuning, "--models", str(tmp_path), "--device", "cpu"]
    assert main(["evaluate", str(resect), *options]) == 0
    printed = capsys.readouterr().out
    before, after = map(float, next(line for line in printed.splitlines() if "mean of 4" in line).split()[-2:])
    assert after < 2 < before
    assert "trained on" not in printed
    seen = [load_shift_model(tmp_path / f"fold-{n}.npz", "cpu").card["real_patients"] for n in (1, 2)]
    assert seen == [["case02", "case13"], ["case01", "case12"]]


def test_a_model_is_trained_from_label_maps_alone(tmp_path):
    (tmp_path / "label_maps").mkdir()
    head = generated_head(Rng(1)).to_image()
    for name in ("a", "b"):
        sitk.WriteImage(head, tmp_path / "label_maps" / f"{name}.nrrd")
    (tmp_path / "r.toml").write_text(
        RECIPE.format("sizes = {descriptor_width = 4, descriptor_length = 6, actor_width = 4}")
    )
    assert main(["train", str(tmp_path / "r.toml"), "--data", str(tmp_path), "-o", str(tmp_path / "m.npz")]) == 0
    model = load_shift_model(tmp_path / "m.npz", "cpu")
    assert (model.card["training_label_maps"], model.card["validation_label_maps"]) == (["a"], ["b"])
    assert model.spec.calibration.min_peak_margin > 0


def test_an_augmented_crop_knows_where_its_voxels_went(pair):
    aligned = align_real(pair)
    aligned[2] = aligned[0]  # the "sweep" is the MRI itself, so the true match is plain to see
    crops = augmented(aligned, Rng(3))
    ijk = np.argwhere(crops.sweep > 0)[::7, ::-1]
    there = transform_points(crops.sweep_to_mri, ijk).round().astype(int)
    kept = ((there >= 0) & (there < len(crops.mri))).all(1)
    values = np.stack([crops.sweep[tuple(ijk[kept].T[::-1])], crops.mri[tuple(there[kept].T[::-1])]])
    assert np.corrcoef(values[:, values[1] > 0])[0, 1] > 0.85
