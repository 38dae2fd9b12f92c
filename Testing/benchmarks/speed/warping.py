"""Warping a phantom of 13 structures onto a CT."""

from functools import partial
from importlib.util import find_spec

import SimpleITK as sitk

import deepaction
from benchmarks.reference_scan import reference_scan
from benchmarks.speed import modules
from benchmarks.speed.timing import command, in_turns, once, size_of
from benchmarks.tables import table
from benchmarks.warp import ORGANS, STRUCTURES, labels_of, pairs, scan_of, with_elastix


def warp(folder):
    phantom, patient = pairs(training=False)[0]
    small, large = sitk.ReadImage(scan_of(patient)), reference_scan()
    peer = f"{with_elastix(phantom, patient)['wall_s']:.0f}" if find_spec("itk") else "not installed"
    rows = [
        (f"Small CT {size_of(small)}", *_times(labels_of(phantom), small, folder), peer),
        (f"Reference scan {size_of(large)}", *_times(labels_of(phantom), large, folder), "not run"),
    ]
    return table(("Seconds", "torch", "numpy", "Module", "Command", "elastix"), rows)


def _times(path, scan, folder):
    phantom = sitk.ReadImage(path)

    def call(device):
        return once(lambda: deepaction.warp(phantom, scan, ORGANS, device=device).labelmap)

    calls = in_turns([partial(call, "cpu"), partial(call, "numpy")], 2)
    click = modules.in_module(modules.warp_click, phantom, STRUCTURES, scan)
    sitk.WriteImage(scan, folder / "scan.nrrd")
    labels = (f"{name}={value}" for name, value in ORGANS.items())
    cold = once(partial(command, "warp", path, folder / "scan.nrrd", "--label", *labels, "-o", folder / "out.nrrd"))
    return [f"{took:.1f}" for took in (*calls, click, cold)]
