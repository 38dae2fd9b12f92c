"""What several sub-commands share."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from deepaction.organs import ORGANS

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_device(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """A command for one scan has the `default` "numpy", as importing torch takes longer than it would save."""
    choices, chosen = "numpy, cpu (with torch, if installed), cuda or cuda:N", default or "a GPU if there is one"
    parser.add_argument("--device", default=default, help=f"{choices} (default: {chosen})")


def add_model_and_device(parser: argparse.ArgumentParser, default_device: str | None = None) -> None:
    parser.add_argument("--model", metavar="FILE", help="a model of your own, or a shipped one's name")
    add_device(parser, default_device)


def add_series_and_modality(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--series", help="which DICOM series or volume of a 4D file: its number, or its UID")
    parser.add_argument(
        "--modality", help="treat the scan as CT or MR instead of detecting it, even if its header looks wrong"
    )


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--beta", type=float, metavar="MM", help="the step size β: the longest non-rigid move")
    parser.add_argument("--q-min", type=float, metavar="MM", help="stop when the best action's Q-value is below this")
    parser.add_argument("--t-max", type=int, metavar="N", help="stop after this many actions")


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in ("beta", "q_min", "t_max")}
    return {name: value for name, value in given.items() if value is not None}


def add_organs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--organ",
        action="extend",
        nargs="+",
        metavar="NAME",
        help=f"of {', '.join(ORGANS)}; by default the liver",
    )


def show_progress() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("deepaction").setLevel(logging.INFO)


def say(*lines: str) -> None:
    """Print, replacing the characters that the console cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "replace").decode(encoding))


@contextmanager
def native_output_hidden() -> Iterator[None]:
    """Silence what ITK's C libraries print about a bad file, so that the error stays one line."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
