"""The two ways to install: the tree that CMake lays out, and a checkout added to Slicer's module paths."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from host import REPOSITORY

# Runs in a new process, where nothing but the module's own folder leads to the engine.
START_AND_SEGMENT = """
import json, sys
testing, entry = sys.argv[1:]
sys.path = [testing, *(folder for folder in sys.path if folder != {repository!r})]
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import host
application = host.start()
application.load_module(entry)
at_start = [name for name in ("torch", "SimpleITK", "scipy") if name in sys.modules]

from host.user import User
import SampleData
source = SampleData.SampleDataLogic.sources["DeepActionDemoCT"]
source.download(source)
module, user = application.open_module("DeepActionSeg"), User(application)
user.settle()
opened_without_torch = "torch" not in sys.modules
with user.answering("OK"):
    user.click("Segment liver")
files = [each.__file__ for name, each in sys.modules.items() if name.lower().startswith("deepaction")]
extras = [name for name in ("matplotlib", "nibabel", "yaml", "deepaction.training") if name in sys.modules]
print(json.dumps([at_start, opened_without_torch, user.reads("Result"), files, extras]))
"""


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
def tree(request):
    """The folder that the module lies in, and the one that all its code must come from."""
    if request.param == "checkout":
        return REPOSITORY / "DeepActionSeg", REPOSITORY
    return (request.getfixturevalue("build") / "installed" / "qt-scripted-modules",) * 2


def test_the_module_starts_lightly_and_segments(started_application, tree, engine_result, tmp_path):
    folder, root = tree
    assert all(script.stem.startswith("DeepAction") for script in folder.glob("*.py"))  # each is taken for a module
    code = START_AND_SEGMENT.format(repository=str(REPOSITORY))
    command = [sys.executable, "-c", code, REPOSITORY / "Testing", folder / "DeepActionSeg.py"]
    output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    at_start, opened_without_torch, result, files, extras = json.loads(output.splitlines()[-1])
    assert at_start == [] and opened_without_torch
    assert result.startswith(f"Liver: {engine_result.volume_ml:.0f} ml")
    assert all(Path(file).is_relative_to(root) for file in files)
    assert extras == [], "Slicer does not bundle these"


def test_drag_and_drop_installation_can_recognise_the_module():
    assert "class DeepActionSeg(ScriptedLoadableModule)" in (REPOSITORY / "DeepActionSeg/DeepActionSeg.py").read_text()


def test_the_catalog_entry_agrees_with_cmake(build):
    entry = json.loads((REPOSITORY / "DeepAction.json").read_text())
    assert {"$schema", "category", "scm_url"} <= entry.keys()
    assert entry["build_dependencies"] == (build / "depends.txt").read_text().split(";")
    assert (build / "installed/qt-scripted-modules/Resources/Icons/DeepActionSeg.png").is_file()
