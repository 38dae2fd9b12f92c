"""Segmenting, stepping and correcting."""

import os
import runpy
from functools import cache, partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import deepaction
from benchmarks.reference_scan import DATA, reference_scan, resampled
from benchmarks.speed import modules
from benchmarks.speed.timing import command, in_turns, once, python, python_steps, seconds, size_of
from benchmarks.tables import table
from deepaction.backend import choose_backend
from deepaction.geometry.metrics import dice
from deepaction.organs import ORGANS

_CT, _MRI = DATA / "ct/test/images/btcv_12.nii.gz", DATA / "mr/test/images/chaos_13_t2spir.nii.gz"

_FOUR = [*ORGANS][:4]

# For each choice of organs, the median of five warm runs, in turns.
_WARM = """
import sys, time, deepaction, numpy, SimpleITK
path, device, *choices = sys.argv[1:]
scan = SimpleITK.ReadImage(path)
def seconds(organs):
    start = time.perf_counter()
    labelmap = deepaction.segment(scan, organs.split(), device=device).labelmap
    return time.perf_counter() - start
print(*numpy.median([[*map(seconds, choices)] for _ in range(6)][1:], axis=0))
"""
# Linux: the high-water mark of a fresh process that holds the imports and the scan, and then segments it.
_MEMORY = """
import re, sys, SimpleITK
from deepaction import segment
if sys.argv[2] != "numpy": import torch
megabytes = lambda name: int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
scan = SimpleITK.ReadImage(sys.argv[1])
before = megabytes("VmRSS")
labelmap = segment(scan, device=sys.argv[2]).labelmap
print(f"{megabytes('VmHWM') - before - labelmap.GetNumberOfPixels() / 1e6:.0f}")
"""


