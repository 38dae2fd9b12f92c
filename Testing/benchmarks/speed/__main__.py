"""usage, in Testing/ and on idle cores: python -m benchmarks.speed [STUDY ...]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.choosing import parse_with_studies
from benchmarks.speed.registering import register
from benchmarks.speed.segmenting import agreement, cold, headline, prompts, segment, sizes, steps
from benchmarks.speed.training import training
from benchmarks.speed.warping import warp
from deepaction.backend import choose_backend

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description="Time DeepAction beside its peers.")
options = parse_with_studies(
    parser, headline, agreement, cold, sizes, segment, steps, prompts, register, warp, training
)

xp = choose_backend()
print(f"{xp.name}, {xp.threads} threads, {xp.fast(xp.zeros([1])).dtype}\n")
for study in options.studies:
    with tempfile.TemporaryDirectory() as folder:
        print(f"## {study.__name__}\n\n{study(Path(folder))}\n", flush=True)
