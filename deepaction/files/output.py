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
    target = Path(os.path.realpath(path))  # a link stays a link
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".deepaction-", dir=target.parent) as folder:
            scratch = Path(folder, Path(path).name)
            yield scratch
            scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work is done, an output that is a folder, an input or another output."""
    sources = [Path(path) for path in inputs if path and os.path.exists(path)]
    seen = set()
    for path in (Path(path) for path in outputs if path):
        if os.path.exists(path) and not path.is_file():
            raise InputError(f"The output {path} is a folder or a device: give a file name.")
        if os.path.exists(path) and any(path.samefile(source) for source in sources):
            raise InputError(f"The output {path} is also an input: choose another name.")
        if os.path.realpath(path) in seen:
            raise InputError(f"Two outputs are both named {path}: give each its own name.")
        seen.add(os.path.realpath(path))
