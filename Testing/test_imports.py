"""Imports point one way: each folder uses only those before it."""

import re
from pathlib import Path

import deepaction

ORDER = ["geometry", "files", "backend", "segmentation", "registration", "phantom", "batch", "training", "cli"]


def test_no_folder_imports_a_later_one():
    root = Path(deepaction.__file__).parent
    wrong = [
        f"{path.relative_to(root)} imports {used}"
        for number, folder in enumerate(ORDER)
        for path in (root / folder).rglob("*.py")
        for used in re.findall(r"from deepaction\.(\w+)", path.read_text(encoding="utf-8"))
        if used in [*ORDER[number + 1 :], "slicer_support"]
    ]
    assert wrong == []
