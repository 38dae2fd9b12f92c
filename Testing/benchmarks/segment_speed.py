"""Time and memory of segmentation, beside the peers in the same run. Run it on idle cores.

usage: python Testing/benchmarks/segment_speed.py
needs: pip install --no-deps monai dynamic-network-architectures einops
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import SimpleITK as sitk
from reference_scan import DATA, reference_scan, resampled

import deepaction
from deepaction.organs import ORGANS

# Linux: the high-water mark of a fresh process that holds the imports and the scan, and then segments it.
MEMORY = """
import re, sys, SimpleITK
from deepaction import segment
megabytes = lambda name: int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
scan = SimpleITK.ReadImage(sys.argv[1])
before = megabytes("VmRSS")
labelmap = segment(scan).labelmap
print(f"{megabytes('VmHWM') - before - labelmap.GetNumberOfPixels() / 1e6:.0f}")
"""


def seconds(work, repeats=11):
    """The median, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def python(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True).strip()


def main(folder):
    scan, path = reference_scan(), folder / "reference.nrrd"
    sitk.WriteImage(scan, path)
    peers = python(DATA.parent / "peer_time.py", path)
    print(peers)
    rvx = float(peers.splitlines()[0].split()[-2])
    for precision, setting in (("float32", "1"), ("default precision", "0")):
        os.environ["DEEPACTION_FLOAT32"] = setting
        took = seconds(lambda: deepaction.segment(scan).labelmap)
        print(f"reference scan to labelmap, {precision}: {took:.3f} s, {rvx / took:.1f} x less than rvx")
    print(f"memory beyond the imports, the scan and its labelmap: {python('-c', MEMORY, path)} MB")

    mri = sitk.ReadImage(DATA / "mr/train/images/chaos_05_t1in.nii.gz")
    for name, image in ("reference scan", scan), ("MRI of 256 x 256 x 30", mri):
        one, four = (
            seconds(lambda i=image, o=organs: deepaction.segment(i, o).labelmap) for organs in (None, [*ORGANS])
        )
        print(f"{name}: liver {one:.3f} s, four organs {four:.3f} s, {four / one:.2f} x")

    other = sitk.ReadImage(DATA / "ct/train/images/lits_18.nii.gz")
    for size in ((256, 256, 100), (512, 512, 250), (768, 768, 1000)):
        image = resampled(other, size)
        to_mesh = seconds(lambda image=image: deepaction.segmentation_episode(image).run(), 5)
        to_labelmap = seconds(lambda image=image: deepaction.segment(image).labelmap, 5)
        print(f"another scan at {size}: {to_mesh:.3f} s to the mesh, {to_labelmap:.3f} s to the labelmap")

    command = seconds(lambda: python("-m", "deepaction", "segment", path, "-o", folder / "liver.nrrd"), 3)
    print(
        f"the command, cold: {command:.2f} s; importing torch: {seconds(lambda: python('-c', 'import torch'), 3):.2f} s"
    )
    print(f"--help: {seconds(lambda: python('-m', 'deepaction', '--help'), 3):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
