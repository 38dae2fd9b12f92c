"""The two ways to install: the tree that CMake lays out, and a checkout added to Slicer's module paths."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from host import REPOSITORY

# Runs in a new process, where nothing but the module's own folder leads to the engine.
START_AND_CLICK = """
import json, pickle, sys
from pathlib import Path
testing, entry, button = sys.argv[1:]
sys.path = [testing, *(folder for folder in sys.path if folder != {repository!r})]
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import host
application = host.start()
application.load_module(entry)
at_start = [name for name in ("torch", "SimpleITK", "scipy") if name in sys.modules]

from host.user import User
import SampleData, slicer
(source,) = SampleData.SampleDataLogic.sources.values()
if Path("images.pickle").exists():
    for array, ijk_to_ras in pickle.loads(Path("images.pickle").read_bytes()):
        slicer.util.addVolumeFromArray(array, ijk_to_ras)
else:
    source.download(source)
module, user = application.open_module(Path(entry).stem), User(application)
user.settle()
opened_without_torch = "torch" not in sys.modules
with user.answering("OK"):
    user.click(button)
files = [each.__file__ for name, each in sys.modules.items() if name.lower().startswith("deepaction")]
extras = [name for name in ("matplotlib", "nibabel", "yaml", "deepaction.training") if name in sys.modules]
if button == "Segment liver":
    text = user.reads_table("Organs")["Volume ml"][0]
else:
    text = user.reads("Result") + " " + user.reads("Details")
print(json.dumps([at_start, opened_without_torch, text, [*files, source.thumbnail], extras]))
"""
MODULES = "DeepActionSeg", "DeepActionReg"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    if not all(map(shutil.which, ("cmake", "make", "c++"))):
        pytest.skip("needs cmake, make and a C++ compiler")
    folder = tmp_path_factory.mktemp("build")
    macros = REPOSITORY / "Testing" / "host" / "cmake"
    subprocess.run(["cmake", "-S", REPOSITORY, "-B", folder, f"-DSlicer_DIR={macros}"], check=True)
    subprocess.run(["cmake", "--install", folder, "--prefix", folder / "installed"], check=True)
    return folder


@pytest.fixture(params=["installed", "checkout"])
def start_and_click(request, started_application, python_without_torch, tmp_path):
    """Starts a module alone, checks where its code came from, and returns what its panel says after one click."""

    def run(module, button):
        folder, root, python = REPOSITORY / module, REPOSITORY, sys.executable
        if request.param == "installed":
            python = python_without_torch
            folder = root = request.getfixturevalue("build") / "installed" / "qt-scripted-modules"
        assert {script.stem for script in folder.glob("*.py")} <= {*MODULES}  # each is taken for a module
        code = START_AND_CLICK.format(repository=str(REPOSITORY))
        command = [python, "-c", code, REPOSITORY / "Testing", folder / f"{module}.py", button]
        output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
        at_start, opened_without_torch, result, files, extras = json.loads(output.splitlines()[-1])
        assert at_start == [] and opened_without_torch
        assert all(Path(file).is_file() and Path(file).is_relative_to(root) for file in files)
        assert extras == [], "Slicer does not bundle these"
        return result

    return run


def test_the_module_starts_lightly_and_segments(start_and_click, engine_result):
    # numpy and torch may differ by rounding.
    assert float(start_and_click("DeepActionSeg", "Segment liver")) == pytest.approx(engine_result.volume_ml, rel=0.002)


def test_the_module_starts_lightly_and_corrects_brain_shift(start_and_click, pair, tmp_path):
    images = [(image.array, image.ijk_to_ras) for image in (pair.mri, pair.ultrasound)]
    (tmp_path / "images.pickle").write_bytes(pickle.dumps(images))
    text = start_and_click("DeepActionReg", "Correct brain shift")
    assert text.startswith("Error bound (95 %): mean ")
    assert float(re.search(r"mean shift is ([\d.]+) mm", text)[1]) == pytest.approx(
        pair.error_mm(pair.mri_points), abs=2
    )


@pytest.mark.parametrize("module", MODULES)
def test_drag_and_drop_installation_can_recognise_the_module(module):
    assert f"class {module}(ScriptedLoadableModule)" in (REPOSITORY / module / f"{module}.py").read_text()


def test_the_catalog_entry_agrees_with_cmake(build):
    entry = json.loads((REPOSITORY / "DeepAction.json").read_text())
    assert {"$schema", "category", "scm_url"} <= entry.keys()
    assert entry["build_dependencies"] == [] and (build / "depends.txt").read_text() == "NA"
    assert all((build / f"installed/qt-scripted-modules/Resources/Icons/{name}.png").is_file() for name in MODULES)


def test_every_ui_file_is_installed(build):
    sources = [file for folder in ("deepaction", *MODULES) for file in (REPOSITORY / folder).rglob("*.ui")]
    assert sorted(file.name for file in (build / "installed").rglob("*.ui")) == sorted(file.name for file in sources)
