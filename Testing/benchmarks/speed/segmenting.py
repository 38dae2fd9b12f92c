"""Segmenting, stepping and correcting."""

import os
import runpy
from functools import cache, partial
from unittest import mock

import numpy as np
import SimpleITK as sitk

import deepaction
from benchmarks.reference_scan import DATA, reference_scan, resampled
from benchmarks.speed import modules
from benchmarks.speed.timing import command, in_turns, once, python, python_steps, seconds, size_of
from benchmarks.tables import table
from deepaction.organs import ORGANS

_CT, _MRI = DATA / "ct/test/images/btcv_12.nii.gz", DATA / "mr/test/images/chaos_13_t2spir.nii.gz"

# What any command must do: import torch, read the scan, and write a labelmap.
_FLOOR = """
import sys, torch, SimpleITK as sitk
scan = sitk.ReadImage(sys.argv[1])
sitk.WriteImage(sitk.Image(scan.GetSize(), sitk.sitkUInt8), sys.argv[2], True, 1)
"""
# Linux: the high-water mark of a fresh process that holds the imports and the scan, and then segments it.
_MEMORY = """
import re, sys, SimpleITK
from deepaction import segment
megabytes = lambda name: int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
scan = SimpleITK.ReadImage(sys.argv[1])
before = megabytes("VmRSS")
labelmap = segment(scan).labelmap
print(f"{megabytes('VmHWM') - before - labelmap.GetNumberOfPixels() / 1e6:.0f}")
"""


def headline(folder):
    scan = reference_scan()
    # In turns, a round of ours and one of the peer's.
    rounds = [(_best_and_median(scan, "0"), _best_and_median(scan, "1"), _peer_seconds("rvx", scan)) for _ in range(5)]
    usual, float32, rvx = (np.median(column, axis=0) for column in zip(*rounds, strict=True))
    total = _peer_seconds("totalsegmentator", scan)
    rows = [
        (name, f"{took:.3f}", f"{rvx / took:.1f}", f"{total / took:.0f}")
        for kind, times in (("DeepAction", usual), ("In float32", float32))
        for name, took in zip((f"{kind}, best of five", f"{kind}, median of five"), times, strict=True)
    ]
    rows += [
        ("RVesselX, best of five", f"{rvx:.2f}", "", ""),
        ("TotalSegmentator, best of two", f"{total:.1f}", "", ""),
    ]
    return table(("", "Seconds", "Times less than RVesselX", "Than TotalSegmentator"), rows)


def sizes(folder):
    original, rows = sitk.ReadImage(_CT), []
    scans = [resampled(original, size) for size in ((256, 256, 100), (512, 512, 250), (768, 768, 1000))]
    to_mesh = in_turns([partial(once, lambda s=s: deepaction.segmentation_episode(s).run()) for s in scans], 9)
    for scan, mesh in zip(scans, to_mesh, strict=True):
        sitk.WriteImage(scan, folder / "scan.nrrd")
        whole = seconds(partial(_labelmap, scan), 5)
        memory = python("-c", _MEMORY, folder / "scan.nrrd").strip()
        rows.append((size_of(scan), f"{mesh:.3f}", f"{mesh / to_mesh[0]:.2f}", f"{whole:.3f}", memory))
    return table(("", "Seconds to the last step", "Relative", "To the labelmap", "MB beyond scan and labelmap"), rows)


def segment(folder):
    rows, path, output, choices = [], folder / "scan.nrrd", folder / "organs.nrrd", (["liver"], [*ORGANS][:4])
    for name, scan in _scans().items():
        sitk.WriteImage(scan, path)
        calls = in_turns([partial(once, partial(_labelmap, scan, organs)) for organs in choices], 5)
        clicks = modules.in_module(modules.segment_clicks, scan, choices)
        commands = [partial(command, "segment", path, "-o", output, "--organ", *organs) for organs in choices]
        floor = partial(python, "-c", _FLOOR, path, output)
        *colds, least = in_turns([partial(once, work) for work in (*commands, floor)], 3)
        rvx = _peer_seconds("rvx", scan)
        for organs, *times in zip(choices, calls, clicks, colds, strict=True):
            rows.append((f"{name} {size_of(scan)}", len(organs), *(f"{took:.2f}" for took in (*times, least, rvx))))
    header = "Seconds", "Organs", "Python", "Module", "Command", "Torch, reading and writing alone", "RVesselX"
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


def _best_and_median(scan, float32):
    with mock.patch.dict(os.environ, DEEPACTION_FLOAT32=float32):
        times = [once(partial(_labelmap, scan)) for _ in range(6)][1:]
    return min(times), np.median(times)


def _peer_seconds(name, scan):
    peers = runpy.run_path(DATA.parent / "peer_time.py")
    peer = peers["PEERS"][name]
    return peers["windows"](peer, np.multiply(scan.GetSize(), scan.GetSpacing())) * peers["window_seconds"](peer)
