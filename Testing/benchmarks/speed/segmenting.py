"""Segmenting, stepping and correcting."""

import os
import runpy
from functools import cache, partial
from unittest import mock

import host
import numpy as np
import SimpleITK as sitk

import deepaction
from benchmarks.reference_scan import DATA, reference_scan, resampled
from benchmarks.speed.timing import (
    clicked_steps,
    command,
    in_turns,
    module_open,
    once,
    python,
    python_steps,
    seconds,
    size_of,
)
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
    rows, path, output = [], folder / "scan.nrrd", folder / "organs.nrrd"
    for name, scan in _scans().items():
        sitk.WriteImage(scan, path)
        floor, rvx = partial(once, partial(python, "-c", _FLOOR, path, output)), _peer_seconds("rvx", scan)
        for organs in ["liver"], [*ORGANS]:
            cold = partial(once, partial(command, "segment", path, "-o", output, "--organ", *organs))
            times = *_call_and_click(scan, organs), *in_turns([cold, floor], 3), rvx
            rows.append((f"{name} {size_of(scan)}", len(organs), *(f"{took:.2f}" for took in times)))
    header = "Seconds", "Organs", "Python", "Module", "Command", "Torch, reading and writing alone", "RVesselX"
    return f"{table(header, rows)}\n\n`deepaction --help`: {seconds(partial(command, '--help'), 5):.2f} s"


def steps(folder):
    host.start_with("DeepActionSeg")
    from slicer_modules import scenes

    rows, ways = [], (*np.eye(3)[:2], *-np.eye(3)[:2])  # up or down may leave the scan
    for name, scan in _scans().items():
        episode = deepaction.segmentation_episode(scan)
        stepped = python_steps(episode)
        pins = [once(partial(episode.pin, scenes.beside_the_surface(episode.state.mesh, way))) for way in ways]
        scenes.add_volume(deepaction.Volume.from_image(scan))
        with module_open("DeepActionSeg") as (logic, user):
            user.click("Segment liver")
            *clicked, last = clicked_steps(user, logic)

            def correct(point, logic=logic, user=user):
                logic.points_to_edit().AddControlPoint(*point)
                user.settle()

            clicks = [once(partial(correct, scenes.beside_the_surface(logic.history.steps[-1].mesh, w))) for w in ways]
        times = (np.median(one) for one in (stepped, clicked, last, pins, clicks))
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


def _call_and_click(scan, organs):
    host.start_with("DeepActionSeg")
    from slicer_modules import scenes

    scenes.add_volume(deepaction.Volume.from_image(scan))
    with module_open("DeepActionSeg") as (logic, user):
        logic.organs = organs

        def click():
            logic.parameters.remove("Output")
            logic.discard_episode()
            user.settle()
            return once(lambda: user.click("Segment"))

        return in_turns([partial(once, partial(_labelmap, scan, organs)), click], 5)


def _peer_seconds(name, scan):
    peers = runpy.run_path(DATA.parent / "peer_time.py")
    peer = peers["PEERS"][name]
    return peers["windows"](peer, np.multiply(scan.GetSize(), scan.GetSpacing())) * peers["window_seconds"](peer)
