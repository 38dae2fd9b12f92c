"""The `deepaction` command. Each sub-command imports what it needs when it runs, so that `--help` is instant."""

import argparse
import sys
from collections.abc import Sequence

from deepaction import __version__
from deepaction.cli import batch, demo, evaluate, register, segment, train, warp
from deepaction.errors import DeepActionError, InputError

_COMMANDS = (demo, segment, batch, register, warp, train, evaluate)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="deepaction",
        description="Segment organs, warp phantoms and correct brain shift, step by visible step. Research use only.",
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
    return 0
