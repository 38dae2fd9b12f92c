"""Outputs appear whole or not at all, and never replace an input."""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deepaction.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass
class _Pending:
    folders: ExitStack
    moves: list[tuple[Path, Path]] = field(default_factory=list)  # from a scratch file to its target


_PENDING: ContextVar[_Pending | None] = ContextVar("pending outputs", default=None)


@contextmanager
def all_or_nothing() -> Iterator[_Pending]:
    """Defer every `whole_file` of the block, so that all appear if it succeeds, and otherwise none."""
    if outer := _PENDING.get():
        yield outer
        return
    with ExitStack() as folders:
        pending = _Pending(folders)
        token = _PENDING.set(pending)
        try:
            yield pending
        finally:
            _PENDING.reset(token)
        _move_all(pending.moves)


@contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path of the same name; what is written there moves to `path` if the block succeeds."""
    target = Path(os.path.realpath(path))  # a link stays a link
    with all_or_nothing() as pending, _write_errors(path):
        folder = new_folder(target.parent, ".deepaction-")
        pending.folders.callback(shutil.rmtree, folder, ignore_errors=True)
        scratch = folder / Path(path).name
        try:
            yield scratch
        except RuntimeError:  # torch.save reports a full disk like this
            scratch.touch()
            _require_room_to_spare(scratch)
            raise
        _require_room_to_spare(scratch)
        pending.moves.append((scratch, target))


def new_folder(parent: Path, prefix: str) -> Path:
    """A new folder with its parent's permissions. On Windows, files moved out of a `tempfile` folder stay private."""
    folder = parent / (prefix + secrets.token_hex(6))
    folder.mkdir(parents=True)
    return folder


def write_json(path: PathLike, data: dict[str, Any]) -> None:
    """Write JSON as a `whole_file`."""
    with whole_file(path) as scratch:
        scratch.write_text(json.dumps(data, indent=2) + "\n")


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Raise InputError for an output that is a folder, an input or another output. Call it before the work."""
    sources = [Path(path) for path in inputs if path and os.path.exists(path)]
    seen = set()
    for path in (Path(path) for path in outputs if path):
        if os.path.exists(path) and not path.is_file():
            raise InputError(f"The output {path} is a folder or a device: give a file name.")
        if os.path.exists(path) and any(path.samefile(source) for source in sources):
            raise InputError(f"The output {path} is also an input: choose another name.")
        name = os.path.realpath(path).casefold()  # to Windows and macOS, A.nii is a.nii
        if name in seen:
            raise InputError(f"Two outputs are both named {path}: give each its own name.")
        seen.add(name)


@contextmanager
def _write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _require_room_to_spare(written: Path) -> None:
    """ITK's and VTK's writers may not report a full disk. If the file can still grow, it was not cut short."""
    length = written.stat().st_size
    with written.open("ab") as file:
        file.write(bytes(4096))
    os.truncate(written, length)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Move all files or none. Replaced files are kept until the last move has succeeded, to be restored."""
    earlier = [(scratch, target, scratch.with_name(".replaced")) for scratch, target in moves[:-1]]
    try:
        for scratch, target, old in earlier:
            with _write_errors(target):
                if target.is_file():
                    target.replace(old)
                scratch.replace(target)
        for scratch, target in moves[-1:]:
            with _write_errors(target):
                scratch.replace(target)
    except BaseException:
        for scratch, target, old in earlier if moves[-1][0].exists() else ():
            if old.exists():
                old.replace(target)
            elif not scratch.exists():
                target.unlink()
        raise
