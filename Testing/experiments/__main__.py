"""usage, in Testing/: python -m experiments [STUDY ...]"""

import argparse
from pathlib import Path

import torch
from data_folder import DATA

from benchmarks.choosing import parse_with_studies
from deepaction.cli.options import show_progress
from experiments.ablations import ablations
from experiments.agents import Laboratory
from experiments.generalisation import cross_validation, transfer
from experiments.sizes import sizes
from experiments.step_size import step_size

ROOT = Path(__file__).parents[2]

parser = argparse.ArgumentParser(prog="python -m experiments", description="Repeat the paper's experiments.")
parser.add_argument("--data", type=Path, default=DATA / "ct/train", help="the labelled CTs")
parser.add_argument("-o", "--output", type=Path, default=ROOT / "build/experiments", help="for plots and models")
options = parse_with_studies(parser, cross_validation, transfer, step_size, ablations, sizes)

torch.set_num_threads(1)  # the budgets are for one core
show_progress()
laboratory = Laboratory(options.data, options.output)
for study in options.studies:
    print(f"## {study.__name__}\n\n{study(laboratory)}\n", flush=True)
