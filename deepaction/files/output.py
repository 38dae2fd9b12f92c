"""Outputs appear whole or not at all, and never replace an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from deepaction.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name; what is written there moves to `path` if the block succeeds."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".deepaction-", dir=path.parent) as folder:
            yield Path(folder) / path.name
            for written in Path(folder).iterdir():  # a detached header comes with its data file
                written.replace(path.with_name(written.name))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work is done, an output that is a folder, an input or another output."""
    sources = [Path(path) for path in inputs if path and Path(path).exists()]
    seen = set()
    for path in (Path(path) for path in outputs if path):
        if path.is_dir():
            raise InputError(f"The output {path} is a folder: give a file name.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise InputError(f"The output {path} is also an input: choose another name.")
        if path.resolve() in seen:
            raise InputError(f"Two outputs are both named {path}: give each its own name.")
        seen.add(path.resolve())
