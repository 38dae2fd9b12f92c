"""`deepaction train`."""

import argparse
import sys
from pathlib import Path

from deepaction.cli.options import Subparsers, add_device, show_progress
from deepaction.errors import InputError
from deepaction.files.output import check_outputs


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("train", help="train a model; the same command resumes an interrupted run")
    parser.add_argument("recipe", help="a .toml file, or the name of a shipped recipe such as ct_liver or brain_shift")
    parser.add_argument("--data", type=Path, required=True, nargs="+", metavar="FOLDER", help="the labelled scans")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.npz")
    parser.add_argument(
        "--keep-agents", metavar="MODEL", help="take this model's agents as they are, and train only the detector"
    )
    add_device(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    try:
        _train(options)
    except KeyboardInterrupt:
        folder = options.output.with_suffix(".checkpoints")
        print(f"To resume from the last checkpoint in {folder}, run the same command again.", file=sys.stderr)
        raise


def _train(options: argparse.Namespace) -> None:
    from deepaction.backend import require_torch
    from deepaction.schema import build
    from deepaction.training.recipe import load_recipe

    check_outputs([options.output], [options.recipe, *filter(None, [options.keep_agents])])
    require_torch("Training")
    show_progress()
    recipe = load_recipe(options.recipe)
    task = recipe.get("task")
    if options.keep_agents and task in ("register", "correct"):
        raise InputError("--keep-agents is for segmentation models.")
    if task == "segment":
        from deepaction.training.segment_recipe import SegmentRecipe
        from deepaction.training.segment_training import train_segmentation

        checked = build(SegmentRecipe, recipe)
        train_segmentation(checked, options.data, options.output, options.device, options.keep_agents)
    elif task == "register":
        from deepaction.training.registration.training import ShiftRecipe, train_registration

        if len(options.data) > 1:
            raise InputError("A registration model is trained on one --data folder.")
        train_registration(build(ShiftRecipe, recipe), options.data[0], options.output, options.device)
    elif task == "correct":
        from deepaction.training.corrections.training import RefinerRecipe, train_refiner

        train_refiner(build(RefinerRecipe, recipe), options.data, options.output, options.device)
    else:
        raise InputError(f'In the recipe: `task` must be "segment", "register" or "correct", got {task!r}.')
    print(f"Wrote {options.output}")
