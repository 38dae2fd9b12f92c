"""The model format: a NumPy .npz archive of arrays and one JSON header. Nothing in it is executed."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deepaction.errors import InputError
from deepaction.files.output import PathLike, whole_file

FORMAT_VERSION = 1
SHIPPED_MODELS = Path(__file__).parents[1] / "models"
DEFAULT_SEGMENTATION_MODEL = SHIPPED_MODELS / "ct_liver.npz"
CT_MODELS = {"liver": "ct_liver"} | dict.fromkeys(("spleen", "right_kidney", "left_kidney"), "ct_spleen_kidneys")
MULTI_MODAL_MODEL = "multimodal"


def model_path(model: PathLike) -> Path:
    """A shipped model's name stands for its file."""
    shipped = {path.stem: path for path in SHIPPED_MODELS.glob("*.npz")}
    return shipped.get(model, Path(model)) if isinstance(model, str) else Path(model)


def write_model(path: PathLike, task: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, "task": task, **header}, indent=1)
    entries: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    with whole_file(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **entries)


def read_model(path: PathLike, task: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a model made for `task`."""
    if not Path(path).is_file():
        raise InputError(f"Cannot read the model {path}: there is no such file.")
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        newer, its_task = header["format_version"] > FORMAT_VERSION, header["task"]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read the model {path}: it is damaged or not a DeepAction model.") from error
    if newer:
        raise InputError(f"The model {path} has the newer format {header['format_version']}: update DeepAction.")
    if its_task != task:
        raise InputError(f"The model {path} is made to {its_task}, not to {task}.")
    return header, arrays
