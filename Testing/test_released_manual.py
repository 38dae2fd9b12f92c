"""What the manual of version 0.1.0 shows still works."""

import os
import re
import shlex
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from batch.generated import small_scan, write_series
from phantom.generated import phantom

import deepaction
from deepaction.cli import main
from deepaction.files.images import write_image
from deepaction.files.landmarks import Landmarks, write_landmarks
from deepaction.training.recipe import load_recipe

MANUAL = Path(__file__).with_name("manual_0.1.0.txt").read_text()
PAGES = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", MANUAL, re.MULTILINE | re.DOTALL))
COMMANDS = [shlex.split(line, comments=True)[1:] for line in MANUAL.splitlines() if line.startswith("deepaction ")]
# These need a cluster, a data set or a trained model. Other tests run their like on small ones.
TOO_COSTLY = {"train", "evaluate", "--scheduler", "stomach.npz"}
# The attributes that each page's tables and text name, on its snippets' variables.
ATTRIBUTES = {
    "usage": """result.not_found result.model_name result.modality result.notices liver.mesh.vertices liver.mesh.faces
        liver.mask liver.mean_intensity liver.expected_surface_error_mm liver.expected_dice liver.expected_error_mm
        liver.least_certain liver.steps liver.end_reason episode.agent.template episode.unpin episode.settings.beta
        episode.settings.q_min episode.settings.t_max""",
    "brain-shift": """result.shift_mm result.expected_error_mm result.extrapolated result.transform result.rigid
        result.displacement_field result.warped_mri result.warp.to_ultrasound result.warp.to_mri result.confidence
        result.steps""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pair):
    """The files that the manual's examples read."""
    folder = tmp_path_factory.mktemp("manual")
    labels = replace(phantom(), array=np.choose(phantom().array.clip(max=5), [0, 6, 1, 2, 3, 7]).astype(np.uint8))
    images = dict.fromkeys(("ct", "scan", "scans/ct"), small_scan()) | dict.fromkeys(("phantom", "density"), labels)
    for name, volume in (images | {"t1": pair.mri, "sweep": pair.ultrasound}).items():
        write_image(volume.to_image(), folder / f"{name}.nii.gz")
    write_series(folder / "study/portal", small_scan())
    write_series(folder / "mri_folder", small_scan("MR"), Modality="MR")
    write_landmarks(folder / "planned.mrk.json", Landmarks(pair.mri_points, [""] * len(pair.mri_points)))
    return folder


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_python_snippets_run(page, folder, pair, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setitem(vars(deepaction), "sample_pair", lambda: pair)  # the same, made once
    names = {"deepaction": deepaction}
    for snippet in re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL):
        exec(snippet, names)
    for variable, attribute in (one.split(".", 1) for one in ATTRIBUTES.get(page, "").split()):
        attrgetter(attribute)(names[variable])


@pytest.mark.parametrize("command", [one for one in COMMANDS if not TOO_COSTLY & {*one}], ids=" ".join)
def test_the_commands_write_their_outputs(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path(command[command.index("-o") + 1]).unlink(missing_ok=True)  # a snippet may have written it
    assert main(command) == 0
    assert all(os.path.exists(word) for word in command if "." in word or word == "results")


@pytest.mark.parametrize("command", [one for one in COMMANDS if TOO_COSTLY & {*one}], ids=" ".join)
def test_the_costly_commands_are_accepted(command, monkeypatch):
    accepted = []
    monkeypatch.setattr(f"deepaction.cli.{command[0]}.run", accepted.append)
    assert main(command) == 0 and len(accepted) == 1


@pytest.mark.parametrize("name", ["ct_liver", "new_organ", "brain_shift", "brain_shift_resect"])
def test_the_recipes_are_still_shipped(name):
    assert load_recipe(name)["task"] in ("segment", "register")
