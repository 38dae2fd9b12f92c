"""A torch that is missing, half installed or not yet usable."""

import builtins
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder

import pytest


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


@pytest.mark.parametrize(("answer", "count"), [("OK", 1), ("Cancel", 0)])
def test_missing_torch_is_installed_after_asking(user, installs, monkeypatch, answer, count):
    installer = types.SimpleNamespace(installTorch=lambda askConfirmation, torchVersionRequirement: installs.append(1))
    with user.answering("OK") as messages:
        user.click("Segment liver")
    assert len(messages) == 1 and "Extensions Manager" in messages[0]

    monkeypatch.setitem(sys.modules, "PyTorchUtils", types.SimpleNamespace(PyTorchUtilsLogic=lambda: installer))
    with user.answering(answer) as messages:
        user.click("Segment liver")
    assert len(messages) == 1 and len(installs) == count
    assert bool(user.reads("Result")) == bool(count)


def test_a_torch_that_cannot_use_numpy_asks_for_a_restart(user, torch_without_numpy):
    with user.answering("OK") as messages:
        user.click("Segment liver")
    assert len(messages) == 1 and messages[0].startswith("Restart Slicer")


@pytest.mark.parametrize("error", [ImportError("No module named 'sympy'"), OSError("Error loading c10.dll")])
def test_a_torch_that_cannot_be_loaded_says_how_to_install_it_again(user, monkeypatch, error):
    real = builtins.__import__

    def refuse_torch(name, *arguments, **keywords):
        if name == "torch":
            raise error
        return real(name, *arguments, **keywords)

    monkeypatch.setattr(builtins, "__import__", refuse_torch)
    with user.answering("OK") as messages:
        user.click("Segment liver")
    assert len(messages) == 1 and str(error) in messages[0] and "PyTorch Util" in messages[0]
