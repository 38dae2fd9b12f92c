"""Memory of `deepaction batch` and of its worker over many small generated scans."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from deepaction import Volume
from deepaction.files.images import write_image
from deepaction.segmentation.demo_scan import demo_scan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=100)
    count, scan = parser.parse_args().scans, demo_scan()[0]
    small = Volume(scan.array[::3, ::2, ::2], scan.ijk_to_ras @ np.diag([2, 2, 3, 1]))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):  # no two of the same size, so that caches by size would show
            start = (number % 5, number // 5 % 5, number // 25 % 5)
            write_image(small.crop(start, small.size).to_image(), Path(folder, f"{number:03}.nii"))
        command = [sys.executable, "-m", "deepaction", "batch", folder, "-o", os.path.join(folder, "results")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            print("scans  command MB  worker MB")
            for line in run.stderr:
                if (step := re.search(r"\[(\d+)/", line)) and int(step[1]) % 10 == 0:
                    own = psutil.Process(run.pid)
                    worker = max(child.memory_info().rss for child in own.children())
                    print(f"{step[1]:>5}  {own.memory_info().rss / 1e6:10.0f}  {worker / 1e6:9.0f}", flush=True)
        print(f"page: {Path(folder, 'results/index.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
