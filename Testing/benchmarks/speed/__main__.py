"""usage, in Testing/ and on idle cores: python -m benchmarks.speed [STUDY ...]"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks.choosing import parse_with_studies
from benchmarks.speed.registering import register
from benchmarks.speed.segmenting import headline, segment, sizes, steps
from benchmarks.speed.training import training
from benchmarks.speed.warping import warp
from deepaction.backend.device import choose_device, fast_dtype

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description="Time DeepAction beside its peers.")
options = parse_with_studies(parser, headline, sizes, segment, steps, register, warp, training)

device = choose_device()
print(f"{device}, {torch.get_num_threads()} threads, {fast_dtype(device)}\n")
for study in options.studies:
    with tempfile.TemporaryDirectory() as folder:
        print(f"## {study.__name__}\n\n{study(Path(folder))}\n", flush=True)
