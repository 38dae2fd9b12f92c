"""The pictures of docs/cohorts.md, from generated scans."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from batch.generated import batch
from batch.test_page import start_browser

import host
from deepaction.files.images import write_image
from deepaction.segmentation.demo_scan import demo_scan


def write_scans(folder):
    scan = demo_scan()[0]
    noise = np.random.default_rng(0).normal(0, 25, scan.array.shape)
    write_image(replace(scan, array=(scan.array + noise).astype(np.int16)).to_image(), folder / "ct_1.nii")
    write_image(scan.crop((0, 0, int(0.55 * scan.size[2])), scan.size).to_image(), folder / "ct_2.nii")
    write_image(demo_scan(modality="MR")[0].to_image(), folder / "mri_1.nii")


def take(application, user, picture):
    with tempfile.TemporaryDirectory() as scratch:
        scans, results = Path(scratch, "scans"), Path(scratch, "results")
        write_scans(scans)
        batch(scans, results, "--organ", "liver", "spleen", "--mesh", "stl")
        module = application.open_module("DeepActionSeg")
        user.click("Review a cohort")
        user.click_for_file("Open batch", results)
        picture("review", "Next scan", "Accept")
        application.close_module(module)
        with start_browser(Path(scratch, "profile")) as browser:
            browser.set_window_size(1300, 900)
            browser.get((results / "index.html").as_uri())
            browser.save_screenshot(host.REPOSITORY / "docs/images/cohort-page.png")
