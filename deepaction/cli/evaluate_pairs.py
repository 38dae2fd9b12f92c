"""`deepaction evaluate` on MRI and ultrasound pairs."""

import argparse
from pathlib import Path

from deepaction.cli.options import show_progress
from deepaction.errors import InputError


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cross-validation by patient, on MRI and ultrasound pairs")
    group.add_argument("--folds", type=int, metavar="N")
    group.add_argument("--recipe", help="what each fold trains (default: brain_shift_resect)")
    group.add_argument("--models", type=Path, metavar="FOLDER", help="where the folds' models are written")


def run(options: argparse.Namespace) -> None:
    import numpy as np

    from deepaction.schema import build
    from deepaction.training.recipe import load_recipe
    from deepaction.training.registration.evaluation import cross_validate, score_folder
    from deepaction.training.registration.recipe import ShiftRecipe

    if options.results or options.organ:
        raise InputError("--results and --organ are for segmentations, not for MRI and ultrasound pairs.")
    if options.folds is None and not options.recipe and not options.models:
        scores = score_folder(options.folder, options.model, options.device)
    elif options.folds is None or not options.models or options.model:
        raise InputError("Cross-validation trains its own models: give --folds and --models, and no --model.")
    else:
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
