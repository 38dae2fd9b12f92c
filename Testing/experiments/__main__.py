"""usage, in Testing/: python -m experiments [NAME ...]"""

import argparse
from pathlib import Path

import torch

from deepaction.cli.options import show_progress
from experiments.ablations import ablations
from experiments.agents import Laboratory
from experiments.generalisation import cross_validation, transfer
from experiments.sizes import sizes
from experiments.step_size import step_size

EXPERIMENTS = {one.__name__: one for one in (cross_validation, transfer, step_size, ablations, sizes)}
ROOT = Path(__file__).parents[2]

parser = argparse.ArgumentParser(prog="python -m experiments", description="Repeat the paper's experiments.")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(EXPERIMENTS)}; by default all")
parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/ct/train", help="the labelled CTs")
parser.add_argument("-o", "--output", type=Path, default=ROOT / "build/experiments", help="for plots and models")
options = parser.parse_args()
for unknown in set(options.names) - set(EXPERIMENTS):
    parser.error(f"there is no experiment {unknown}")

torch.set_num_threads(1)  # the budgets are for one core
show_progress()
laboratory = Laboratory(options.data, options.output)
for name in options.names or EXPERIMENTS:
    print(f"## {name}\n\n{EXPERIMENTS[name](laboratory)}\n", flush=True)
