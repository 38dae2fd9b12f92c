"""Networks from a model file, read once for as long as the file stays the same."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from deepaction.errors import InputError
from deepaction.files.model_file import read_model
from deepaction.files.output import PathLike
from deepaction.schema import build

SpecT = TypeVar("SpecT")
ModelT = TypeVar("ModelT", bound=torch.nn.Module)


def load_stored(
    path: PathLike, task: str, spec_type: type[SpecT], make: Callable[[SpecT], ModelT], device: torch.device
) -> ModelT:
    """`spec_type` is the dataclass that the file's header holds."""
    path = Path(path).absolute()
    types: tuple[Any, Any] = spec_type, make
    return _load(path, path.stat().st_mtime_ns if path.exists() else None, task, types, device)


@lru_cache(maxsize=8)
def _load(path: Path, modified: int | None, task: str, types: tuple[Any, Any], device: torch.device) -> Any:
    (header, arrays), (spec_type, make) = read_model(path, task), types
    spec = build(
        spec_type, {key: header[key] for key in spec_type.__annotations__ if key in header}, f"the model {path}"
    )
    with torch.random.fork_rng(devices=[]):  # making layers draws random numbers, which are the caller's
        model = make(spec)
    try:
        model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise InputError(f"Cannot read the model {path}: its weights do not fit its header.") from error
    model.card = header.get("card", {})
    return model.requires_grad_(False).eval().to(device, torch.float32)