def headline(folder):
    """Each in a process of its own, in three rounds. With DEEPACTION_OTHER, the checkout at that path runs too."""
    scan, path = reference_scan(), folder / "scan.nrrd"
    sitk.WriteImage(scan, path)

    def warm(checkout, device, float32="0"):
        variables = {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1", "DEEPACTION_FLOAT32": float32}
        printed = python("-c", _WARM, path, device, "liver", " ".join(_FOUR), cwd=folder, **variables)
        return [*map(float, printed.split())]

    ours = Path(deepaction.__file__).parents[1]
    runs = {"Torch": (ours, "cpu"), "Torch in float32": (ours, "cpu", "1"), "Numpy": (ours, "numpy")}
    if choose_backend().device.startswith("cuda"):
        runs["GPU"] = ours, "cuda"
    if other := os.environ.get("DEEPACTION_OTHER"):
        other = Path(other).absolute()
        runs |= {"The other checkout": (other, "cpu"), "The other checkout in float32": (other, "cpu", "1")}
    rounds = [([warm(*run) for run in runs.values()], _peer_seconds("rvx", scan)) for _ in range(3)]
    times, rvx = (np.median(column, axis=0) for column in zip(*rounds, strict=True))
    rows = [
        (name, f"{liver:.3f}", f"{rvx / liver:.1f}", f"{four:.3f}", f"{four / liver:.2f}")
        for name, (liver, four) in zip(runs, times, strict=True)
    ]
    header = "", "Liver: seconds", "Times as fast as RVesselX", "Four organs: seconds", "Over the liver"
    return table(header, [*rows, ("RVesselX", f"{rvx:.2f}", "", "", "")])


def agreement(folder):
    """The Dice between numpy's labelmaps and torch's."""
    rows = []
    for name, scan in _scans().items():
        in_numpy, in_torch = (deepaction.segment(scan, _FOUR, device=device).organs for device in ("numpy", "cpu"))
        rows.append((name, *(f"{dice(in_numpy[organ].mask, in_torch[organ].mask):.2f}" for organ in _FOUR)))
    return table(("Dice", *_FOUR), rows)


def cold(folder):
    """The command on a test CT, and the module's first click in a fresh process without torch."""
    works = partial(command, "segment", _CT, "-o", folder / "liver.nii.gz"), partial(python, "-c", "import torch")
    ours, importing = in_turns([partial(once, work) for work in works], 7)
    rows = [("The command; `import torch`", ours, importing)]
    for name in "Small CT", "Reference scan":
        clicks = [modules.in_module(modules.first_click, _scans()[name]) for _ in range(3)]
        rows.append((f"{name}: the first click; a warm one", *np.median(clicks, axis=0)))
    return table(("", "Seconds", "", "Ratio"), [(name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}") for name, a, b in rows])


def sizes(folder):
    original, rows = sitk.ReadImage(_CT), []
    scans = [resampled(original, size) for size in ((256, 256, 100), (512, 512, 250), (768, 768, 1000))]
    to_mesh = in_turns([partial(once, lambda s=s: deepaction.segmentation_episode(s).run()) for s in scans], 9)
    for scan, mesh in zip(scans, to_mesh, strict=True):
        sitk.WriteImage(scan, folder / "scan.nrrd")
        whole = seconds(partial(_labelmap, scan), 5)
        memory = [python("-c", _MEMORY, folder / "scan.nrrd", device).strip() for device in ("cpu", "numpy")]
        rows.append((size_of(scan), f"{mesh:.3f}", f"{mesh / to_mesh[0]:.2f}", f"{whole:.3f}", *memory))
    header = "", "Seconds to the last step", "Relative", "To the labelmap", "MB beyond scan and labelmap", "In numpy"
    return table(header, rows)


def segment(folder):
    rows, path, output, choices = [], folder / "scan.nrrd", folder / "organs.nrrd", (["liver"], _FOUR)
    for name, scan in _scans().items():
        sitk.WriteImage(scan, path)
        calls = in_turns([partial(once, partial(_labelmap, scan, organs)) for organs in choices], 5)
        clicks = modules.in_module(modules.segment_clicks, scan, choices)
        commands = [partial(command, "segment", path, "-o", output, "--organ", *organs) for organs in choices]
        colds = in_turns([partial(once, work) for work in commands], 3)
        rvx = _peer_seconds("rvx", scan)
        for organs, *times in zip(choices, calls, clicks, colds, strict=True):
            rows.append((f"{name} {size_of(scan)}", len(organs), *(f"{took:.2f}" for took in (*times, rvx))))
    header = "Seconds", "Organs", "Python", "Module", "Command", "RVesselX"
    return f"{table(header, rows)}\n\n`deepaction --help`: {seconds(partial(command, '--help'), 5):.2f} s"


def steps(folder):
    rows = []
    for name, scan in _scans().items():
        episode = deepaction.segmentation_episode(scan)
        step = np.median(python_steps(episode))
        vertices = episode.state.points
        points = [vertices[np.argmax(vertices @ way)] + 7 * way for way in (*np.eye(3), *-np.eye(3))]
        points = [point for point in points if episode.agent.scan.mm_outside(point) < 0]
        pin = np.median([once(partial(episode.pin, point)) for point in points])
        clicked, last, corrected = modules.in_module(modules.segment_steps, scan, points)
        times = step, clicked, last, pin, corrected
        rows.append((f"{name} {size_of(scan)}", *(f"{1000 * took:.0f}" for took in times)))
    header = "ms", "Step: Python", "Module", "Its last, with the segment", "Correction: Python", "Module"
    return table(header, rows)


def prompts(folder):
    rows = []
    for name, scan in _scans().items():
        for tool, times in modules.in_module(modules.segment_prompts, scan, ["liver"]).items():
            rows.append((name, tool, f"{1000 * np.median(times):.0f}", f"{1000 * max(times):.0f}"))
    return table(("ms, in the module", "", "Median", "Slowest"), rows)


@cache
def _scans():
    ct, mri = sitk.ReadImage(_CT), sitk.ReadImage(_MRI)
    return {
        "Small CT": ct,
        "Reference scan": reference_scan(),
        "Small MRI": mri,
        "Large MRI": resampled(mri, (512, 512, 120)),
    }


def _labelmap(scan, organs=None):
    return deepaction.segment(scan, organs).labelmap


def _peer_seconds(name, scan):
    peers = runpy.run_path(DATA.parent / "peer_time.py")
    peer = peers["PEERS"][name]
    return peers["windows"](peer, np.multiply(scan.GetSize(), scan.GetSpacing())) * peers["window_seconds"](peer)
