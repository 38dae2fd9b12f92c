"""usage, in Testing/ and on idle cores: python -m benchmarks.speed [PART ...]"""

import argparse
import tempfile
from pathlib import Path

import torch
from benchmarks.speed.registering import register
from benchmarks.speed.segmenting import headline, segment, sizes, steps
from benchmarks.speed.training import training
from benchmarks.speed.warping import warp

from deepaction.agent.device import choose_device, fast_dtype

PARTS = {part.__name__: part for part in (headline, sizes, segment, steps, register, warp, training)}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description="Time DeepAction beside its peers.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
options = parser.parse_args()
for unknown in set(options.parts) - set(PARTS):
    parser.error(f"there is no part {unknown}")

device = choose_device()
print(f"{device}, {torch.get_num_threads()} threads, {fast_dtype(device)}\n")
for name in options.parts or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        print(f"## {name}\n\n{PARTS[name](Path(folder))}\n", flush=True)
