"""From a reviewed batch to a site's own model. The simulated site draws the liver 2.5 mm inside the true label."""

import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.reference_scan import DATA
from deepaction import Volume
from deepaction.batch.review import Cohort
from deepaction.cli import main as command
from deepaction.files.images import read_volume

TRAINED_ON = "btcv_00", "btcv_02", "btcv_05", "btcv_10", "btcv_11", "btcv_15", "btcv_16", "btcv_17"
SCORED_ON = "btcv_04", "btcv_13", "btcv_22", "lits_47"


def reviewed_batch(folder, patients):
    (folder / "scans").mkdir(parents=True)
    for name in (f"{patient}.nii.gz" for patient in patients):
        (folder / "scans" / name).symlink_to(DATA / "ct/train/images" / name)
    command(["batch", str(folder / "scans"), "-o", str(folder / "results")])
    cohort = Cohort(folder / "results")
    for row in cohort.queue():
        labels = read_volume(DATA / "ct/train/labels" / row.result.path)
        inside = ndimage.distance_transform_edt(labels.array == 1, labels.spacing[::-1]) > 2.5
        cohort.save(cohort.open(row), {"liver": Volume(inside.view(np.uint8), labels.ijk_to_ras)}, "accepted")
    return str(cohort.folder)


def main():
    with tempfile.TemporaryDirectory() as folder:
        model = str(Path(folder, "site.npz"))
        training, others = reviewed_batch(Path(folder, "a"), TRAINED_ON), reviewed_batch(Path(folder, "b"), SCORED_ON)
        command(["train", "ct_liver_fine_tuning", "--data", training, "-o", model])
        command(["evaluate", others])
        command(["evaluate", others, "--model", model])


if __name__ == "__main__":
    main()
