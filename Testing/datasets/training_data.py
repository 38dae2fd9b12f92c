"""Lays out the folders that the shipped segmentation models learn from.

usage, in Testing/: python -m datasets.training_data DATA OUTPUT

OUTPUT/ct has the CTs, with LiTS's spleens and kidneys model-labelled. OUTPUT/clinic has the hospitals' scans, with
their lungs model-labelled, and MRI heads that are generated from label maps. DATA/mr/train is used as it is.
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from datasets.lung_labels import lung_labels
from scipy import ndimage

import deepaction
from deepaction.files.images import image_stem, read_volume
from deepaction.geometry.transform import affine

LABELS = {"liver": 1, "spleen": 2, "right_kidney": 3, "left_kidney": 4, "right_lung": 5, "left_lung": 6}
NO_ORGANS = [*LABELS]


def folder(path):
    for part in "images", "labels":
        (path / part).mkdir(parents=True)
    return path


def cts(data, output):
    for scan in sorted((data / "ct/train/images").iterdir()):
        (output / "images" / scan.name).symlink_to(scan)
        labels = sitk.ReadImage(scan.parents[1] / "labels" / scan.name, sitk.sitkUInt8)
        if scan.name.startswith("lits"):
            others = deepaction.segment(scan, [*LABELS][1:4]).labelmap
            others.CopyInformation(labels)
            labels += others * (labels == 0)
        sitk.WriteImage(labels, output / "labels" / scan.name)


def clinic(data, output):
    absent = {}
    with (data / "clinic/index.tsv").open() as index:
        for row in csv.DictReader(index, delimiter="\t"):
            if row["part"] == "train" and (row["labelled"] or row["not_in_view"]):
                name = f"clinic_{row['scan']}"
                absent[name] = row["not_in_view"].split() if row["labelled"] else NO_ORGANS
                scan, labels = (data / f"clinic/train/{part}/{row['scan']}.nii.gz" for part in ("images", "labels"))
                (output / f"images/{name}.nii.gz").symlink_to(scan)
                labelmap = sitk.ReadImage(labels) if row["labelled"] else sitk.ReadImage(scan, sitk.sitkUInt8) * 0
                if row["labelled"] and "CT" in row["shows"] and "10 mm" not in row["shows"]:
                    labelmap = with_lungs(labelmap, read_volume(scan))
                sitk.WriteImage(labelmap, output / f"labels/{name}.nii.gz")
    return absent


def with_lungs(labelmap, scan):
    lungs = sitk.GetImageFromArray(lung_labels(scan))
    lungs.CopyInformation(labelmap)
    return sitk.Cast(labelmap, sitk.sitkUInt8) * (lungs == 0) + lungs


def heads(data, output):
    """Each structure at a random brightness."""
    rng, absent = np.random.default_rng(0), {}
    for path in sorted((data / "brain/label_maps").iterdir()):
        head = read_volume(path)
        brightness = np.r_[0, rng.uniform(30, 900, 1000)]
        brightness[41:61] = brightness[[2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 17, 18, 19, 20, 25, 26, 27, 28]]
        values = ndimage.uniform_filter(brightness[head.array.astype(int)], 2)[::2, ::2, ::2]
        values = np.abs(values + rng.normal(0, 15, values.shape)).astype(np.int16)
        for part, array in ("images", values), ("labels", np.zeros(values.shape, np.uint8)):
            volume = deepaction.Volume(array, head.ijk_to_ras @ affine(2 * np.eye(3)))
            sitk.WriteImage(volume.to_image(), output / part / path.name)
        absent[image_stem(path)] = NO_ORGANS
    return absent


if __name__ == "__main__":
    data, output = (Path(name).resolve() for name in sys.argv[1:])
    cts(data, folder(output / "ct"))
    others = folder(output / "clinic")
    absent = clinic(data, others) | heads(data, others)
    (others / "dataset.json").write_text(json.dumps({"labels": LABELS, "absent": absent}, indent=1))
