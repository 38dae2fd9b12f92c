"""The model format: a NumPy .npz archive of arrays and one JSON header. Nothing in it is executed."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deepaction.errors import InputError
from deepaction.files.output import PathLike, whole_file

FORMAT_VERSION = 2
SHIPPED_MODELS = Path(__file__).parents[1] / "models"
DEFAULT_SEGMENTATION_MODEL = SHIPPED_MODELS / "ct_liver.npz"
DEFAULT_REGISTRATION_MODEL = SHIPPED_MODELS / "brain_shift.npz"
CT_MODELS = {
    "liver": "ct_liver",
    **dict.fromkeys(("spleen", "right_kidney", "left_kidney"), "ct_spleen_kidneys"),
    **dict.fromkeys(("right_lung", "left_lung"), "ct_lungs"),
}
MULTI_MODAL_MODEL = "multimodal"
_MAX_BYTES = 512 << 20


def model_path(model: PathLike) -> Path:
    """The path of a model, which may also be given by a shipped one's name, such as "ct_liver"."""
    shipped = {path.stem: path for path in SHIPPED_MODELS.glob("*.npz")}
    return shipped.get(model, Path(model)) if isinstance(model, str) else Path(model)


def write_model(path: PathLike, task: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write the arrays and a JSON `header`, to which the format's version and the `task` are added."""
    text = json.dumps({"format_version": FORMAT_VERSION, "task": task, **header}, indent=1)
    entries: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    with whole_file(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **entries)


def read_model(path: PathLike, task: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays of a model file. `task` is "segment", "register" or "correct".

    Raises InputError if the file is missing, damaged, of a newer format or made for the other task.
    """
    if not Path(path).is_file():
        raise InputError(f"Cannot read the model {path}: there is no such file.")
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > _MAX_BYTES:
                raise InputError(f"Cannot read the model {path}: it claims more than {_MAX_BYTES >> 20} MB.")
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        newer, its_task = header["format_version"] > FORMAT_VERSION, header["task"]
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, numpy and json have a dozen errors for a damaged file
        # numpy's MemoryError has the shape that the file claims, and only a damaged file claims more than it may hold.
        if isinstance(error, MemoryError) and math.prod(getattr(error, "shape", ())) <= _MAX_BYTES:
            raise
        raise InputError(f"Cannot read the model {path}: it is damaged or not a DeepAction model.") from error
    if newer:
        raise InputError(f"The model {path} has the newer format {header['format_version']}: update DeepAction.")
    if its_task != task:
        raise InputError(f"The model {path} is made to {its_task}, not to {task}.")
    if not all(isinstance(one, np.ndarray) and one.dtype.kind in "biuf" for one in arrays.values()):
        raise InputError(f"Cannot read the model {path}: it is damaged or not a DeepAction model.")
    settings = list(_numbers({key: value for key, value in header.items() if key != "card"}))
    if any(math.isnan(number) for _, number in settings) or not all(np.isfinite(a).all() for a in arrays.values()):
        raise InputError(f"Cannot read the model {path}: some of its numbers are NaN or infinite. Train it again.")
    _require_modest_sizes(path, settings, arrays)
    return header, arrays


def _require_modest_sizes(path: PathLike, settings: list[tuple[str, float]], arrays: dict[str, np.ndarray]) -> None:
    """Networks and meshes are allocated from the header, so refuse sizes that the arrays cannot back."""
    longest = max((length for array in arrays.values() for length in array.shape), default=0)
    limits = {"width": longest, "length": longest, "grids": 32, "blocks": len(arrays), "subdivisions": 6}
    for name, number in settings:
        if isinstance(number, int) and number > limits.get(name.split("_")[-1], math.inf):
            raise InputError(f"Cannot read the model {path}: its weights do not fit its header.")


def _numbers(value: Any, name: str = "") -> Iterator[tuple[str, float]]:
    """Every number in JSON data, with the key that it stands under."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _numbers(item, key)
    elif isinstance(value, int | float):
        yield name, value
