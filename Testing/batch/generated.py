"""Small generated scans, as files and as DICOM series, and what a batch makes of them."""

import csv
from functools import cache

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, generate_uid

from deepaction import Volume
from deepaction.cli import main
from deepaction.segmentation.demo_scan import demo_scan

PATIENT = {"PatientName": "Müller^Zoë", "PatientID": "PAT-774411"}


@cache
def small_scan(modality="CT"):
    scan = demo_scan(modality=modality)[0]
    return Volume(np.ascontiguousarray(scan.array[::3, ::2, ::2]), scan.ijk_to_ras @ np.diag([2, 2, 3, 1]))


def write_series(folder, scan, slices=None, prefix="", **tags):
    """One file for each of `slices`, in their order."""
    folder.mkdir(parents=True, exist_ok=True)
    ijk_to_lps, paths = np.diag([-1, -1, 1, 1]) @ scan.ijk_to_ras, []
    uids = {name: generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    for k in range(len(scan.array)) if slices is None else slices:
        header = pydicom.Dataset()
        header.SpecificCharacterSet = "ISO_IR 100"
        header.update({"SOPClassUID": CTImageStorage, "Modality": "CT", **PATIENT, **uids, **tags})
        header.ImagePositionPatient = (ijk_to_lps @ (0, 0, k, 1))[:3].round(4).tolist()
        header.ImageOrientationPatient = (ijk_to_lps[:3, :2] / scan.spacing[:2]).T.ravel().round(6).tolist()
        header.PixelSpacing = scan.spacing[1::-1].round(6).tolist()
        header.set_pixel_data(scan.array[k].astype(np.int16), "MONOCHROME2", 16)
        paths.append(folder / f"{prefix}{header.SOPInstanceUID[-12:]}.dcm")
        header.save_as(paths[-1], enforce_file_format=True)
    return paths


def batch(scans, output, *options):
    return main(["batch", str(scans), "-o", str(output), *map(str, options)])


def table(output):
    with (output / "volumes.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def written(output):
    """When each finished scan's files were written."""
    names = [path.stem for path in output.glob("progress/*.json")]
    return {path: path.stat().st_mtime_ns for name in names for path in output.glob(f"*/{name}*")}
