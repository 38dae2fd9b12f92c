"""What the modules run on when torch is missing, broken, or without a GPU."""

import sys
import types
from importlib.machinery import ModuleSpec, PathFinder

import pytest
import torch
from slicer_modules import scenes

from deepaction.backend import choice


@pytest.fixture(params=["no folder", "an empty folder"])
def installs(request, application, monkeypatch, tmp_path):
    """torch is missing until this list has an entry."""
    from deepaction.slicer_support import torch_setup

    calls, installed = [], ModuleSpec("torch", None, origin="torch/__init__.py")
    if request.param == "an empty folder":
        (tmp_path / "torch").mkdir()
    missing = PathFinder.find_spec("torch", [str(tmp_path)])
    monkeypatch.setattr(torch_setup, "find_spec", lambda _name: installed if calls else missing)
    return calls


def device_given_to_the_engine(module):
    return module.logic.runner.call(lambda device, on_progress: device)


def test_torch_is_offered_under_advanced_and_installed_after_asking(installs, user, module, monkeypatch):
    assert device_given_to_the_engine(module) == "numpy" and user.reads("Device") == "Runs with numpy, on the CPU."
    user.click("Advanced")
    user.choose("Device choice", "GPU")
    assert user.reads("Device").endswith("A GPU needs torch, which is not installed.")
    with user.answering("OK") as messages:
        user.click("Install torch")
    assert len(messages) == 1 and "Extensions Manager" in messages[0]

    installer = types.SimpleNamespace(installTorch=lambda askConfirmation, torchVersionRequirement: installs.append(1))
    monkeypatch.setitem(sys.modules, "PyTorchUtils", types.SimpleNamespace(PyTorchUtilsLogic=lambda: installer))
    for answer, count in ("Cancel", 0), ("OK", 1):
        with user.answering(answer) as messages:
            user.click("Install torch")
        assert len(messages) == 1 and len(installs) == count
    assert not user.find("Install torch").isVisible() and user.reads("Device").startswith("Runs with torch")
    assert device_given_to_the_engine(module) != "numpy"


def test_a_torch_that_cannot_use_numpy_gives_way_to_numpy_and_the_panel_says_so(user, monkeypatch):
    """As on an Intel Mac, where installing torch replaces the numpy that Slicer has already loaded."""

    def refuse(*_arguments, **_keywords):
        raise RuntimeError("Numpy is not available")

    monkeypatch.setattr(torch, "from_numpy", refuse)
    monkeypatch.setattr(choice, "_torch", choice._torch.__wrapped__)  # as in a new process
    user.click("Segment liver")
    text = user.reads("Device")
    assert text.startswith("Runs with numpy") and "Numpy is not available" in text and "Restart Slicer" in text
    assert "Liver" in scenes.rows(user)


def test_the_device_can_be_chosen_and_a_missing_gpu_is_named(user, module, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    user.click("Advanced")
    user.choose("Device choice", "CPU, without torch")
    assert device_given_to_the_engine(module) == "numpy"
    user.choose("Device choice", "GPU")
    assert device_given_to_the_engine(module) == "cpu"
    assert module.logic.runner.device_text == "Runs with torch, on the CPU. Torch finds no GPU."
