"""The `deepaction` command. Each sub-command imports what it needs when it runs, so that `--help` is instant."""

import argparse
import errno
import sys
from collections.abc import Sequence

from deepaction import __version__
from deepaction.cli import batch, demo, evaluate, register, segment, train, warp
from deepaction.errors import DeepActionError, InputError

_COMMANDS = (demo, segment, batch, register, warp, train, evaluate)
# Torch, ITK, threads and the loader of libraries raise no MemoryError, so recognise their messages.
_OUT_OF_MEMORY = (
    "can't allocate memory", "not enough memory", "out of memory", "failed to allocate", "bad_alloc", "bad allocation",
    "can't start new thread", "failed to map segment", "cannot allocate memory", "paging file is too small",
)  # fmt: skip


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="deepaction",
        description="Segment organs, warp phantoms and correct brain shift with a learned agent. Research use only.",
        epilog="Exit status: 0 done, 2 bad input, 3 organ not found or no match.",
    )
    parser.add_argument("--version", action="version", version=f"deepaction {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.add_parser(subparsers)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except DeepActionError as error:
        print(f"deepaction: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    except KeyboardInterrupt:
        print("deepaction: interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if not (shortage := _shortage(error)):
            raise
        print(f"deepaction: {shortage}", file=sys.stderr)
        return 2
    return 0


def _shortage(error: Exception) -> str | None:
    """The message for an error that lack of memory or disk space caused; None for any other."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, and run the command again."
    if not isinstance(error, MemoryError) and not any(words in str(error).lower() for words in _OUT_OF_MEMORY):
        return None
    if "CUDA" in str(error):
        return "The GPU has too little free memory. Close other programs that use it, or give --device cpu."
    return "The computer has too little free memory. Close other programs, or crop the images."
