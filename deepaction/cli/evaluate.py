"""`deepaction evaluate`."""

import argparse
from pathlib import Path

from deepaction.cli import evaluate_pairs
from deepaction.cli.options import Subparsers, add_model_and_device, add_organs
from deepaction.errors import InputError

_HEADINGS = ("Dice %", "volume %", "mean mm", "largest mm")


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("evaluate", help="score a model against a folder of labelled scans")
    parser.add_argument(
        "folder",
        type=Path,
        help="with images/ and labels/, or imagesTr/ and labelsTr/; or MRI and ultrasound pairs in RESECT's layout",
    )
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="score these labelmaps instead of a model")
    add_organs(parser)
    add_model_and_device(parser)
    evaluate_pairs.add_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    import numpy as np

    from deepaction.files.resect import find_pairs
    from deepaction.segmentation.evaluate import evaluate

    if options.folds is not None or options.recipe or options.models or find_pairs(options.folder):
        return evaluate_pairs.run(options)

    scored: dict[str, list[tuple[float, ...]]] = {}
    rows = evaluate(options.folder, options.organ, results=options.results, model=options.model, device=options.device)
    for number, row in enumerate(rows):
        if not number:
            print(f"{'case':<24}{'organ':<14}" + "".join(f"{heading:>12}" for heading in _HEADINGS))
        _print(row.case, row.organ, row.scores or (), row.note)
        if row.scores:
            scored.setdefault(row.organ, []).append(row.scores)
    if not scored:
        raise InputError(f"Nothing to score in {options.folder}: no case has both a scan and a label of the organ.")
    for organ, scores in scored.items():
        sizes = np.abs(scores)  # too large and too small must not cancel out
        _print(f"mean of {len(sizes)}", organ, tuple(sizes.mean(axis=0)))
        _print("worst", organ, (sizes[:, 0].min(), *sizes[:, 1:].max(axis=0)))


def _print(case: str, organ: str, figures: tuple[float, ...], note: str = "") -> None:
    print(f"{case:<23} {organ:<14}{''.join(f'{figure:12.2f}' for figure in figures)}  {note}".rstrip(), flush=True)
