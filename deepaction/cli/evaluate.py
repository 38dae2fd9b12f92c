"""`deepaction evaluate`."""

import argparse
from pathlib import Path

from deepaction.cli.options import Subparsers, add_model_and_device, add_organs, show_progress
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
    group = parser.add_argument_group("cross-validation by patient, on MRI and ultrasound pairs")
    group.add_argument("--folds", type=int, metavar="N")
    group.add_argument("--recipe", help="what each fold trains (default: brain_shift_resect)")
    group.add_argument("--models", type=Path, metavar="FOLDER", help="where the folds' models are written")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from deepaction.files.resect import find_pairs

    if options.folds is not None or options.recipe or options.models or find_pairs(options.folder):
        _evaluate_registration(options)
    else:
        _evaluate_segmentation(options)


def _evaluate_segmentation(options: argparse.Namespace) -> None:
    import numpy as np

    from deepaction.segmentation.evaluate import evaluate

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


def _evaluate_registration(options: argparse.Namespace) -> None:
    import numpy as np

    from deepaction.backend import require_torch
    from deepaction.schema import build
    from deepaction.training.recipe import load_recipe
    from deepaction.training.registration.evaluation import cross_validate, score_folder

    if options.results or options.organ:
        raise InputError("--results and --organ are for segmentations, not for MRI and ultrasound pairs.")
    if options.folds is None and not options.recipe and not options.models:
        scores = score_folder(options.folder, options.model, options.device)
    elif options.folds is None or not options.models or options.model:
        raise InputError("Cross-validation trains its own models: give --folds and --models, and no --model.")
    else:
        require_torch("Cross-validation")
        from deepaction.training.registration.training import ShiftRecipe

        show_progress()
        recipe = build(ShiftRecipe, load_recipe(options.recipe or "brain_shift_resect"))
        scores = cross_validate(options.folder, recipe, options.folds, options.models, options.device)

    print(f"{'mean landmark error, mm':<28}{'before':>10}{'after':>10}{'expected':>10}{'bound':>10}{'within it':>12}")
    figures = []
    for score in scores:
        errors = f"{score.expected:10.2f}{score.bound:10.2f}{f'{score.within} of {score.landmarks}':>12}"
        last = f"  refused: {score.refusal}" if score.refusal else errors
        print(f"{score.name:<28}{score.before:10.2f}{score.after:10.2f}{last}", flush=True)
        figures.append((score.before, score.after))
    for name, (before, after) in (
        (f"mean of {len(figures)}", np.mean(figures, 0)),
        ("standard deviation", np.std(figures, 0)),
    ):
        print(f"{name:<28}{before:10.2f}{after:10.2f}")
